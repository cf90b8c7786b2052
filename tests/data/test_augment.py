from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as tv

from dgbench.data.feed import augment
from dgbench.protocols.schema import Augment

EVERYTHING = Augment(crop=0.3, flip=True, brightness=0.4, contrast=0.4, saturation=0.4, hue=0.4, greyscale=0.2)


def noise(count, size):
    images = np.random.default_rng(0).integers(0, 256, (count, *size, 3), dtype=np.uint8)
    images[:, :4] = images[:, :4, :, :1]  # grey pixels have no hue
    return torch.from_numpy(images)


@pytest.mark.parametrize(
    "without", [(), ("hue",), ("hue", "contrast", "saturation"), ("brightness", "contrast", "saturation")]
)
@pytest.mark.parametrize(
    ("stored", "size"), [((40, 40), (32, 32)), ((24, 36), (24, 36)), ((64, 48), (16, 12)), ((96, 120), (64, 80))]
)
def test_each_image_equals_torchvision_with_its_own_parameters(stored, size, without):
    images = noise(48, stored)
    drawn = augment.draw(
        replace(EVERYTHING, **dict.fromkeys(without, 0)), len(images), stored, np.random.default_rng(1)
    )
    adjustments = (tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation, tv.adjust_hue)
    expected = []
    for i, image in enumerate(images.permute(0, 3, 1, 2) / 255):
        x = tv.resized_crop(image, *map(int, drawn.boxes[i]), list(size), antialias=True)
        x = tv.horizontal_flip(x) if drawn.flips[i] else x
        for kind in drawn.orders[i]:
            x = adjustments[kind](x, float(drawn.factors[i, kind]))
        expected.append(tv.rgb_to_grayscale(x, 3) if drawn.greys[i] else x)
    assert 0 < drawn.flips.sum() < 48 and 0 < drawn.greys.sum() < 48
    torch.testing.assert_close(augment.augment(images, drawn, size), torch.stack(expected), atol=1e-4, rtol=0)


def test_crops_are_distributed_as_torchvisions():
    torch.manual_seed(0)
    image = torch.empty(3, 224, 224)
    theirs = np.array([RandomResizedCrop.get_params(image, [0.8, 1], [3 / 4, 4 / 3]) for _ in range(3000)])
    ours = augment.draw(Augment(crop=0.8), 3000, (224, 224), np.random.default_rng(0)).boxes
    assert min(ks_2samp(ours[:, column], theirs[:, column]).pvalue for column in range(4)) > 0.01


def test_colour_parameters_cover_their_ranges_independently():
    drawn = augment.draw(EVERYTHING, 4000, (8, 8), np.random.default_rng(0))
    np.testing.assert_allclose(drawn.factors.min(0), [0.6, 0.6, 0.6, -0.4], atol=0.01)
    np.testing.assert_allclose(drawn.factors.max(0), [1.4, 1.4, 1.4, 0.4], atol=0.01)
    np.testing.assert_allclose(np.corrcoef(drawn.factors.T), np.eye(4), atol=0.06)
    np.testing.assert_allclose([drawn.flips.mean(), drawn.greys.mean()], [0.5, 0.2], atol=0.03)
    assert len({tuple(order) for order in drawn.orders}) == 24


@pytest.mark.parametrize("stored", [(40, 40), (96, 120)])
def test_no_augmentation_is_the_evaluation_resize(stored):
    images = noise(4, stored)
    drawn = augment.draw(Augment(), 4, stored, np.random.default_rng(0))
    expected = tv.resize(images.permute(0, 3, 1, 2) / 255, [32, 32], antialias=True)
    torch.testing.assert_close(augment.augment(images, drawn, (32, 32)), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(augment.resize(images, (32, 32)), expected, atol=1e-5, rtol=0)
    assert torch.equal(augment.resize(images, stored), images.permute(0, 3, 1, 2) / 255)
