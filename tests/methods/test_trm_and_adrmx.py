"""trm and adrmx, against their equations."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.autograd.functional import hessian
from torch.nn.functional import cross_entropy

from five_steps import fixed_batch, fixed_method
from noise_trainer import NoiseTrainer
from plain_trainer import PlainTrainer


def in_double(batch, scale=1.0):
    return replace(batch, images=batch.images.double() * scale)


def transfer_risk(blocks, labels, heads, alpha, alignment, eta):
    """One source at a time, with autograd's gradients and Hessian. It moves `heads` and `alpha` on."""

    def risk(source, weight, bias):
        return cross_entropy(blocks[source] @ weight.T + bias, labels[source])

    total, stopped = 0, False
    for q, (weight, bias) in enumerate(heads):
        for _ in range(30):
            for value, slope in zip(heads[q], torch.autograd.grad(risk(q, weight, bias), heads[q]), strict=True):
                value.data -= 0.1 * slope
        risks = {p: alpha[q, p].item() / alpha[q].sum().item() * risk(p, weight, bias) for p in range(3) if p != q}
        (g_q,) = torch.autograd.grad(risk(q, weight, bias), weight, create_graph=True)
        (g_p,) = torch.autograd.grad(sum(risks.values()), weight, retain_graph=True)
        h = hessian(lambda w, q=q, bias=bias: risk(q, w, bias), weight).view(weight.numel(), -1)
        series = g_p.flatten()
        for k in range(1, 11):
            series = series + torch.linalg.matrix_power(torch.eye(len(h)) - h, k) @ g_p.flatten()
            if series.abs().max() > 10:
                stopped = True
                break
        total = total + sum(risks.values()) - alignment * series @ g_q.flatten()
        for p, value in risks.items():
            alpha[q, p] *= (eta * value.detach()).exp()
    return total / 3, stopped


@pytest.mark.parametrize(("scale", "diverges"), [(1, False), (6, True)])
def test_trm_follows_its_equations_over_two_batches(scale, diverges):
    method = fixed_method("trm", weight=0.6, alignment=0.3, eta=0.5, start=0).double()
    PlainTrainer(method)
    method.backbone.register_forward_hook(lambda layer, given, features: scale * features)
    pairs = zip(method.head_weights, method.head_biases, strict=True)
    heads, alpha = [[value.clone().requires_grad_() for value in pair] for pair in pairs], 1 - torch.eye(3).double()
    for step in range(2):
        batch = in_double(fixed_batch(step))
        features = method.backbone(batch.images)
        risk, stopped = transfer_risk(
            batch.per_domain(features), batch.per_domain(batch.labels), heads, alpha, 0.3, 0.5
        )
        ours, expected = method.loss(batch), cross_entropy(method.head(features), batch.labels) + 0.6 * risk
        assert stopped == diverges
        torch.testing.assert_close(ours, expected)
        torch.testing.assert_close(*(torch.autograd.grad(loss, list(method.parameters())) for loss in (ours, expected)))


def unit(vector):
    return vector / max(vector.norm(), 1)


def supervised_contrastive(features, labels):
    terms = []
    for i, anchor in enumerate(features):
        scores = {j: (unit(anchor) @ unit(other) / 0.07).exp() for j, other in enumerate(features) if j != i}
        if own := [-(score / sum(scores.values())).log() for j, score in scores.items() if labels[j] == labels[i]]:
            terms.append(sum(own) / len(own))
    return sum(terms) / len(terms)


def descend(loss, parameters, longest=torch.inf):
    slopes = torch.autograd.grad(loss, parameters)
    rate = min(0.1, longest / sum(slope.square().sum() for slope in slopes).sqrt())
    for parameter, slope in zip(parameters, slopes, strict=True):
        parameter.data -= rate * slope


@pytest.mark.parametrize("clip", [0.01, 100])
def test_adrmx_takes_the_step_of_its_equations(clip):
    weights = {"adversarial_weight": 0.7, "contrastive_weight": 0.2, "domain_weight": 0.4, "remix_weight": 1.3}
    method = fixed_method("adrmx", width=8, depth=3, clip=clip, **weights).double()
    # Classes 0 and 1 have one image in each of two sources, class 2 is in one source alone, and class 3 has one image.
    rows, labels, partners = [0, 1, 6, 7, 12, 13, 14], torch.tensor([0, 1, 1, 3, 2, 2, 0]), {0: 6, 6: 0, 1: 2, 2: 1}
    whole, copy = in_double(fixed_batch(0)), deepcopy(method)
    batch = replace(whole, images=whole.images[rows], labels=labels, domains=whole.domains[rows])

    label, domain = copy.backbone(batch.images), copy.domain_backbone(batch.images)
    invariant, rivals = label - domain, list(copy.discriminator.parameters())
    for _ in range(2):
        descend(cross_entropy(copy.discriminator(invariant.detach()), batch.domains), rivals)
    remixed = [cross_entropy(copy.head(invariant[i] + domain[j]), labels[i]) for i, j in partners.items()]
    loss = cross_entropy(copy.head(label), labels) + cross_entropy(copy.invariant_head(invariant), labels)
    loss = loss + 0.4 * cross_entropy(copy.domain_head(domain), batch.domains) + 1.3 * sum(remixed) / 4
    loss = loss + 0.2 * (supervised_contrastive(label, labels) + supervised_contrastive(invariant, labels))
    loss = loss - 0.7 * cross_entropy(copy.discriminator(invariant), batch.domains)
    descend(loss, [parameter for parameter in copy.parameters() if parameter not in set(rivals)], clip)

    assert NoiseTrainer(method, dtype=torch.float64).advance(batch) == pytest.approx(loss.item())
    torch.testing.assert_close(method.state_dict(), copy.state_dict())


def test_adrmx_survives_a_batch_without_classmates():
    method, whole = fixed_method("adrmx", width=8, depth=3), fixed_batch(0)
    batch = replace(whole, images=whole.images[::6], labels=torch.arange(3), domains=torch.arange(3))
    NoiseTrainer(method).advance(batch)
    assert all(parameter.isfinite().all() for parameter in method.parameters())
