"""`dgbench calibrate`: a run whose logits are divided by a fitted temperature."""

import logging
import math
from dataclasses import replace

import numpy as np

from dgbench.data.feed.batches import Pool
from dgbench.data.own.site import open_site
from dgbench.engine.derived import site as sites
from dgbench.engine.derived.networks import Calibrated
from dgbench.engine.derived.parents import Finished, made_from
from dgbench.engine.derived.storing import Made, derive
from dgbench.engine.device import Device, Runtime, explaining_out_of_memory
from dgbench.engine.inputs import Sources
from dgbench.engine.provenance import with_plugins_of
from dgbench.engine.reopen import at_dataset
from dgbench.engine.stepper import validation_logits
from dgbench.errors import UserError
from dgbench.metrics import log_probabilities, nll
from dgbench.plumbing.words import count
from dgbench.results.outcome import Change, Outcome
from dgbench.results.records import Scores, Validation
from dgbench.spec import MethodSpec, RunSpec
from dgbench.workspace import PathLike, Workspace

log = logging.getLogger(__name__)

_OPERATION = MethodSpec("calibrate", "1")
_LIMIT = 100.0
"""A temperature lies between this and its inverse."""
_FEW = 100


def calibrate(
    run: PathLike,
    images: PathLike | None = None,
    *,
    dataset: str | None = None,
    workspace: Workspace | None = None,
    runtime: Runtime | None = None,
    force: bool = False,
) -> Outcome:
    """Make a new run from `run` whose confidence matches its accuracy better, and return its `Outcome`. Example:

        calibrated = dgbench.calibrate("3f2a", "new-site")
        print(calibrated.record.temperature, calibrated.change.after.metric("ece"))

    It fits one temperature, so the predicted classes stay the same. A temperature holds for images like those that it
    was fitted on, and calibration degrades under a shift from them.

    Args:
        run: The run's id, a unique prefix of it, or its folder.
        images: Labelled images of the new site, as a folder or a sheet. The default is the sources' validation splits.
        dataset: Where the sources are now, if they have moved.
        workspace: Where the results are, and which plugins to load. The default follows the environment.
        runtime: The device, as in `Runtime("cpu")`. The default is a GPU if there is one.
        force: Fit it anew, even if the same run has been made before.
    """
    workspace, device = workspace or Workspace(), (runtime or Runtime()).open()
    if images is not None and dataset is not None:
        raise UserError("--dataset says where the sources are now, and IMAGES takes their place. Leave out one.")
    parent, classes = (found := Finished.find(run, workspace)), found.spec.classes
    if images is None:
        workspace = with_plugins_of(parent.spec, workspace, folder=parent.folder, recorded=parent.record.code)
        spec = at_dataset(made_from([parent], "calibrate", _OPERATION, workspace), dataset, workspace)
        parts = _validated(parent, at_dataset(parent.spec, dataset, workspace), workspace, device)
        logits = np.concatenate([own for own, _ in parts.values()])
        labels = np.concatenate([pool.labels for _, pool in parts.values()])
        which = f"the {count(len(labels), 'validation image' if spec.validation else 'source validation image')}"
    else:
        site = open_site(images, parent.spec, workspace.cache, workspace.said)
        # The run is too sure of the images that it trained on.
        if not len(rows := sites.untrained(site, parent.spec, workspace)):
            raise UserError(
                f"{site.path} has no labelled images{' that the run did not train on' if len(site.labelled) else ''}. "
                "Put some into a folder for each class, or leave out IMAGES to calibrate on source validation."
            )
        spec, parts = made_from([parent], "calibrate", _OPERATION, workspace, site.spec(rows), site.path), {}
        logits, labels = sites.logits_of(parent, site, rows, workspace, device), site.labels[rows]
        which = f"the {count(len(labels), 'labelled image')} of {site.index.name}"
    temperature = _fitted(logits, labels, which)

    def make() -> Made:
        model = Calibrated(sites.loaded(parent, workspace, device))
        model.temperature.fill_(temperature)
        validation = None
        if parts:
            scores = {
                name: replace(Scores.of(own / temperature, pool.labels, classes, pool.subgroups), recall={})
                for name, (own, pool) in parts.items()
            }
            loss = sum(nll(own / temperature, pool.labels) for own, pool in parts.values()) / len(parts)
            validation = Validation(parent.weights.validation.step, loss, scores)
        return Made(model, [parent], validation=validation, temperature=temperature * (parent.record.temperature or 1))

    stored = derive(spec, workspace, make, force)
    before, after = (Scores.of(each, labels, classes) for each in (logits, logits / temperature))
    change = Change(f"{which} that the temperature was fitted on", before, after)
    return Outcome(stored.record, resumed_from=stored.resumed_from, change=change)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The one with the least negative log-likelihood. That is convex in the inverse, so bisection finds it."""
    logits = logits.astype(np.float64)
    low, high, truths = -math.log(_LIMIT), math.log(_LIMIT), logits[range(len(labels)), labels]
    for _ in range(40):
        middle = (low + high) / 2
        expected = (np.exp(log_probabilities(logits / math.exp(middle))) * logits).sum(1)
        low, high = (middle, high) if (expected - truths).mean() > 0 else (low, middle)
    return math.exp(middle)


def _fitted(logits: np.ndarray, labels: np.ndarray, which: str) -> float:
    if (logits.argmax(1) == labels).all():
        raise UserError(
            f"The run makes no mistake on {which}, so the best fit would be certainty about everything. "
            "Calibrate on more labelled images of the new site, with `dgbench calibrate RUN IMAGES`."
        )
    temperature = fit_temperature(logits, labels)
    if temperature > 0.99 * _LIMIT:
        log.warning("The run does little better than guessing on %s, so every class now looks about as likely.", which)
    if len(labels) < _FEW:
        log.warning("A temperature from fewer than %d images is rough. Label more if you can.", _FEW)
    return temperature


def _validated(
    run: Finished, located: RunSpec, workspace: Workspace, device: Device
) -> dict[str, tuple[np.ndarray, Pool]]:
    """The logits and the images of each source's validation split. `located` is the spec with its data's place now."""
    if run.spec.may_validate_on_trained:
        raise UserError(
            f"The runs that {run.record.id} was made from have other validation splits, so some may have trained on "
            "its validation images. Calibrate it on labelled images, with `dgbench calibrate RUN IMAGES`."
        )
    with explaining_out_of_memory():
        method = sites.loaded(run, workspace, device)
        inputs = Sources(located, workspace, with_site=False).load(method, device.torch_device)
        found = validation_logits(method, inputs, run.spec)
        return {name: (logits.numpy(), pool) for name, pool, logits, _ in found}
