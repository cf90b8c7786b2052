"""Batches that are read in the background, and runs on a disk that has no room for the cache."""

import shutil
import signal
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dgbench.data.feed import samples
from dgbench.data.feed.batches import Feed, Pool
from dgbench.engine.stepper import Stepper
from dgbench.protocols.schema import Augment, Protocol
from support import PETS, write_images, write_plugin

SIZES = ["--steps", 4, "--batch-size", 10, "--image-size", 16, "--backbone", "small", "--weights", "none"]
SAME = ("run", "weights_sha256", "val_accuracy", "target_accuracy")


class Disk(np.ndarray):
    """Tells `watch` of each read."""

    def __getitem__(self, rows):
        self.watch(rows)
        return np.asarray(self)[rows]


@pytest.fixture
def feed(monkeypatch):
    monkeypatch.setattr(samples, "_BYTES_THAT_STAY_IN_MEMORY", 0)

    def make(watch=lambda rows: None, **protocol):
        images = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 3), np.uint8).view(Disk)
        images.watch = watch
        stored, rows = samples.Samples(images, torch.device("cpu")), np.arange(60)
        first, second, third = (Pool(stored, part, part % 3) for part in np.split(rows, [40, 50]))
        protocol = Protocol(image_size=(8, 8), batch_size=10, augment=Augment(crop=0.5), **protocol)
        return Feed([first, second], third, protocol, 0, lambda raw: raw)

    return make


@pytest.mark.parametrize("sampling", ["natural", "class-balanced"])
def test_the_batches_are_the_same_in_whatever_order_they_are_asked_for(feed, sampling):
    ahead, plain = feed(sampling=sampling), feed(sampling=sampling)
    with ahead.reading_ahead():
        for key in [(0, 0), (0, 1), (1, 0), (1, 0), (2, 0), (2, 1), (2, 9), (7, 0), (3, 0)]:
            for field in ("images", "labels", "indices", "unlabelled"):
                assert torch.equal(getattr(ahead.batch(*key), field), getattr(plain.batch(*key), field))


def test_the_next_steps_are_read_once_on_other_threads_before_they_are_asked_for(feed):
    threads, rows_read, before = [], threading.Semaphore(0), threading.active_count()
    source = feed(lambda rows: (threads.extend([threading.current_thread()] * len(rows)), rows_read.release(len(rows))))
    with source.reading_ahead():
        for step, rows in enumerate([3 * 30, 30, 30]):
            source.batch(step)
            assert all(rows_read.acquire(timeout=60) for _ in range(rows))
    assert len(threads) == 5 * 30 and threading.current_thread() not in threads
    assert threading.active_count() == before


def test_a_failed_read_stops_the_step_that_needs_it(feed):
    bad = feed().batch(2).indices[0].item()

    def watch(rows):
        if bad in rows:
            raise OSError("The disk is gone")

    source = feed(watch)
    with source.reading_ahead():
        source.batch(0), source.batch(1)
        with pytest.raises(OSError, match="gone"):
            source.batch(2)


@pytest.fixture
def pets(tmp_path, monkeypatch):
    """A registered data set with a truncated file, in the usual data folder and in one whose disk is full."""
    monkeypatch.setenv("DGBENCH_PLUGINS", str(write_plugin(tmp_path, PETS + "\n        truncated_ok = True\n")))
    for data in ("data", "roomy"):
        path = write_images(tmp_path / data / "pets") / "north/cat/0.png"
        path.write_bytes(path.read_bytes()[:-500])
    usage = shutil.disk_usage
    full = SimpleNamespace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full if tmp_path / "data" in path.parents else usage(path))
    return ["train", "bn", "--dataset", "pets", "--target", "west", *SIZES, "--json"]


def before_step(number, action, monkeypatch):
    advance = Stepper.advance

    def watched(stepper):
        if stepper.step + 1 == number:
            action()
        return advance(stepper)

    monkeypatch.setattr(Stepper, "advance", watched)


def test_without_a_cache_an_interrupted_run_and_its_scores_are_the_same(pets, cli, tmp_path, monkeypatch):
    roomy, threads = ["--data", tmp_path / "roomy", "--results", tmp_path / "cached"], threading.active_count()
    cached = cli(*pets, *roomy)
    before_step(2, lambda: signal.raise_signal(signal.SIGINT), monkeypatch)
    assert cli(*pets).code == 130 and threading.active_count() <= threads
    resumed = cli(*pets)
    assert resumed.json["resumed_from"] == 2
    assert [resumed.json[field] for field in SAME] == [cached.json[field] for field in SAME]
    assert (resumed.err.count("has no room"), cached.err.count("has no room")) == (1, 0)

    assert cli("eval", cached.json["run"], "--adapt", "tent", *roomy).code == 0
    assert cli("eval", cached.json["run"], "--adapt", "tent").err.count("has no room") == 1
    logits = [{p.name for p in (tmp_path / name).rglob("*.safetensors")} for name in ("results", "cached")]
    assert logits[0] == logits[1]  # the files are named by their hashes
    assert not list((tmp_path / "data").rglob("*.rgb")) and len(list((tmp_path / "roomy").rglob("*.rgb"))) == 3


def test_a_file_that_changes_under_an_uncached_run_stops_it(pets, cli, tmp_path, monkeypatch):
    cats = list((tmp_path / "data/pets/south/cat").iterdir())
    before_step(2, lambda: [shutil.copy(tmp_path / "data/pets/west/cat/0.png", cat) for cat in cats], monkeypatch)
    result = cli(*pets)
    assert result.code == 2 and "changed while south was being decoded" in result.err
