"""Printing what `train` and `eval` found, or what `train` would do."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec

from dgbench.errors import DgbenchError
from dgbench.metrics import METRICS
from dgbench.options import show_all
from dgbench.plumbing.screen import say
from dgbench.plumbing.words import count, some
from dgbench.results.outcome import Outcome
from dgbench.results.records import Interval

if TYPE_CHECKING:
    from dgbench.sweep import Survey


def print_outcomes(outcomes: list[Outcome], as_json: bool) -> None:
    record = outcomes[0].record
    if as_json:
        for outcome in outcomes:
            _print_json(outcome.as_dict())
    if not record.selected:
        raise DgbenchError(
            f"Run {record.id} diverged: its loss stopped being finite at step {record.diverged_at}. Tables count it as "
            "diverged. A lower rate may help: --set protocol.optimizer.lr=VALUE."
        )
    if as_json:
        return
    spec, validation = record.spec, record.selected.validation
    parents = f", from {some((parent.run for parent in spec.made.parents), 4)}" if spec.made else ""
    say(f"run {record.id}: {spec.name} on {', '.join(spec.source_names)}, seed {spec.seed}{parents}")
    # Accuracy always stands first, so that it can be compared between protocols.
    select = spec.conditions.select
    shown = dict.fromkeys(["accuracy", "accuracy" if select == "last" else select])
    chosen = "the last" if select == "last" else f"selected by {METRICS[select].title}"
    figures = _figures({name: validation.mean(name) for name in shown})
    judged = f"validation on {', '.join(spec.validation_names)}" if spec.validation else "source validation"
    if spec.trains:
        say(f"{judged}: {figures} (step {validation.step} of {record.steps}, {chosen})")
    elif record.own_validation():
        say(f"{judged}: {figures}")
    if record.temperature:
        say(f"temperature: {record.temperature:.3f}")
    if change := outcomes[0].change:
        say(f"on {change.images}:")
        for metric in (METRICS[name] for name in (*shown, "ece", "nll")):
            before, after = (
                _figures({metric.name: each.metric(metric.name)}) for each in (change.before, change.after)
            )
            say(f"  {metric.title}: {before} before, {after} after")
    for evaluation in filter(None, (outcome.evaluation for outcome in outcomes)):
        name, scores = evaluation.domain.name, evaluation.scores
        split = ", validation split" if evaluation.split == "val" else ""
        branch = f", by the {evaluation.branch} branch" if evaluation.branch else ""
        adapted = f", adapted by {evaluation.adapted_by()}" if evaluation.adapted_by() else ""
        figures = _figures({metric: scores.metric(metric) for metric in shown})
        say(f"{name}{split}{branch}{adapted}: {figures} of {scores.images:,} images{_interval(evaluation.interval)}")
    if spec.sites:
        sites = " and ".join(dict.fromkeys(site.name for site in spec.sites))
        say(f"The run has read images of {sites}, so a score from the same site is not a generalisation result.")
    elif any(outcome.reads_target for outcome in outcomes):
        say("Adaptation read the target's images without their labels, so this is not a generalisation result.")


def print_plan(survey: "Survey", as_json: bool) -> None:
    (planned,) = survey.plans
    spec, protocol = planned.spec, planned.spec.conditions
    if as_json:
        facts = {"targets": planned.targets, "trial": spec.trial, "searched": spec.searched}
        return _print_json(spec.facts() | facts | survey.as_dict())
    say(f"run {spec.id}: {spec.name} on {', '.join(spec.source_names)}, seed {spec.seed}")
    if spec.validation:
        say(f"validation: {', '.join(spec.validation_names)}")
    say(f"targets: {', '.join(planned.targets) or 'none'}")
    say(
        f"protocol {spec.labels.protocol}: {protocol.backbone} (weights: {protocol.weights}), {protocol.pixels}, "
        f"{protocol.steps:,} steps of {protocol.batch_size} images per source"
    )
    say(f"augmentation: {protocol.augment}")
    if settings := spec.resolved | spec.searched:
        say(f"settings{f' of trial {spec.trial}' if spec.trial else ''}: {show_all(settings)}")
    say(survey)


def _print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value), indent=0).decode())


def _interval(interval: Interval | None) -> str:
    if interval is None:
        return ""
    units = count(interval.units, "group" if interval.grouped else "image")
    if interval.low is None:
        return f" (no interval from only {units})"
    over = f", over {units}" if interval.grouped else ""
    return f" (95% interval of the accuracy: {interval.low:.1f} to {interval.high:.1f}{over})"


def _figures(values: Mapping[str, float | None]) -> str:
    """Such as '71.20%', or '71.20% accuracy and 64.03% balanced accuracy'."""
    accuracy, *others = (
        "no" if value is None else f"{value:.2f}%" if METRICS[name].percent else f"{value:.3f}"
        for name, value in values.items()
    )
    named = zip(list(values)[1:], others, strict=True)
    return accuracy + "".join(f" accuracy and {figure} {METRICS[name].title}" for name, figure in named)
