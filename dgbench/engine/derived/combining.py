"""One run from several: the mean of their weights, as in DiWA (Ramé et al., NeurIPS 2022), or of their predictions."""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch

from dgbench.engine.derived.networks import Ensemble
from dgbench.engine.derived.parents import Finished, made_from, parents_of
from dgbench.engine.derived.site import loaded
from dgbench.engine.derived.start import fits
from dgbench.engine.derived.storing import Made, derive
from dgbench.engine.device import Device, Runtime, cuda_settings
from dgbench.engine.inputs import Sources
from dgbench.engine.provenance import with_plugins_of
from dgbench.engine.stepper import validate
from dgbench.engine.train import Trained
from dgbench.errors import UserError
from dgbench.method import Method
from dgbench.metrics import METRICS
from dgbench.nn.averaging import pass_through
from dgbench.nn.statistics import batch_average, norm_layers
from dgbench.nn.surgery import held_in_eval
from dgbench.plumbing import progress
from dgbench.plumbing.tensors import Tensors, restore, snapshot
from dgbench.results.records import Validation
from dgbench.spec import MethodSpec, RunSpec
from dgbench.workspace import Workspace
from dgbench.wrapper import innermost

log = logging.getLogger(__name__)

Combination = Literal["average", "greedy", "ensemble"]

_VERSION = "1"
_IMAGES_FOR_STATISTICS = 1000
_NOTES = {
    "average": "Averages the weights of several runs, so it costs as much as all of them to train.",
    "greedy": "Averages the weights of several runs, adding the best first and skipping any that hurts validation.",
    "ensemble": "Averages the logits of several runs, so it costs as much as all of them to train and to use.",
}
_UNDONE = "Averaging replaced any statistics from a new site with the sources'. Adapt after averaging."
_SHARED: dict[str, Callable[[RunSpec], Any]] = {
    "data set": lambda spec: (spec.dataset, spec.data_version),
    "data options": lambda spec: spec.data_options,
    "classes": lambda spec: spec.classes,
    "backbone": lambda spec: spec.protocol.backbone,
    "pretrained weights": lambda spec: spec.weights,
    "image size": lambda spec: (spec.conditions.image_size, spec.conditions.cache_size, spec.conditions.resize),
    "precision of scoring": lambda spec: spec.conditions.scoring,
}


def combined_spec(
    runs: Sequence[Finished], how: Combination, workspace: Workspace, trials: int = 0, *, halved: bool = False
) -> RunSpec:
    """`trials` is the size of the search, if the runs are all of its trials that did not diverge or lose in halving."""
    runs = in_order(runs)
    _require_alike(runs, how)
    operation = MethodSpec(
        how, _VERSION, ({"trials": trials} if trials else {}) | ({"halving": True} if halved else {})
    )
    spec = made_from(runs, "ensemble" if how == "ensemble" else "average", operation, workspace)
    sources = {source.name: source for run in runs for source in run.spec.sources}
    order = {domain.name: place for place, domain in enumerate(runs[0].record.dataset.domains)}
    ordered = tuple(sorted(sources.values(), key=lambda source: order.get(source.name, len(order))))
    unlabelled = spec.unlabelled if all(run.spec.unlabelled == spec.unlabelled for run in runs) else None
    spec = replace(spec, sources=ordered, unlabelled=unlabelled, trial=0, searched={})
    if how == "greedy" and spec.may_validate_on_trained:
        raise UserError(
            "These runs have different validation splits, so some may have trained on the images that --greedy would "
            "choose by. Leave out --greedy, or name runs with the same seed and sources."
        )
    return replace(spec, labels=replace(spec.labels, like=None))


def in_order(runs: Sequence[Finished]) -> list[Finished]:
    """So that the order in which they were named makes no other run."""
    return sorted(runs, key=lambda run: (run.spec.name, run.spec.seed, run.spec.trial, run.spec.recipe, run.record.id))


def _require_alike(runs: Sequence[Finished], how: Combination) -> None:
    first, fingerprints = runs[0], dict[str, str]()
    for run in runs:
        pair = f"Runs {first.record.id} and {run.record.id}"
        for what, value in _SHARED.items():
            if value(run.spec) != value(first.spec):
                raise UserError(f"{pair} differ in their {what}, so they cannot be combined. Name runs that share it.")
        for source in run.spec.sources:
            if fingerprints.setdefault(source.name, source.fingerprint) != source.fingerprint:
                raise UserError(f"The runs trained on different images of {source.name}. Name runs on the same data.")
        if how == "ensemble":
            continue
        if len(run.spec.members) > 1:
            raise UserError(f"Run {run.record.id} is an ensemble, so it has no one set of weights. Pass --ensemble.")
        if run.record.temperature:
            raise UserError(
                f"Run {run.record.id} is calibrated, and a temperature holds only for the weights that it was fitted "
                "to. Average the runs from before their calibration, and then calibrate the average."
            )
        if _start(run.spec) != _start(first.spec):
            raise UserError(
                f"{pair} did not start from the same weights, since each seed draws its own, so the mean of their "
                "weights would be meaningless. Pass --ensemble, or train them with one seed or with the same --init."
            )


def _start(spec: RunSpec) -> Hashable:
    """The seed draws whatever was neither pretrained nor taken from another run."""
    if not spec.made:
        return spec.seed
    parent = spec.made.parents[0]
    return _start(parent.spec) if spec.classes == parent.spec.classes else (parent.weights_sha256, spec.seed)


