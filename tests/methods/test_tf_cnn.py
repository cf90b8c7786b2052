import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call

from support import make_backbone, make_batch, make_method

Tucker = type(make_method("tf-cnn").layers()[0])


def whole_weight(layer):
    """𝒢 ×₁ U₁ ⋯ ×ₘ Uₘ, one axis at a time."""
    weight = layer.core
    for axis, factor in enumerate(layer.factors):
        weight = (weight.movedim(axis, -1) @ factor.T).movedim(-1, axis)
    return weight


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv2d(4, 6, (3, 2), stride=2, padding=1), (6, 4, 7, 7)),
        (lambda: nn.Conv2d(4, 6, 1, stride=2, bias=False), (6, 4, 7, 7)),
        (lambda: nn.Linear(9, 4), (6, 9)),
    ],
)
def test_a_source_gets_its_slice_plus_the_shared_one_and_a_test_image_the_shared_one(make, shape):
    torch.manual_seed(0)
    plain, x = make().double(), torch.randn(shape, dtype=torch.float64)
    layer = Tucker(make(), 3, 0.0).double()
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    slices = [weight.reshape(plain.weight.shape) for weight in whole_weight(layer).unbind(-1)]

    def through(weight, x):
        return functional_call(plain, {"weight": weight, "bias": layer.bias}, x)

    ours, expected = layer(x), torch.cat([through(slices[d] + slices[3], x[2 * d : 2 * d + 2]) for d in range(3)])
    torch.testing.assert_close(ours, expected)
    gradients = (
        torch.autograd.grad(y.square().sum(), list(layer.parameters()), retain_graph=True) for y in (ours, expected)
    )
    torch.testing.assert_close(*gradients)
    torch.testing.assert_close(layer.eval()(x), through(slices[3], x))


@pytest.mark.parametrize(("backbone", "layers"), [("small", 3), ("lenet", 4)])
def test_without_truncation_the_test_network_is_the_original(backbone, layers):
    method = make_method("tf-cnn", backbone=backbone, size=16, tolerance=0.0).eval()
    images = make_batch(method).images
    assert len(method.layers()) == layers
    torch.testing.assert_close(
        method.backbone(images), make_backbone(backbone, 16).eval()(images), atol=1e-4, rtol=1e-4
    )


def test_truncation_keeps_the_least_rank_within_the_tolerance_and_training_never_raises_it():
    torch.manual_seed(0)
    plain = nn.Linear(12, 8)
    plain.weight.data *= 0.6 ** torch.arange(8.0).unsqueeze(1)
    values = np.linalg.svd(plain.weight.detach().numpy(), compute_uv=False)
    rank = next(r for r in range(9) if np.linalg.norm(values[r:]) < 0.1 * np.linalg.norm(values))
    layer = Tucker(plain, 2, 0.1)
    error = torch.dist(whole_weight(layer)[..., -1], plain.weight).item()
    assert rank < 8 and error == pytest.approx(np.linalg.norm(values[rank:]), rel=1e-3)
    adam = torch.optim.Adam(layer.parameters(), 0.1, weight_decay=0.1)
    for _ in range(3):
        layer(torch.randn(4, 12)).square().sum().backward()
        adam.step()
    assert [int(factor.any(0).sum()) for factor in layer.factors] == [rank, rank, 3]


def test_without_fine_tuning_only_the_head_learns_and_a_branch_is_a_sources_head():
    method = make_method("tf-cnn", finetune=False)
    assert all(p.requires_grad == name.startswith("head.") for name, p in method.named_parameters())
    nn.init.normal_(method.head.core)
    images = make_batch(method).images
    in_training, before = method.predict(images), method.eval().predict(images)
    torch.testing.assert_close(method.predict_branch(images, 1)[4:8], in_training[4:8])
    assert torch.equal(method.predict(images), before) and not torch.allclose(before, in_training)


def test_the_head_learns_as_a_plain_layer_for_each_source_would():
    head = make_method("tf-cnn", finetune=False).head
    x, labels = torch.randn(6, head.core.shape[1]), torch.tensor([0, 1, 2, 3, 4, 0])
    weights = [(head.core[..., d] + head.core[..., 3]).detach().requires_grad_() for d in range(3)]
    plain = torch.cat([block @ weight.T + head.bias for block, weight in zip(x.chunk(3), weights, strict=True)])
    slopes = torch.autograd.grad(nn.functional.cross_entropy(plain, labels), weights)
    nn.functional.cross_entropy(head(x), labels).backward()
    torch.testing.assert_close(head.core.grad, torch.stack([*slopes, sum(slopes)], -1))


def test_the_factorised_head_of_version_1_still_predicts():
    method = make_method("tf-cnn", finetune=False).eval()
    old = Tucker(nn.Linear(method.backbone.width, 5), 3, 0.1).eval()
    for parameter in old.parameters():
        nn.init.normal_(parameter)
    method.load_state_dict(method.backbone.state_dict(prefix="backbone.") | old.state_dict(prefix="head."))
    x = torch.randn(4, method.backbone.width)
    torch.testing.assert_close(method.head(x), old(x), atol=1e-4, rtol=1e-4)
