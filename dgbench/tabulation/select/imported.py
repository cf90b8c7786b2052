"""The tables of imported runs, by DomainBed's rules (Gulrajani and Lopez-Paz 2021), down to how they break ties."""

import json
import operator
import shlex
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from dgbench.options import show, show_all
from dgbench.plugins.titles import Title
from dgbench.plumbing.words import count
from dgbench.results.domainbed import datasets
from dgbench.results.domainbed.datasets import Facts
from dgbench.results.domainbed.records import UNSEARCHED, Checkpoint, ImportedRun, Runs
from dgbench.tabulation import titles
from dgbench.tabulation.select import cells, headings, marks
from dgbench.tabulation.select.grouping import frozen
from dgbench.tabulation.table import Heading, Row, Seed, Table, Trial, by

PROTOCOL = "imported"
_SHARED = {"batch_size", "lr", "resnet_dropout", "vit_dropout", "weight_decay", *UNSEARCHED}
_DESCRIPTIONS = {
    "source": "The checkpoint and the trial are selected by source validation accuracy, as in DomainBed.",
    "leave-one-out": (
        "Leave-one-out selection, as in DomainBed, scores each source with a run that trained without it, and takes "
        "the checkpoint and trial with the best mean accuracy."
    ),
    "oracle": (
        "Oracle selection looked at the target. As in DomainBed, it takes the trial with the best accuracy on the "
        "target's validation split, and scores its last checkpoint on the rest of the target."
    ),
}
_Helpers = dict[tuple[int, int, frozenset[int]], ImportedRun]
"""By seed, trial and the domains that they hold out."""


def tables(runs: Runs, select: str) -> list[Table]:
    groups = by((runs[run_id] for run_id in sorted(runs)), _table_key).values()
    return [_table(own, select) for own in groups if any(len(run.test_envs) == 1 for run in own)]


def _table_key(run: ImportedRun) -> Hashable:
    return datasets.key(run.dataset), run.environments, frozen(_conditions(run))


def _conditions(run: ImportedRun) -> dict[str, Any]:
    changed = {key: run.hparams[key] for key, usual in UNSEARCHED.items() if run.hparams.get(key, usual) != usual}
    fixed = {key: value for key, value in run.given.items() if key in _SHARED and key not in UNSEARCHED}
    return run.arguments | {f"hparams.{key}": value for key, value in (changed | fixed).items()}


def _options(run: ImportedRun) -> dict[str, Any]:
    return {key: value for key, value in run.given.items() if key not in _SHARED}


def _table(runs: list[ImportedRun], select: str) -> Table:
    facts, conditions = datasets.facts(runs[0].dataset, runs[0].environments), _conditions(runs[0])
    stated = show_all(conditions) or "its default arguments"
    adaptation = headings.adaptation(conditions.get("task") == "domain_adaptation")
    title, domains = titles.of_dataset(facts.name, facts.domains)
    heading = Heading(
        dataset=facts.name,
        domains=domains,
        protocol=PROTOCOL,
        conditions="; ".join(filter(None, [f"DomainBed's {runs[0].dataset}, with {stated}", adaptation])),
        selection=_DESCRIPTIONS[select],
        recipe=frozen(conditions),
        adaptation=adaptation,
        imported=True,
        title=title,
        changes={key: show(value) for key, value in conditions.items()},
    )
    by_row = by(runs, lambda run: (run.algorithm, frozen(_options(run))))
    rows = marks.marked([_row(own, facts, select) for own in by_row.values()], heading)
    notes = []
    if unfinished := sum(run.status == "unfinished" for run in runs):
        notes.append(f"The table leaves out {count(unfinished, 'unfinished run')}.")
    if any(cell.mean is None for row in rows for cell in row.cells.values()):
        notes.append("To fill an empty cell, complete the sweep in DomainBed and repeat dgbench import domainbed.")
    return Table(heading, rows, "accuracy", select, tuple(notes))


