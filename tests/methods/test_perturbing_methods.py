"""efdmix, dsu, domaindrop and fact, which perturb the images or the feature maps."""

import math
import sys
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, kl_div

from dgbench import Unsupported
from dgbench.nn.fixed import Fixed
from plain_trainer import PlainTrainer
from support import make_batch, make_method


def module_of(method):
    return sys.modules[type(method).__module__]


def test_efdmix_blends_values_of_equal_rank_and_passes_the_gradient_to_both_images():
    x = torch.tensor([[[3, 1, 2, 0], [0, 0, 5, 1]], [[10, 40, 30, 20], [8, 6, 4, 2]]]).view(2, 2, 2, 2).float()
    x = x.contiguous(memory_format=torch.channels_last).requires_grad_()
    mixed = make_method("efdmix").mix(x, torch.tensor([1, 0]), torch.tensor([0.5, 0.0]))
    assert mixed.flatten(2).tolist() == [[[21.5, 10.5, 16, 5], [1, 2, 6.5, 3.5]], [[0, 3, 2, 1], [5, 1, 0, 0]]]
    (slope,) = torch.autograd.grad(mixed[0, 0, 0, 0], x)  # the 3, which met the 40
    assert slope.flatten(2).tolist() == [[[1, 0, 0, 0], [0] * 4], [[0, 0.5, 0, 0], [0] * 4]]


def test_dsu_follows_the_equations_with_gradients_through_the_statistics():
    redraw_style = module_of(make_method("dsu")).redraw_style
    x = torch.randn(3, 2, 4, 5, dtype=torch.float64, requires_grad=True)
    torch.manual_seed(0)
    ours = redraw_style(x)
    torch.manual_seed(0)
    noise, expected = [torch.randn(3, 2, dtype=torch.float64) for _ in range(2)], torch.empty_like(x)
    for c in range(2):
        mu = torch.stack([image[c].mean() for image in x])
        sigma = torch.stack([(image[c].var() + 1e-6) ** 0.5 for image in x])
        for n in range(3):
            beta = mu[n] + noise[0][n, c] * (mu.var() + 1e-6) ** 0.5
            gamma = sigma[n] + noise[1][n, c] * (sigma.var() + 1e-6) ** 0.5
            expected[n, c] = gamma * (x[n, c] - mu[n]) / sigma[n] + beta
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (ours, expected)))


@pytest.mark.parametrize("p", [0, 1])
def test_dsu_acts_in_six_places_and_only_in_training(p, monkeypatch):
    method, shapes = make_method("dsu", p=p), []
    monkeypatch.setattr(module_of(method), "redraw_style", lambda x: shapes.append(x.shape[1:3]) or x)
    method.loss(make_batch(method))
    method.predict(make_batch(method).images)
    assert shapes == p * [(16, 16), (16, 8), (16, 8), (16, 8), (32, 4), (32, 4)]


def test_domaindrop_scores_channels_as_worked_by_hand():
    channel_scores = module_of(make_method("domaindrop")).channel_scores
    # Weighted, the positions hold (2, −1, 0), (4, 0, 1) and nothing. Stretched, they sum to (2, 0, 7/12).
    maps = torch.tensor([[1, 2, 0], [1, 0, 0], [0, 1, 0.0]]).view(1, 3, 1, 3)
    assert channel_scores(maps, torch.tensor([[2, -1, 1.0]]))[0].tolist() == pytest.approx([1, 0, 7 / 24])


def test_domaindrop_draws_channels_in_proportion_to_their_scores():
    draw_mask = module_of(make_method("domaindrop")).draw_mask
    mask = draw_mask(torch.tensor([1, 0.75, 0.25, 0]).repeat(4000, 1), 0.33)
    assert (mask == 0).float().mean(0).tolist() == pytest.approx([0.5, 0.375, 0.125, 0], abs=0.025)
    torch.testing.assert_close(mask.sort().values, torch.tensor([0, 4 / 3, 4 / 3, 4 / 3]).repeat(4000, 1))
    assert draw_mask(torch.zeros(1, 4), 0.5).sort().values.tolist() == [[0, 0, 2, 2]]


