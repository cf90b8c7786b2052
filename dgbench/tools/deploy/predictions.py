"""Labelling image files, with the same decoding, resizing and forward pass as scoring."""

import logging
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from dgbench.data.feed.samples import Samples
from dgbench.data.files.hashes import hash_files
from dgbench.data.files.images import Unreadable, fitted, loaded, tolerating
from dgbench.data.files.looks import Look
from dgbench.data.files.parallel import in_parallel
from dgbench.data.index import pixel_flaws
from dgbench.data.own.walk import images_below
from dgbench.engine import model
from dgbench.engine.device import Runtime, explaining_out_of_memory
from dgbench.engine.predict import Shuffle, context_size, predict_rows
from dgbench.metrics import log_probabilities
from dgbench.plumbing import progress
from dgbench.plumbing.files import legible, user_path
from dgbench.plumbing.words import count, some
from dgbench.results.store import find_finished
from dgbench.spec import RunSpec
from dgbench.tools.deploy.abstention import check_request, choose_threshold
from dgbench.tools.deploy.classifier import Classifier, load, value_range
from dgbench.workspace import PathLike, Paths, Workspace, each_path

log = logging.getLogger(__name__)

_BYTES_AT_A_TIME = 2**24


@dataclass(frozen=True)
class Prediction:
    """What `dgbench.predict` says of one file.

    Attributes:
        path: The file.
        label: The likeliest class, or None if there is an error or the model abstained.
        confidence: The likeliest class's softmax probability, from 0 to 1. None only if there is an error.
        error: Why the file gave no answer. An abstention is no error.
        probabilities: Every class's, by name and in the logits' order, if they were asked for.
        threshold: The confidence below which the model abstains, if there is one.
    """

    path: Path
    label: str | None = None
    confidence: float | None = None
    error: str | None = None
    probabilities: dict[str, float] | None = field(default=None, hash=False)
    threshold: float | None = None

    @property
    def abstained(self) -> bool:
        """Whether the image was read, but the confidence is below the threshold."""
        return self.label is None and self.error is None


@dataclass(frozen=True)
class _Decoded:
    path: Path
    look: Look
    pixels: np.ndarray | None = None


def predict(
    run: PathLike,
    paths: Paths,
    *,
    probabilities: bool = False,
    abstain_below: float | None = None,
    coverage: float | None = None,
    dataset: str | None = None,
    workspace: Workspace | None = None,
    runtime: Runtime | None = None,
) -> list[Prediction]:
    """Label these files, and all images below these folders, in order. Example:

        for found in dgbench.predict("3f2a", ["new-site", "one.jpg"]):
            print(found.path, found.error or found.label)

    A path that gives no image is logged as a warning and has an `error`. It does not stop the others.

    Args:
        run: The run's id, a unique prefix of it, or its folder.
        paths: A file or a folder, or several.
        probabilities: Whether each prediction holds every class's probability.
        abstain_below: An image whose confidence is below this gets no label.
        coverage: Choose that threshold so that this share of the sources' validation images keeps its label. The share
            at a new site will differ. Those images are scored once, and the run's folder keeps the result.
        dataset: Where the run's data is now, for `coverage`.
        workspace: Where the results are, and which plugins to load. The default follows the environment.
        runtime: The device, as in `Runtime("cpu")`. The default is a GPU if there is one.
    """
    check_request(abstain_below, coverage, dataset)
    workspace, runtime, threshold = workspace or Workspace(), runtime or Runtime(), abstain_below
    device = runtime.open().torch_device
    if coverage is not None:
        threshold = choose_threshold(*find_finished(run, workspace.results), coverage, dataset, workspace, runtime)
    classifier = load(run, workspace=workspace)
    model.place(classifier.method, device)
    spec = classifier.record.spec
    given = [user_path(path) for path in each_path(paths)]
    files = [file for path in given for file in _files(path)]
    parts = _parts(classifier, files, workspace.cache)
    predictions: dict[int, Prediction] = {}
    deep: list[Look] = []
    with (
        explaining_out_of_memory(),
        model.naming(spec.name),
        progress.task("Predicting", len(files)) as update,
        tolerating(truncated=False),
        in_parallel(partial(_decode, spec), (files[place] for part in parts for place in part)) as decoded,
    ):
        for part in parts:
            images = list(islice(decoded, len(part)))
            deep += [image.look for image in images if image.look.values]
            labelled = _label(classifier, images, device, probabilities, threshold)
            for place, prediction in zip(part, labelled, strict=True):
                if prediction.error:
                    log.warning("No label for %s: %s.", legible(str(prediction.path)), prediction.error)
                predictions[place] = prediction
            update(len(predictions))
    for message in pixel_flaws.out_of_range(legible(some(given)), deep, value_range(spec)):
        log.warning("%s", message)
    if threshold is not None and (answered := [each for each in predictions.values() if not each.error]):
        kept = sum(not each.abstained for each in answered)
        log.info(
            "Coverage here is %s: labelled %s of %s, and abstained on %s.",
            *(f"{kept / len(answered):.1%}", f"{kept:,}", count(len(answered), "image"), f"{len(answered) - kept:,}"),
        )
    return [predictions[place] for place in range(len(files))]


