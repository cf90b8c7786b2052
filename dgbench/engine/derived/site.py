"""A new site's images, and what a run makes of them."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from dgbench.data.feed.randomness import generator
from dgbench.data.feed.samples import Samples
from dgbench.data.own.site import Site
from dgbench.engine import model
from dgbench.engine.derived.parents import Finished
from dgbench.engine.device import Device, explaining_out_of_memory
from dgbench.engine.inputs import load_samples, training_images
from dgbench.engine.predict import predict_rows
from dgbench.errors import DgbenchError
from dgbench.method import Method
from dgbench.plumbing import progress
from dgbench.plumbing.files import digest
from dgbench.plumbing.words import count, some
from dgbench.spec import RunSpec
from dgbench.workspace import Workspace

log = logging.getLogger(__name__)

_MOST_TO_WATCH = 500


def loaded(run: Finished, workspace: Workspace, device: Device) -> Method:
    method = model.load(run.folder, run.record, run.weights, run.with_plugins(workspace).registry)
    return model.place(method, device.torch_device)


def samples_of(site: Site, run: Finished, method: Method, device: Device, workspace: Workspace) -> Samples:
    return load_samples(site.index, run.spec, method, device.torch_device, workspace)


def logits_of(run: Finished, site: Site, rows: np.ndarray, workspace: Workspace, device: Device) -> np.ndarray:
    with explaining_out_of_memory(), model.naming(run.spec.name):
        method = loaded(run, workspace, device)
        samples = samples_of(site, run, method, device, workspace)
        with progress.task(f"Predicting {site.index.name} with {run.spec.name}", len(rows)) as update:
            logits = predict_rows(method, method.predict, samples, rows, update)[0].numpy()
    if np.isnan(logits).any():
        raise DgbenchError(f"Run {run.record.id} gives NaN on images of {site.index.name}, so it is of no use there.")
    return logits


def untrained(site: Site, spec: RunSpec, workspace: Workspace) -> np.ndarray:
    """The labelled rows that the run has not trained on, in fine-tuning or as images of its sources."""
    rows = site.index.apart_from(spec.trained_images, site.labelled)
    fair = site.index.apart_from(training_images(spec, workspace), rows) if len(rows) else rows
    if len(fair) < len(rows):
        left_out = count(len(rows) - len(fair), "labelled image")
        log.warning("Left out %s of %s, which the run had among its sources' training images.", left_out, site.path)
    return fair


def few_shots(site: Site, shots: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on, and those together with all that share a group or a picture with them.

    A class gives up to `shots` images. Unless the user has set some aside, it keeps half of its images for measuring.
    """
    units, labels = np.array(site.index.units), site.labels
    reserved, taken = set(units[site.reserved]), set[str]()
    for label in np.unique(labels[site.labelled]):
        own = units[labels == label]
        free = sorted(set(own) - reserved, key=lambda unit: digest([seed, unit]))
        has_reserve = len(free) < len(set(own))
        wanted = shots if has_reserve else min(shots, math.ceil(len(own) / 2))
        for unit in free if has_reserve or len(free) == 1 else free[:-1]:
            if np.isin(own, list(taken)).sum() >= wanted:
                break
            taken.add(unit)
    touched = np.flatnonzero(np.isin(units, list(taken)))
    shuffled = generator(seed, "shots").permutation(np.intersect1d(touched, site.labelled))
    chosen = [row for label in np.unique(labels[shuffled]) for row in shuffled[labels[shuffled] == label][:shots]]
    return np.sort(np.array(chosen, dtype=np.int64)), touched


def watched(site: Site) -> np.ndarray:
    """Enough rows to see how the predictions spread over the classes. The index's order is that of the hashes."""
    return np.arange(min(len(site.index), _MOST_TO_WATCH))


def warn_of_collapse(before: np.ndarray, after: np.ndarray, classes: Sequence[str], site: str) -> None:
    """The classes in use are counted as the exponential of the entropy of their shares."""

    def shares(logits: np.ndarray) -> np.ndarray:
        return np.bincount(logits.argmax(1), minlength=len(classes)) / len(logits)

    def in_use(logits: np.ndarray) -> float:
        used = shares(logits)[shares(logits) > 0]
        return math.exp(-(used * np.log(used)).sum())

    if in_use(after) >= max(math.sqrt(min(len(classes), len(after))), in_use(before) * 2 / 3):
        return
    order = np.argsort(-shares(after), kind="stable")
    most = order[: np.searchsorted(shares(after)[order].cumsum(), 0.8) + 1]
    log.warning(
        "The predictions %s few classes. %.0f%% of the images of %s now go to %s of %d (%s), against "
        "%.0f%% before. Unless the site really has so few classes, do not use this run.",
        "have collapsed onto" if in_use(after) < in_use(before) else "still fall on",
        *(100 * shares(after)[most].sum(), site, count(len(most), "class", "classes"), len(classes)),
        *(some(classes[label] for label in most), 100 * shares(before)[most].sum()),
    )
