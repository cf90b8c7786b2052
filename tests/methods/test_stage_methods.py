"""mixstyle, sagnet and miro, which work between a ResNet's stages."""

import sys
from copy import deepcopy

import pytest
import torch
from torch.distributions import Normal
from torch.nn.functional import cross_entropy, instance_norm

from dgbench import protocols
from dgbench.engine.optimise import create_optimizers
from dgbench.nn.style import split_style
from plain_trainer import PlainTrainer
from support import make_backbone, make_batch, make_method


def module_of(method):
    return sys.modules[type(method).__module__]


def test_split_style_is_exact_far_from_zero_and_defined_for_one_pixel():
    maps = torch.randn(2, 3, 4, 5, generator=torch.Generator().manual_seed(0)) + 1000
    _, mean, var = split_style(maps)
    torch.testing.assert_close((var, mean), torch.var_mean(maps, (2, 3), keepdim=True), rtol=1e-4, atol=0)
    assert not split_style(maps[..., :1, :1])[2].any()


def test_mixstyle_follows_the_equation_with_constant_statistics():
    mix_style = module_of(make_method("mixstyle")).mix_style
    x, partners, shares = torch.randn(3, 2, 4, 5, requires_grad=True), [2, 0, 1], [0.2, 0.9, 0.5]
    expected = torch.empty(3, 2, 4, 5)
    for n, (other, share) in enumerate(zip(partners, shares, strict=True)):
        for c in range(2):
            mu, mu_other = (x[i, c].mean().item() for i in (n, other))
            sigma, sigma_other = ((x[i, c].var().item() + 1e-6) ** 0.5 for i in (n, other))
            scale, shift = share * sigma + (1 - share) * sigma_other, share * mu + (1 - share) * mu_other
            expected[n, c] = scale * (x[n, c] - mu) / sigma + shift
    ours = mix_style(x, torch.tensor(partners), torch.tensor(shares))
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (ours, expected)))


def test_mixstyle_mixes_after_the_chosen_stages_with_probability_p_and_only_in_training(monkeypatch):
    method = make_method("mixstyle", stages=(1, 3), p=0.25, size=8, batch_size=2)
    batch, widths = make_batch(method), []
    monkeypatch.setattr(module_of(method), "mix_style", lambda x, *drawn: widths.append(x.shape[1]) or x * 0)
    losses = {method.loss(batch).item() for _ in range(100)}
    assert len(losses) > 1
    assert (widths.count(16), widths.count(32)) == pytest.approx((25, 25), abs=12)
    widths.clear()
    method.predict(batch.images)
    assert not widths


@pytest.mark.parametrize("sources", [2, 5])
def test_mixstyle_across_domains_never_pairs_a_source_with_itself(sources):
    method = make_method("mixstyle", sources=sources, mix="cross-domain")
    domains = make_batch(method).domains
    for _ in range(20):
        partners = method.partners()
        assert sorted(partners.tolist()) == list(range(len(domains)))
        assert (domains[partners] != domains).all()


def test_a_step_of_sagnet_gives_each_loss_to_its_own_parameters():
    method = make_method("sagnet", weight=5.0, clip=0.01).double()
    batch, before = make_batch(method, dtype=torch.float64), deepcopy(method)
    torch.manual_seed(3)
    PlainTrainer(method).advance(batch)

    net = before.backbone
    x = net.layer2(net.layer1(net.stem(batch.images)))
    torch.manual_seed(3)
    styles, contents, a = torch.randperm(12), torch.randperm(12), torch.rand(12, 1, 1, 1, dtype=torch.float64)
    v, mu = torch.var_mean(x, (2, 3), keepdim=True)
    pixels = x[0, 0].numel()
    x_hat = instance_norm(x, eps=1e-5 * (pixels - 1) / pixels) * ((pixels - 1) / pixels) ** 0.5
    restyled = x_hat * (a * v + (1 - a) * v[styles] + 1e-5).sqrt() + a * mu + (1 - a) * mu[styles]
    by_content = before.head(net.layer4(net.layer3(restyled)).mean((2, 3)))
    by_style = before.style_head(before.style_stages(x_hat[contents].detach() * (v + 1e-5).sqrt() + mu).mean((2, 3)))

    def gradients(loss, wanted):
        named = {name: p for name, p in before.named_parameters() if wanted(name)}
        return dict(zip(named, torch.autograd.grad(loss, list(named.values()), retain_graph=True), strict=True))

    def early_bn(name):
        return name.startswith(("backbone.bn1", "backbone.layer1", "backbone.layer2")) and ".bn" in name

    total = gradients(cross_entropy(by_content, batch.labels), lambda name: not name.startswith("style"))
    total |= gradients(cross_entropy(by_style, batch.labels), lambda name: name.startswith("style"))
    adversarial = gradients(-5 * (by_style.softmax(1) + 1e-5).log().mean(), early_bn)
    norm = torch.cat(list(adversarial.values())).norm()
    assert norm > 0.01
    for name, parameter in method.named_parameters():
        expected = before.get_parameter(name) - 0.1 * (total[name] + adversarial.get(name, 0) * 0.01 / norm)
        torch.testing.assert_close(parameter, expected, msg=name)


def test_miro_adds_the_gaussian_likelihood_of_the_starting_networks_maps():
    method = make_method("miro", weight=0.3)
    assert torch.cat(method.variances()).tolist() == pytest.approx([0.1] * 112)
    batch, start = make_batch(method), make_backbone().eval()
    trainer = PlainTrainer(method.train())
    for _ in range(2):
        trainer.advance(batch)
    assert method.variances()[4].std() > 0

    f, f0, bound = method.backbone.stem(batch.images), start.stem(batch.images), 0
    for number, s in enumerate(method.variances()):
        if number:
            f, f0 = method.backbone.stages[number - 1](f), start.stages[number - 1](f0)
        bound -= Normal(f, s.sqrt().view(-1, 1, 1)).log_prob(f0).mean() + torch.tensor(2 * torch.pi).log() / 2
    ours, expected = method.loss(batch), cross_entropy(method.predict(batch.images), batch.labels) + 0.3 * bound
    torch.testing.assert_close(ours, expected)
    network = [*method.backbone.parameters(), *method.head.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(loss, network, retain_graph=True) for loss in (ours, expected)))
    for b in method.b:  # the same direction, whatever λ and the number of channels
        slope, plain = (torch.autograd.grad(loss, b, retain_graph=True)[0] for loss in (ours, expected))
        torch.testing.assert_close(slope, plain * 0.01 * len(b) / 0.3)


@pytest.mark.parametrize("pretrained", [False, True])
def test_miros_variances_have_ten_times_the_backbones_rate(pretrained):
    method = make_method("miro")
    method.backbone.pretrained = pretrained
    optimizer = create_optimizers(method, protocols.load("dson").protocol)["main"]
    variances, backbone = (optimizer.rate(p, 0, 10) for p in (method.b[0], method.backbone.conv1.weight))
    assert variances == pytest.approx(10 * backbone)


def test_miro_does_not_store_its_oracles_weights_and_says_when_they_are_random():
    method = make_method("miro")
    assert not [name for name in method.state_dict() if name.startswith("oracle") and name.endswith("weight")]
    assert "not pretrained" in next(method.notes())
