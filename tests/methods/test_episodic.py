"""mldg, masf, epi-fcr and metareg, against steps worked out on copies of their networks."""

import copy
import itertools
from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, kl_div, linear

from dgbench.nn.episodes import draw_pair, hold_out
from noise_trainer import NoiseTrainer
from support import make_batch, make_method

LR = 0.1


def prepared(name, step=0, **options):
    """A method in float64 with a trainer, and a batch."""
    method = make_method(name, size=16, **options)
    NoiseTrainer(method, step, LR, torch.float64)
    return method, make_batch(method, dtype=torch.float64)


def peek(draw, sources=3):
    """What the method is about to draw."""
    with torch.random.fork_rng(devices=[]):
        return draw(sources)


def rows(batch, *sources):
    chosen = torch.isin(batch.domains, torch.tensor(sources))
    return batch.images[chosen], batch.labels[chosen]


def error(backbone, head, images, labels):
    return cross_entropy(head(backbone(images)), labels)


def slopes(loss, module):
    return torch.autograd.grad(loss, list(module.parameters()), retain_graph=True)


def moved(module, directions, size):
    module = copy.deepcopy(module)
    for parameter, direction in zip(module.parameters(), directions, strict=True):
        parameter.data -= size * direction
    return module


def test_every_source_and_ordered_pair_is_drawn_alike():
    torch.manual_seed(0)
    pairs = Counter(draw_pair(3) for _ in range(1200))
    splits = Counter((*others, held) for others, held in (hold_out(3) for _ in range(600)))
    assert set(pairs) == set(itertools.permutations(range(3), 2))
    assert set(splits) == {(1, 2, 0), (0, 2, 1), (0, 1, 2)}
    assert all(160 < count < 240 for count in (*pairs.values(), *splits.values()))


@pytest.mark.parametrize("options", [{}, {"alpha": 0.03, "second_order": True}])
def test_mldg_gradient_follows_the_equation(options):
    method, batch = prepared("mldg", beta=0.7, **options)
    alpha, (others, held) = options.get("alpha", LR), peek(hold_out)
    network = copy.deepcopy(nn.Sequential(method.backbone, method.head))

    def meta_train(network):
        return 2 * error(*network, *rows(batch, *others))

    g = meta_train(network)
    ahead = moved(network, slopes(g, network), alpha)
    meta_test = error(*ahead, *rows(batch, held))
    outer = slopes(meta_test, ahead)
    if "second_order" in options:  # the Hessian's product with `outer`, by central differences
        up, down = (slopes(meta_train(near), near) for near in (moved(network, outer, h) for h in (-1e-7, 1e-7)))
        outer = [v - alpha * (a - b) / 2e-7 for v, a, b in zip(outer, up, down, strict=True)]

    loss = method.loss(batch)
    torch.testing.assert_close(loss, (g + 0.7 * meta_test) / 3)
    expected = [(a + 0.7 * b) / 3 for a, b in zip(slopes(g, network), outer, strict=True)]
    torch.testing.assert_close(slopes(loss, method), expected, atol=1e-6, rtol=1e-5)
    # Only the pass at θ has moved the running statistics.
    torch.testing.assert_close(method.backbone.state_dict(), network[0].state_dict())


def global_loss(logits, batch, others, held, classes):
    total = 0
    for source, k in itertools.product(others, range(classes)):
        groups = [logits[(batch.domains == d) & (batch.labels == k)] for d in (source, held)]
        if all(len(group) for group in groups):
            p, q = ((group.mean(0) / 2).softmax(0) for group in groups)
            total += (kl_div(p.log(), q, reduction="sum") + kl_div(q.log(), p, reduction="sum")) / 2
    return total / (classes * len(others))


def local_loss(embeddings, labels, margin):
    hinges = []
    for a, p in itertools.permutations(range(len(labels)), 2):
        if labels[a] == labels[p]:
            distances = (embeddings - embeddings[a]).square().sum(1)
            negatives = distances[labels != labels[a]]
            beyond = negatives[negatives > distances[p]]
            hinges.append((distances[p] - (beyond.min() if len(beyond) else negatives.max()) + margin).relu())
    return torch.stack(hinges).mean()


@pytest.mark.parametrize(("margin", "clip"), [(20.0, 2.0), (0.01, 0.02)])
def test_masf_gradient_follows_the_equations(margin, clip):
    method, batch = prepared("masf", classes=4, batch_size=9, margin=margin, clip=clip, local_weight=0.5)
    batch.labels[:9].clamp_(max=2)  # the first source lacks a class
    others, held = peek(hold_out)
    network = copy.deepcopy(nn.Sequential(method.backbone, method.head))

    def clipped(tensors):
        return [tensor * min(1, clip / tensor.norm()) for tensor in tensors]

    task = error(*network, *rows(batch, *others))
    ahead = moved(network, clipped(slopes(task, network)), LR)
    features = ahead[0](batch.images)
    meta = global_loss(ahead[1](features), batch, others, held, 4)
    local = local_loss(method.metric(features[::3]), batch.labels[::3], margin)
    meta = meta + 0.5 * local

    loss = method.loss(batch)
    torch.testing.assert_close(loss, task + meta)
    expected = [a + b for a, b in zip(slopes(task, network), clipped(slopes(meta, ahead)), strict=True)]
    torch.testing.assert_close(slopes(loss, method), [*expected, *clipped(slopes(local, method.metric))])
    torch.testing.assert_close(method.backbone.state_dict(), network[0].state_dict())