def _row(runs: list[ImportedRun], facts: Facts, select: str) -> Row:
    helpers = {(run.trial_seed, run.hparams_seed, frozenset(run.test_envs)): run for run in reversed(runs)}
    trials = [_trial(run, helpers, facts, select) for run in runs if len(run.test_envs) == 1]
    found = cells.of_row(trials, [domain.name for domain in facts.domains], _choose, partial(_commands, runs))
    name = runs[0].algorithm.lower()
    return Row(name, "", _options(runs[0]), found, titles={name: Title(runs[0].algorithm)})


def _choose(trials: list[Trial], budget: int) -> Seed:
    """Unlike ours, it chooses among whichever trials of the budget there are."""
    if judged := [trial for trial in trials if trial.criterion is not None]:
        return Seed(trials, max(reversed(judged), key=lambda trial: trial.criterion or 0.0))  # the later wins a tie
    statuses = {trial.status for trial in trials} - {"diverged"}
    if not statuses:
        return Seed(trials)
    unfinished = statuses == {"unfinished"}
    return Seed(trials, problem="its runs are unfinished" if unfinished else "no trial has all its leave-one-out runs")


def _trial(run: ImportedRun, helpers: _Helpers, facts: Facts, select: str) -> Trial:
    (target,) = run.test_envs
    sources = [number for number in range(run.environments) if number != target]
    keys = {source: (run.trial_seed, run.hparams_seed, frozenset((source, target))) for source in sources}
    own = {source: helpers[key] for source, key in keys.items() if key in helpers and select == "leave-one-out"}
    settings = {key: value for key, value in run.hparams.items() if key not in UNSEARCHED}
    trial = Trial(run.id, facts.domains[target].name, run.trial_seed, run.hparams_seed, settings, run.status)
    trial.helpers = tuple(helper.id for helper in own.values())
    if run.status != "finished":
        return trial

    def validation(checkpoint: Checkpoint) -> float:
        return _mean([checkpoint.out_split[source] for source in sources])

    if select == "source":
        criteria = [(validation(checkpoint), checkpoint) for checkpoint in run.checkpoints]
    elif select == "oracle":
        criteria = [(run.checkpoints[-1].out_split[target], run.checkpoints[-1])]
    else:
        if any(helper.status == "diverged" for helper in own.values()):
            return replace(trial, status="diverged")
        curves = [{c.step: c.in_split[source] for c in helper.checkpoints} for source, helper in own.items()]
        shared = [c for c in run.checkpoints if len(own) == len(sources) and all(c.step in curve for curve in curves)]
        if not shared:
            return replace(trial, status="lacks helpers")
        criteria = [(_mean([curve[checkpoint.step] for curve in curves]), checkpoint) for checkpoint in shared]
    criterion, checkpoint = max(criteria, key=lambda pair: pair[0])  # the earlier checkpoint wins a tie
    poor = facts.classes is not None and marks.near_chance(100 * validation(checkpoint), facts.classes)
    score = 100 * checkpoint.in_split[target]
    return replace(trial, step=checkpoint.step, criterion=100 * criterion, score=score, near_chance=poor)


def _mean(values: Sequence[float]) -> float:
    """Added in order, as NumPy adds so few. `sum` rounds otherwise since Python 3.12, and could break a tie."""
    return reduce(operator.add, values) / len(values)


def _commands(runs: list[ImportedRun], seeds: dict[int, Seed]) -> list[str]:
    """DomainBed's own, for the chosen runs."""
    lines, by_id = [], {run.id: run for run in runs}
    for run in (by_id[seed.chosen.run] for seed in seeds.values() if seed.chosen):
        names = ("dataset", "algorithm", "test_envs", "trial_seed", "hparams_seed", "seed")
        arguments = {name: getattr(run, name) for name in names} | run.arguments
        words = ["python", "-m", "domainbed.scripts.train", "--data_dir", "DATA"]
        for name, value in (arguments | ({"hparams": json.dumps(run.given)} if run.given else {})).items():
            values = value if isinstance(value, list | tuple) else [] if value is True else [value]
            words += [f"--{name}", *map(str, values)] if value is not False else []
        lines.append(f"{shlex.join(words)}  # imported from {run.folder}")
    return lines
