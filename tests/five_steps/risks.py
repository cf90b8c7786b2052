from unittest.mock import patch

import torch

from five_steps import RATE, Case

IRM = {"irm_lambda": 100.0, "irm_penalty_anneal_iters": 2}
IB = {"ib_lambda": 3.0, "ib_penalty_anneal_iters": 3}


def with_the_roots_gradient():
    """DomainBed's bisection gives the value, and autograd through its own CDF gives the implicit gradient."""
    from domainbed.lib.misc import continuous_bisect_fun_left as bisect

    def root(cdf, *arguments):
        x = bisect(cdf, *arguments).detach().requires_grad_()
        (density,) = torch.autograd.grad(cdf(x), x)
        mass = cdf(x.detach())
        return x.detach() - (mass - mass.detach()) / density

    return patch("domainbed.lib.misc.continuous_bisect_fun_left", root)


def without_backpack():
    """Autograd gives each image's gradient. DomainBed's use of BackPACK fails with today's PyTorch."""

    def gradients(self, logits, labels):
        errors = self.bce_extended(logits, labels)
        return {
            name: torch.stack([torch.autograd.grad(error, value, create_graph=True)[0].flatten() for error in errors])
            for name, value in self.classifier.named_parameters()
        }

    return [
        patch.multiple("domainbed.algorithms", create=True, backpack=True, extend=lambda module: module),
        patch("domainbed.algorithms.Fishr._get_grads", gradients),
    ]


CASES = {
    "eqrm with the root's gradient": Case(
        {"quantile": 0.9, "anneal": 0.4, "late_rate": 0.5},
        "EQRM",
        {"eqrm_quantile": 0.9, "eqrm_burnin_iters": 2, "eqrm_lr": RATE / 2},
        their_patches=with_the_roots_gradient,
    ),
    "fishr": Case(
        {"weight": 1000.0, "anneal": 0.4, "decay": 0.9},
        "Fishr",
        {"lambda": 1000.0, "penalty_anneal_iters": 2, "ema": 0.9},
        their_patches=without_backpack,
    ),
    "groupdro": Case({"eta": 0.5}, "GroupDRO", {"groupdro_eta": 0.5}),
    "ib-erm": Case({"weight": 3.0, "anneal": 0.6}, "IB_ERM", IB),
    "ib-irm": Case(
        {"weight": 100.0, "anneal": 0.4, "rescale": False, "ib_weight": 3.0, "ib_anneal": 0.6}, "IB_IRM", IRM | IB
    ),
    "irm": Case({"weight": 100.0, "anneal": 0.4, "rescale": False}, "IRM", IRM),
    "rdm": Case(
        {"weight": 5.0, "variance_weight": 0.3, "anneal": 0.4, "late_rate": 0.3},
        "RDM",
        {"rdm_lambda": 5.0, "variance_weight": 0.3, "rdm_penalty_anneal_iters": 2, "rdm_lr": 0.3 * RATE},
        their_patches=lambda: patch("torch.Tensor.cuda", lambda self: self),
    ),
    "vrex": Case(
        {"weight": 10.0, "anneal": 0.4, "rescale": False}, "VREx", {"vrex_lambda": 10.0, "vrex_penalty_anneal_iters": 2}
    ),
}
