from functools import partial
from itertools import cycle
from unittest.mock import patch

import torch

from five_steps import RATE, SIZE, STEPS, Case, fixed_batch

CYCLE, SHARES = torch.tensor([2, 0, 1]), [0.3, 0.8, 0.55]
SHUFFLES = [torch.arange(3 * SIZE) * stride % (3 * SIZE) for stride in (5, 7)]


def shuffles_by_class():
    """`SHUFFLES` as DomainBed's SelfReg draws them: two for each class in a batch, and always for class 0."""
    for step in range(STEPS):
        labels = fixed_batch(step).labels
        for label in sorted({0, *labels.tolist()}):
            for shuffle in SHUFFLES:
                yield shuffle[labels[shuffle] == label].argsort().argsort()


def training_the_projector():
    from domainbed.algorithms import SelfReg

    def build(self, *arguments, plain=SelfReg.__init__):
        plain(self, *arguments)
        self.optimizer.add_param_group({"params": self.cdpl.parameters()})

    return patch.object(SelfReg, "__init__", build)


def without_biases_before_bn(model):
    return [value for name, value in model.named_parameters() if name not in {f"cdpl.{i}.bias" for i in (0, 3, 6)}]


CASES = {
    "sd": Case({"weight": 0.3}, "SD", {"sd_reg": 0.3}, lambda logged: logged["loss"] + 0.3 * logged["penalty"]),
    "selfreg with a trained projector": Case(
        {"logit_weight": 1.0, "feature_weight": 0.3},
        "SelfReg",
        {},
        # The next BN cancels some of the projector's biases, and Adam would magnify their gradients' rounding errors.
        optimizer=partial(torch.optim.SGD, lr=RATE),
        our_patches=lambda: [
            patch("torch.randperm", side_effect=cycle(SHUFFLES)),
            patch("torch.distributions.Beta.sample", side_effect=cycle(torch.tensor(SHARES))),
        ],
        their_patches=lambda: [
            patch("torch.randperm", side_effect=shuffles_by_class()),
            patch("numpy.random.beta", side_effect=cycle(SHARES)),
            patch("torch.sort", partial(torch.sort, stable=True)),
            patch("torch.optim.Adam", torch.optim.SGD),
            training_the_projector(),
        ],
        their_weights=without_biases_before_bn,
    ),
    "mixup": Case(
        {},
        "Mixup",
        {"mixup_alpha": 0.2},
        our_patches=lambda: [
            patch("torch.randperm", return_value=CYCLE),
            patch("torch.distributions.Beta.sample", return_value=torch.tensor(SHARES)),
        ],
        their_patches=lambda: [
            patch("torch.randperm", return_value=CYCLE),
            patch("numpy.random.beta", side_effect=cycle(SHARES)),
        ],
    ),
    "rsc": Case({}, "RSC", {"rsc_f_drop_factor": 1 / 3, "rsc_b_drop_factor": 1 / 3}),
}