@pytest.mark.parametrize("labels", [torch.zeros(12, dtype=torch.long), torch.arange(12)])
def test_masf_local_loss_is_zero_without_negatives_or_without_positives(labels):
    method, batch = prepared("masf", classes=12, global_weight=0.0)
    features = torch.randn(12, 32, dtype=torch.float64, requires_grad=True)
    loss = method.meta_loss(features, method.head(features), replace(batch, labels=labels), 0)
    assert loss == 0 and not torch.autograd.grad(loss, features)[0].any()


@pytest.mark.parametrize(("step", "episodic"), [(16, False), (17, True)])
def test_epi_fcr_step_follows_the_equation(step, episodic):
    method, batch = prepared("epi-fcr", step)
    before, (i, j), own = copy.deepcopy(method), peek(draw_pair), method.trainer.draw()
    experts = []
    for d, parts in enumerate(zip(before.expert_backbones, before.expert_heads, strict=True)):
        expert = nn.Sequential(*parts)
        experts.append(moved(expert, slopes(error(*expert, *rows(own, d)), expert), LR).eval())
    main = nn.Sequential(before.backbone, before.head)
    f, x, y = main[0](batch.images).chunk(3), batch.images.chunk(3), batch.labels.chunk(3)
    total = sum(cross_entropy(main[1](f[d]), y[d]) for d in range(3))
    if episodic:
        total = total + 2 * cross_entropy(experts[j][1](f[i]), y[i]) + 0.05 * error(experts[j][0], main[1], x[i], y[i])
        total = total + 0.1 * sum(cross_entropy(before.random_head(f[d]), y[d]) for d in range(3))

    torch.testing.assert_close(method.step(batch), total / 3)
    networks = [(method.backbone, method.head), *zip(method.expert_backbones, method.expert_heads, strict=True)]
    for parts, expected in zip(networks, [moved(main, slopes(total / 3, main), LR), *experts], strict=True):
        torch.testing.assert_close(nn.Sequential(*parts).state_dict(), expected.state_dict())
    assert torch.equal(method.random_head.weight, before.random_head.weight)
    assert all(expert.bn1.training for expert in method.expert_backbones)


@pytest.mark.parametrize("unroll", [1, 3])
def test_metareg_moves_phi_against_the_held_out_loss_after_the_unrolled_steps(unroll):
    method, batch = prepared("metareg", unroll=unroll, alpha=0.05, meta_rate=2.0)
    phi, (a, b) = method.phi.uniform_(0.5, 1).clone(), peek(draw_pair)
    f, y = method.shared(batch.images).detach().chunk(3), batch.labels.chunk(3)
    method.step(batch)

    def held_out_loss(phi):
        weight, bias = (parameter.detach() for parameter in method.source_heads[a].parameters())
        for _ in range(unroll):
            residual = (linear(f[a], weight, bias).softmax(1) - torch.eye(5)[y[a]]) / 4
            weight, bias = weight - 0.05 * (residual.T @ f[a] + phi * weight.sign()), bias - 0.05 * residual.sum(0)
        return cross_entropy(linear(f[b], weight, bias), y[b])

    nudges = 1e-6 * torch.eye(phi.numel(), dtype=phi.dtype).view(-1, *phi.shape)
    slope = torch.stack([held_out_loss(phi + nudge) - held_out_loss(phi - nudge) for nudge in nudges]) / 2e-6
    assert slope.abs().max() > 1e-3
    torch.testing.assert_close(method.phi, phi - 2 * slope.view_as(phi))


def test_metareg_without_the_clip_lets_phi_fall_below_zero():
    found = []
    for clip in (False, True):
        method, batch = prepared("metareg", clip=clip)
        method.step(batch)
        found.append(method.phi)
    assert found[0].min() < 0 and torch.equal(found[0].relu(), found[1])


def test_metareg_first_trains_a_head_for_each_source_and_then_a_fresh_network_with_the_penalty():
    method, batch = prepared("metareg", step=99, alpha=0.1, meta_rate=10.0)
    before, trainer = copy.deepcopy(method), method.trainer
    f, y = before.shared(batch.images).chunk(3), batch.labels.chunk(3)
    first = sum(cross_entropy(before.source_heads[d](f[d]), y[d]) for d in range(3)) / 3
    assert trainer.advance(batch) == pytest.approx(first.item(), rel=1e-9)
    assert method.phi.min() == 0 < method.phi.max() and not method.selectable()

    phi, main = method.phi.clone(), nn.Sequential(before.backbone, before.head)
    second = error(*main, batch.images, batch.labels) + (phi * before.head.weight.abs()).sum()
    assert trainer.advance(batch) == pytest.approx(second.item(), rel=1e-9)
    expected = moved(main, slopes(second, main), LR)
    torch.testing.assert_close(nn.Sequential(method.backbone, method.head).state_dict(), expected.state_dict())
    assert torch.equal(method.phi, phi) and method.selectable() and trainer.steps == 200
