"""A finished run as a module. It needs the run's folder and its method, but no data and no pretrained weights."""

import logging

import numpy as np
import torch
from torch import Tensor, nn

from dgbench.data.feed import augment
from dgbench.data.files.images import FULL_RANGE, Unreadable, ValueRange, decode, tolerating
from dgbench.engine import model
from dgbench.engine.predict import context_size
from dgbench.engine.provenance import with_plugins_of
from dgbench.errors import UserError
from dgbench.method import Method
from dgbench.plumbing.files import user_path
from dgbench.results.records import RunRecord
from dgbench.results.store import RunFolder, find_finished
from dgbench.spec import RunSpec
from dgbench.workspace import PathLike, Workspace
from dgbench.wrapper import innermost

log = logging.getLogger(__name__)


class Classifier(nn.Module):
    """A trained model, as `dgbench.load` returns it. Example:

        classifier = dgbench.load("3f2a")
        with torch.no_grad():
            logits = classifier(torch.stack([classifier.read("photo.jpg")]))
        print(classifier.classes[logits[0].argmax()])

    It takes a tensor or NumPy array of RGB floats in [0, 1], shaped N × 3 × height × width, and normalises that itself.

    Attributes:
        method: The trained method, with its `backbone` and `head`.
        record: What is stored of the run.
        classes: The names of the logits' columns.
        image_size: The height and width that it was trained on.
    """

    method: Method
    record: RunRecord
    classes: tuple[str, ...]
    image_size: tuple[int, int]

    def __init__(self, method: Method, record: RunRecord, folder: RunFolder | None = None) -> None:
        super().__init__()
        self.method, self.record, self._folder = method, record, folder
        self.classes, self.image_size = record.spec.classes, record.spec.conditions.image_size

    def forward(self, images: Tensor | np.ndarray) -> Tensor:
        if isinstance(images, np.ndarray):  # a copy, since torch takes no negative strides, as of a BGR image reversed
            images = torch.from_numpy(images.copy())
        if not isinstance(images, Tensor):
            raise UserError(f"The classifier takes a tensor or an array, not a {type(images).__name__}. See `read`.")
        if not images.is_floating_point() or images.dim() != 4 or images.shape[1] != 3:
            raise UserError(
                f"The classifier takes floats in [0, 1], shaped N × 3 × height × width, not {images.dtype} shaped "
                f"{tuple(images.shape)}. Stack what its `read` returns."
            )
        backbone = innermost(self.method).backbone
        return self.method.predict(backbone.normalise(images.to(backbone.input_mean)))

    def read(self, path: PathLike) -> Tensor:
        """An image file as the run's own images were prepared for scoring: 3 × height × width, on the CPU."""
        spec, protocol = self.record.spec, self.record.spec.conditions
        try:
            with tolerating(truncated=False):
                pixels = decode(user_path(path), protocol.cache_size, protocol.resize, value_range(spec))
        except Unreadable as error:
            raise UserError(f"{path} cannot be read: {error}.") from None
        return augment.resize(torch.tensor(pixels)[None], self.image_size)[0]


def load(run: PathLike, *, workspace: Workspace | None = None) -> Classifier:
    """A finished run's selected weights as a `Classifier`, in eval mode on the CPU. Example:

        classifier = dgbench.load("3f2a").to("cuda")

    It needs neither the data nor the pretrained weights. It warns of a method that adapts to its batch, such as `arm`.

    Args:
        run: The run's id, a unique prefix of it, or its folder.
        workspace: Where the results are, and which plugins to load. The default follows the environment.
    """
    workspace = workspace or Workspace()
    folder, record = find_finished(run, workspace.results)
    assert record.selected
    with torch.random.fork_rng(devices=[]):  # building a method seeds torch, which is the caller's here
        workspace = with_plugins_of(record.spec, workspace, ["methods"], folder, record.code)
        method = model.load(folder, record, record.selected, workspace.registry)
    if warning := batch_warning(method):
        log.warning("%s %s", record.spec.name, warning)
    return Classifier(method, record, folder).eval()


def batch_warning(method: Method) -> str | None:
    """What the user of a method that declares `adapts_in_predict` must know, to follow its name."""
    if size := context_size(method):
        return (
            "adapts to the images that it is given together, so one image's label depends on the others. "
            f"Its scores hold for shuffled batches of about {size} images from one domain, and not for single images."
        )
    return None


def value_range(spec: RunSpec) -> ValueRange:
    return spec.value_range or FULL_RANGE
