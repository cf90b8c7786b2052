import logging
import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from dgbench import Dataset, Domain, ImageFile, UserError
from dgbench.data.catalogue import open_dataset
from dgbench.data.feed import cache
from dgbench.data.feed.cache import cached_images
from dgbench.data.files import hashes, looks
from dgbench.data.index import index_domains
from dgbench.protocols.schema import Protocol
from support import subprocess_environment, write_images

PROTOCOL = Protocol(image_size=(32, 32))

KILLED_HALFWAY = """
import os, signal, sys
from contextlib import nullcontext
from dgbench import Workspace
from dgbench.plumbing import progress
from dgbench.data.feed import cache
from dgbench.data import catalogue, index
from dgbench.protocols.schema import Protocol

workspace = Workspace()
north = index.index_domain(catalogue.open_dataset(sys.argv[1], workspace), "north", workspace.cache)
cache._SAVE_EVERY_SECONDS = -1
with progress.use(lambda *_: nullcontext(lambda done: done == 12 and os.kill(os.getpid(), signal.SIGKILL))):
    cache.cached_images(north, Protocol(image_size=(32, 32)), workspace.cache)
"""


class Published(Dataset):
    name = "published"
    domains = (Domain("north", images=21),)

    def read(self, domain):
        return [ImageFile(path, path.parent.name) for path in self.root.glob(f"{domain}/*/*")]


@pytest.fixture
def root(tmp_path):
    return write_images(tmp_path / "root")


def north(dataset, workspace):
    dataset = dataset if isinstance(dataset, Dataset) else open_dataset(str(dataset), workspace)
    return index_domains(dataset, ["north"], [], workspace.cache, workspace.said)["north"]


def expected(index):
    return np.stack([np.asarray(Image.open(path)) for path in index.images])


def spy(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments[0]) or original(*arguments))
    return calls


def test_decoding_resumes_after_a_kill(root, workspace, monkeypatch):
    killed = subprocess.run([sys.executable, "-c", KILLED_HALFWAY, root], env=subprocess_environment())
    assert killed.returncode == -signal.SIGKILL
    index, decoded = north(root, workspace), spy(monkeypatch, cache, "decode")
    np.testing.assert_array_equal(cached_images(index, PROTOCOL, workspace.cache), expected(index))
    assert sorted(decoded) == sorted(index.images[12:])
    assert {path.suffix for path in (workspace.cache / "images").iterdir()} <= {".rgb", ".lock"}


def test_only_a_changed_file_is_read_again(root, workspace, monkeypatch):
    cached_images(north(root, workspace), PROTOCOL, workspace.cache)
    path = root / "north/cat/0.png"
    before = path.stat()
    Image.new("RGB", (32, 32), "red").save(path)
    os.truncate(path, before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    hashed, looked = spy(monkeypatch, hashes, "file_digest"), spy(monkeypatch, looks, "loaded")
    index = north(root, workspace)
    assert hashed == looked == [path]
    np.testing.assert_array_equal(cached_images(index, PROTOCOL, workspace.cache), expected(index))


def test_a_file_that_changes_after_it_was_hashed_is_not_cached(root, workspace):
    index = north(root, workspace)
    shutil.copy(root / "west/cat/0.png", root / "north/cat/0.png")
    with pytest.raises(UserError, match="changed while"):
        cached_images(index, PROTOCOL, workspace.cache)
    assert not list(workspace.cache.rglob("*.rgb"))


def test_the_space_is_stated_and_as_much_again_must_stay_free(root, workspace, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "dgbench")
    index = north(root, workspace)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2 * 61_440 - 1))
    np.testing.assert_array_equal(cached_images(index, PROTOCOL, workspace.cache)[np.arange(20)], expected(index))
    assert not list(workspace.cache.rglob("*.rgb"))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2 * 61_440))
    cached_images(index, PROTOCOL, workspace.cache)
    assert "20 images of north, which need 61.4 kB" in caplog.text and list(workspace.cache.rglob("*.rgb"))


def test_a_registered_data_set_is_counted_but_not_decoded_by_its_index(root, workspace, monkeypatch, caplog):
    looked = spy(monkeypatch, looks, "loaded")
    note = "This copy of north has 20 images, not the published 21."
    for _ in range(2):
        assert north(Published(root, None), workspace).notes == (note,)
    assert caplog.messages == [note]
    assert not looked


def test_a_truncated_file_needs_the_data_sets_consent(root, workspace):
    path = root / "north/cat/0.png"
    path.write_bytes(path.read_bytes()[:-500])
    dataset = Published(root, None)
    with pytest.raises(UserError, match=r"0\.png cannot be read: .*truncated"):
        cached_images(north(dataset, workspace), PROTOCOL, workspace.cache)
    dataset.truncated_ok = True
    assert len(cached_images(north(dataset, workspace), PROTOCOL, workspace.cache)) == 20