def _parts(classifier: Classifier, files: list[Path], cache: Path) -> list[list[int]]:
    """The positions of the files that are labelled together."""
    if size := context_size(classifier.method):
        # Scoring's batches: its images are in the order of their hashes, which no name or folder changes.
        hashes = hash_files(files, cache, "predict")
        found = sorted((each, place) for place, each in enumerate(hashes) if isinstance(each, str))
        parts = [[found[i][1] for i in part] for part in Shuffle(classifier.method, len(found), size).parts]
        return parts + [[place] for place, each in enumerate(hashes) if not isinstance(each, str)]
    size = max(1, _BYTES_AT_A_TIME // (3 * math.prod(classifier.record.spec.conditions.cache_size)))
    return [list(range(start, min(start + size, len(files)))) for start in range(0, len(files), size)]


def _files(path: Path) -> list[Path]:
    """A folder without images stands for itself, so that it is reported."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where the path may not be looked at)
        return [path]
    warnings: list[str] = []
    found = images_below(path, warnings)
    for warning in warnings:
        log.warning("%s", warning)
    return found or [path]


def _decode(spec: RunSpec, path: Path) -> _Decoded:
    protocol = spec.conditions
    if os.path.isdir(path):  # noqa: PTH112
        return _Decoded(path, Look(error="the folder has no images"))
    try:
        with loaded(path, max(protocol.cache_size)) as picture:
            values = picture.extremes()
            pixels = fitted(picture, protocol.cache_size, protocol.resize, value_range(spec))
    except Unreadable as error:
        return _Decoded(path, Look(error=str(error)))
    return _Decoded(path, Look(values=values), pixels)


def _label(
    classifier: Classifier, images: list[_Decoded], device: torch.device, probabilities: bool, threshold: float | None
) -> Iterator[Prediction]:
    method, classes, rows = classifier.method, classifier.classes, iter(np.empty(0))
    if pixels := [image.pixels for image in images if image.pixels is not None]:
        logits, _ = predict_rows(method, method.predict, Samples(np.stack(pixels), device), np.arange(len(pixels)))
        rows = iter(log_probabilities(logits.numpy()))
    for image in images:
        if image.pixels is None:
            yield Prediction(image.path, error=image.look.error, threshold=threshold)
        elif math.isnan(confidence := float(np.exp((row := next(rows)).max()))):
            yield Prediction(image.path, error="the model's logits for it are not finite", threshold=threshold)
        else:
            label = classes[row.argmax()] if confidence >= (threshold or 0) else None
            shares = dict(zip(classes, np.exp(row).tolist(), strict=True)) if probabilities else None
            yield Prediction(image.path, label, confidence, probabilities=shares, threshold=threshold)
