import numpy as np
import pytest
import torch

from dgbench.data.feed.batches import Feed, Pool, noisy_labels
from dgbench.data.feed.samples import Samples
from dgbench.protocols.schema import Augment, Protocol


def feed(sizes=(10, 7), seed=0, **protocol):
    """Each image is one flat value: its position among all the training images."""
    pools, start = [], 0
    for size in sizes:
        images = np.arange(start, start + size, dtype=np.uint8).repeat(8 * 8 * 3).reshape(size, 8, 8, 3)
        pools.append(Pool(Samples(images, torch.device("cpu")), np.arange(size), (np.arange(size) == 0).astype(int)))
        start += size
    return Feed(pools, None, Protocol(image_size=(8, 8), batch_size=4, **protocol), seed, lambda raw: raw * 255)


def test_a_batch_is_equal_blocks_whose_images_labels_and_indices_agree():
    batch = feed().batch(3)
    assert batch.domains.tolist() == [0] * 4 + [1] * 4
    assert batch.images[:, 0, 0, 0].round().tolist() == batch.indices.tolist()
    assert batch.labels.tolist() == [int(index in (0, 10)) for index in batch.indices]
    assert [block.data_ptr() for block in batch.per_domain(batch.images)] == [
        batch.images[i].data_ptr() for i in (0, 4)
    ]


def test_each_epoch_is_a_new_shuffle_of_every_image():
    first, second = torch.stack([feed().batch(step).indices[:4] for step in range(5)]).view(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_a_batch_depends_on_seed_step_and_stream_alone():
    jitter = {"augment": Augment(brightness=0.5)}
    used = feed(**jitter)
    used.batch(0).view()
    batch = used.batch(5)
    assert torch.equal(batch.images, feed(**jitter).batch(5).images)
    others = [feed(seed=1, **jitter).batch(5).images, used.batch(5, 1).images, batch.view(), batch.view()]
    assert len({images.numpy().tobytes() for images in [batch.images, *others]}) == 5


@pytest.mark.parametrize(("sampling", "share"), [("natural", 0.1), ("class-balanced", 0.5)])
def test_sampling(sampling, share):
    source = feed([10], sampling=sampling)
    assert torch.cat([source.batch(step).labels for step in range(200)]).float().mean() == pytest.approx(
        share, abs=0.05
    )


def test_scan_follows_the_order_of_the_indices():
    images, labels, domains = map(torch.cat, zip(*feed(augment=Augment(brightness=0.5)).scan(), strict=True))
    assert images[:, 0, 0, 0].round().tolist() == list(range(17))
    assert (labels.nonzero().flatten().tolist(), domains.tolist()) == ([0, 10], [0] * 10 + [1] * 7)


def test_label_noise_moves_the_exact_share_to_uniformly_drawn_other_classes():
    noisy = noisy_labels(np.full(6000, 2), 0.5, 4, np.random.default_rng(0))
    counts = np.bincount(noisy)
    assert counts[2] == 3000
    np.testing.assert_allclose(counts[[0, 1, 3]], 1000, rtol=0.1)