@pytest.mark.parametrize("dropping", [None, 0, 3])
def test_domaindrop_equals_two_whole_passes(dropping, monkeypatch):
    method = make_method("domaindrop", size=16, p=float(dropping is not None)).double()
    batch, net, module = make_batch(method, dtype=torch.float64), method.backbone, module_of(method)
    mask, scored = 2 * torch.rand(24, net.stage_widths[dropping or 0], dtype=torch.float64).round(), []
    monkeypatch.setattr(module, "draw_mask", lambda scores, share: scored.append(scores) or mask)
    monkeypatch.setattr(torch, "randint", lambda *_: dropping)
    ours = method.loss(batch)

    x, domains, adversarial = net.stem(batch.images.repeat(2, 1, 1, 1)), batch.domains.repeat(2), 0
    for number, (stage, discriminator) in enumerate(zip(net.stages, method.discriminators, strict=True)):
        x = stage(x)
        adversarial += cross_entropy(discriminator(x.mean((2, 3))), domains) / 4
        if number == dropping:
            torch.testing.assert_close(scored, [module.channel_scores(x, discriminator.weight[domains])])
            x = x * mask[..., None, None]
    logits = method.head(x.mean((2, 3)))
    p, q = (logits / 5).softmax(1).chunk(2)
    main = cross_entropy(logits, batch.labels.repeat(2)) + 1.5 * (p * (p / q).log() + q * (q / p).log()).mean() / 2
    torch.testing.assert_close(ours, main + adversarial)
    for player, aim in ((net, main - 0.25 * adversarial), (method.discriminators, adversarial)):
        slopes = (torch.autograd.grad(loss, list(player.parameters()), retain_graph=True) for loss in (ours, aim))
        torch.testing.assert_close(*slopes)


@pytest.mark.parametrize("size", [(6, 8), (5, 7)])
def test_fact_blends_amplitudes_and_keeps_phases(size):
    mix_amplitudes = module_of(make_method("fact")).mix_amplitudes
    raw, partners, shares = torch.rand(3, 3, *size, dtype=torch.float64), [2, 0, 1], [0.0, 0.3, 1.0]
    ours, spectra = mix_amplitudes(raw, torch.tensor(partners), raw.new_tensor(shares)), np.fft.fft2(raw.numpy())
    for n, (other, share) in enumerate(zip(partners, shares, strict=True)):
        amplitude = (1 - share) * abs(spectra[n]) + share * abs(spectra[other])
        assert ours[n].numpy() == pytest.approx(np.fft.ifft2(amplitude * np.exp(1j * np.angle(spectra[n]))).real)


@pytest.mark.parametrize("forbids", [(), ("flip", "hue")])
def test_fact_keeps_colours_where_they_may_carry_the_label(forbids):
    like = make_method("fact")
    method = type(like)(replace(like.task, forbids=frozenset(forbids)), like.options, like.backbone)
    colours = torch.eye(3).repeat(4, 1)[..., None, None]
    raw = torch.rand(12, 1, 8, 8) * colours
    raw[0] = 0
    blended = method.blend(raw)
    assert blended.min() >= 0 and blended.max() <= 1 and not blended.allclose(raw, atol=0.01)
    assert (blended * (1 - colours)).any() != bool(forbids) == bool(list(method.notes()))


def test_facts_steps_follow_the_equations():
    method = make_method("fact", size=16, steps=4, warmup=0.5, decay=0.7, temperature=2.0).double()
    method.blend = lambda raw: raw.flip(2)
    student = deepcopy(torch.nn.Sequential(method.backbone, method.head))
    teacher, optimizer, trainer = deepcopy(student), torch.optim.SGD(student.parameters(), 0.1), PlainTrainer(method)
    for step, (ramp, decay) in enumerate([(math.exp(-5), 1 / 2), (math.exp(-1.25), 2 / 3), (1, 0.7)]):
        batch = make_batch(method, step, torch.float64)
        views = torch.cat([batch.images, batch.images.flip(2)])
        logits, wanted = student(views).chunk(2), teacher(views).detach().chunk(2)
        loss = sum(
            cross_entropy(own, batch.labels) / 2
            + 2 * ramp * kl_div((own / 2).log_softmax(1), (other / 2).softmax(1), reduction="batchmean")
            for own, other in zip(logits, reversed(wanted), strict=True)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for average, now in zip(teacher.parameters(), student.parameters(), strict=True):
            average.data = decay * average.data + (1 - decay) * now.data
        assert trainer.advance(batch) == pytest.approx(loss.item())
    torch.testing.assert_close(method.teacher.state_dict(), teacher.state_dict())
    torch.testing.assert_close(method.eval().predict(views), student.eval()(views))


@pytest.mark.parametrize("name", ["efdmix", "dsu", "domaindrop", "fact"])
def test_it_refuses_one_image_and_fixed_features_and_takes_maps_of_one_pixel_in_bf16(name):
    with pytest.raises(Unsupported, match="--source"):
        make_method(name, sources=1, batch_size=1)
    method = make_method(name, size=8, **{} if name == "fact" else {"p": 1.0})
    with pytest.raises(Unsupported, match="raw pixels"):
        type(method)(method.task, method.options, Fixed(method.backbone, (8, 8)))
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        PlainTrainer(method).advance(make_batch(method))
    assert all(weight.isfinite().all() for weight in method.parameters())
