"""The figures that need only the runs' records: gains, classes and sensitivity. Each comes with its caption."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from dgbench.errors import UserError, unknown
from dgbench.figures import classes, gains, sensitivity, style
from dgbench.figures.sensitivity import Response
from dgbench.options import flatten, show, show_all
from dgbench.tabulation import naming
from dgbench.tabulation.significance import LEVEL
from dgbench.tabulation.table import Cell, Row, Trial, average, by
from dgbench.tools.plot.choice import Choice

log = logging.getLogger(__name__)

_MOST_CLASSES = 20


def of_gains(choice: Choice) -> tuple[Figure, str]:
    table = choice.table
    places = [table.targets.index(target) for target in choice.targets]
    columns = [choice.title(target) for target in choice.targets]
    rivals = {name: row.differences for name, row in choice.rows.items() if any(d.n for d in row.differences)}
    if not (rivals and choice.baseline):
        raise UserError("Gains need a baseline and another method with the same seeds and target. Train one more.")
    if with_average := 1 < len(places) == len(table.targets):
        places, columns = [*places, -1], [*columns, "Average"]
    rows = [(name, [found[place] for place in places]) for name, found in rivals.items()]
    figure = gains.draw(columns, rows, choice.metric, choice.width, stressed=with_average, baseline=choice.baseline)
    tested = any(difference.interval for _, found in rows for difference in found)
    marks = choice.seeds(f"Lines are paired {LEVEL:.0%} intervals") + (
        " An interval that is cut off ends in an arrow." * gains.cuts_off(rows, choice.metric)
        + " Filled markers are significant after Holm's correction over these methods and all targets." * tested
    )
    return figure, f"Each method's target {choice.metric.title} minus that of {choice.baseline}. {marks}"


def of_classes(choice: Choice) -> tuple[Figure, str]:
    choice.require_ours("recall for each class")

    def recalls(cell: Cell) -> dict[int, dict[str, float]]:
        return {shown.seed: shown.scores.recall for shown in choice.evidence.shown(cell) if shown.scores}

    recall = {name: own for name, row in choice.complete_rows().items() if (own := choice.averaged(row, recalls))}
    names = list(dict.fromkeys(name for own in recall.values() for name in own))
    if not names:
        raise UserError("No class has a stored recall on each of these targets. Pick one with --target.")
    which = "each class"
    if len(names) > _MOST_CLASSES:
        which = f"the {_MOST_CLASSES} hardest of {len(names):,} classes"
        names.sort(key=lambda name: fmean(own[name].mean or 0 for own in recall.values() if name in own))
    label = f"Target recall (%), {choice.scope}" + ("" if len(names) <= _MOST_CLASSES else f", of {which}")
    figure = classes.draw(names[:_MOST_CLASSES], recall, choice.pens(list(recall)), label, choice.width)
    return figure, f"Target recall of {which} ({choice.scope}). {choice.seeds('Bars are one standard error')}"


def of_sensitivity(choice: Choice, option: str | None, named: bool) -> tuple[Figure, str]:
    """Of the methods that do not vary the option, only the baseline is drawn, unless they were `named`."""
    rows = choice.complete_rows()
    settings = {name: [_settings(choice, row, trial) for trial in _trials(choice, row)] for name, row in rows.items()}
    families = by(rows, lambda name: (rows[name].method, rows[name].version))
    varied = {family: _varied([each for name in own for each in settings[name]]) for family, own in families.items()}
    if not (known := sorted({key for keys in varied.values() for key in keys})):
        raise UserError(
            "These runs vary no option. Make some with `dgbench sweep --grid OPTION=A,B,C`, or with --trials. "
            "For a grid over protocol.KEY, add --across KEY."
        )
    if option is None and len(known) > 1:
        raise UserError(f"These runs vary {', '.join(known)}. Name one with --x.")
    if (option := option or known[0]) not in known:
        raise unknown("varied option", option, known, more="For a grid over protocol.KEY, add --across KEY.")
    responses: dict[str, Response] = {}
    levels: dict[str, Cell] = {}
    plain = choice.baseline
    for name, row in rows.items():
        score = average([row.cells[target] for target in choice.targets])
        if option not in varied[row.method, row.version]:
            if named or name == choice.baseline:
                levels[name] = score
        elif any(option in trial.settings for trial in _trials(choice, row)):
            responses[name] = Response(list(_searched(choice, row, option)), searched=True)
        elif option in settings[name][0]:
            others = {key: value for key, value in row.options.items() if key != option}
            line = naming.label(replace(row, options=others), choice.table)
            line += ", fixed" if line in responses and responses[line].searched else ""
            plain = line if name == choice.baseline else plain
            earlier = responses[line].points if line in responses else []
            responses[line] = Response([*earlier, (settings[name][0][option], score)])
        else:
            log.warning("%s is left out, since its records do not hold the default of %s.", name, option)
    if not any(response.points for response in responses.values()):
        raise UserError(f"No trial with one value of {option} has a score on each target. Pick one with --target.")
    labels = option, f"Target {choice.metric.label}\n{choice.scope}"
    pens = style.pens([*levels, *responses], plain)
    marks = choice.seeds("Bands and bars are one standard error")
    if any(response.searched for response in responses.values()):
        marks = "A marker without a line is one trial of a search, in which other options vary too."
    caption = (
        f"Target {choice.metric.title} ({choice.scope}) against {option}. {marks} "
        "The figure shows the target, so it must not be used to choose a value."
    )
    return sensitivity.draw(responses, levels, pens, labels, choice.width), caption


def _trials(choice: Choice, row: Row) -> list[Trial]:
    return [trial for target in choice.targets for seed in row.cells[target].seeds.values() for trial in seed.trials]


def _settings(choice: Choice, row: Row, trial: Trial) -> dict[str, Any]:
    """With the defaults, which a record of 0.1.0 or an import does not have."""
    if not (run := choice.runs.get(trial.run)):
        return {**row.options, **trial.settings}
    spec = run.record.spec
    protocol = {f"protocol.{key}": value for key, value in flatten(spec.conditions).items()}
    return {**protocol, **spec.resolved, **row.options, **trial.settings}


def _varied(settings: list[dict[str, Any]]) -> set[str]:
    keys = {key for each in settings for key in each}
    return {key for key in keys if len({show(each[key]) for each in settings if key in each}) > 1}


def _searched(choice: Choice, row: Row, option: str) -> Iterator[tuple[Any, Cell]]:
    """Each trial that has a score on every target."""
    scored = [trial for trial in _trials(choice, row) if trial.score is not None]
    for trials in by(scored, lambda trial: (trial.seed, trial.number, show_all(trial.settings))).values():
        settings = _settings(choice, row, trials[0])
        if len(trials) == len(choice.targets) and option in settings:
            yield settings[option], Cell.of({trials[0].seed: fmean(trial.score or 0 for trial in trials)})