def combine(
    spec: RunSpec, workspace: Workspace, runtime: Runtime, *, force: bool = False, parents: Sequence[str] = ()
) -> Trained:
    """Make the run that `combined_spec` describes. `parents` are their folders, unless they are in the results."""
    return derive(spec, workspace, partial(_make, spec, parents, workspace, runtime.open()), force)


def _make(spec: RunSpec, folders: Sequence[str], workspace: Workspace, device: Device) -> Made:
    assert spec.made
    runs, how = parents_of(spec, folders, workspace), spec.made.operation.name
    sources = Sources(spec, with_plugins_of(spec, workspace, ["datasets"], runs[0].folder, runs[0].record.code))
    method, notes = loaded(runs[0], workspace, device), (_NOTES[how], *spec.validation_notes)
    if how == "ensemble":
        members = [method, *(loaded(run, workspace, device) for run in runs[1:])]
        _require_same_input(runs, members)
        method = Ensemble(members, spec.source_names).eval()
        validation = validate(method, sources.load(method, device.torch_device), spec)[0]
    else:
        validation = _Soup(method, runs, spec, sources, workspace, device).cook(greedy=how == "greedy")
        if any(run.made and run.made.kind == "adapt" for run in spec.lineage) and norm_layers(method):
            log.warning("Run %s: %s", spec.id, _UNDONE)
            notes += (_UNDONE,)
    validation = replace(validation, step=runs[0].weights.validation.step)
    return Made(method, runs, notes, validation, sources.facts)


def _require_same_input(runs: Sequence[Finished], methods: Sequence[Method]) -> None:
    """A fixed backbone's features are computed once, for all the members."""
    inputs = [innermost(m).backbone.fixed and (run.spec.started_from,) for run, m in zip(runs, methods, strict=True)]
    for run, own in zip(runs, inputs, strict=True):
        if own != inputs[0]:
            raise UserError(
                f"Runs {runs[0].record.id} and {run.record.id} do not share their fixed features, so they cannot be "
                "combined. Name runs that all train their backbone, or that all keep the same one fixed."
            )


class _Soup:
    """The running mean of some runs' weights, which ends in `method`. It holds one more run at a time."""

    def __init__(
        self,
        method: Method,
        runs: Sequence[Finished],
        spec: RunSpec,
        sources: Sources,
        workspace: Workspace,
        device: Device,
    ) -> None:
        self._method, self._runs, self._spec, self._workspace, self._device = method, runs, spec, workspace, device
        self._inputs = sources.load(method, device.torch_device)

    def cook(self, greedy: bool) -> Validation:
        metric = METRICS[self._spec.selecting_metric]
        runs = list(self._runs)
        if greedy:
            runs.sort(key=lambda run: -metric.merit(run.weights.validation.mean(metric.name)))
        mean: Tensors = {}
        kept: list[str] = []
        best = None
        with progress.task("Averaging", len(runs)) as update:
            for done, run in enumerate(runs, 1):
                own = self._weights(run)
                tried = {key: _towards(mean.get(key, value), value, len(kept) + 1) for key, value in own.items()}
                merit = metric.merit(self._settled(tried).mean(metric.name)) if greedy else 0
                if best is None or merit >= best:
                    mean, best, kept = tried, merit, [*kept, run.record.id]
                update(done)
            validation = self._settled(mean)
        if greedy:
            log.info("Kept %d of %d runs: %s.", len(kept), len(runs), ", ".join(kept))
        return replace(validation, diagnostics=validation.diagnostics | {"averaged": kept})

    def _weights(self, run: Finished) -> Tensors:
        first, own = self._runs[0], loaded(run, self._workspace, self._device)
        pair = f"Runs {first.record.id} ({first.spec.name}) and {run.record.id} ({run.spec.name})"
        kinds = [type(innermost(method)) for method in (self._method, own)]
        if not fits(self._method, own) or kinds[0].predict is not kinds[1].predict:
            raise UserError(f"{pair} differ in their layers, so their weights cannot be averaged. Pass --ensemble.")
        if run.spec.source_names != first.spec.source_names and kinds[0].predict_branch is not Method.predict_branch:
            raise UserError(f"{pair} have branches for different sources, which cannot be averaged. Pass --ensemble.")
        _require_same_input([first, run], [self._method, own])
        return snapshot(own.state_dict())

    @cuda_settings()
    def _settled(self, weights: Tensors) -> Validation:
        """Put the weights into the method, estimate its live layers' statistics anew, and validate it."""
        method, spec = self._method, self._spec
        restore(method, weights)
        self._device.seed(spec.seed)
        steps = range(-(-_IMAGES_FOR_STATISTICS // (spec.conditions.batch_size * len(spec.sources))))
        batches = (self._inputs.feed.batch(step) for step in steps[: spec.conditions.steps])
        for layer in set(norm_layers(method)) - held_in_eval(method):
            layer.training = True  # not `train`, which would also wake dropout, and undo a moving average
        batch_average(method, partial(pass_through, method), batches)
        return validate(method.eval(), self._inputs, spec)[0]


def _towards(mean: torch.Tensor, value: torch.Tensor, count: int) -> torch.Tensor:
    """The mean of `count` values from that of the others. Counters and the like keep the first run's."""
    return mean + (value - mean) / count if value.is_floating_point() and mean.shape == value.shape else mean
