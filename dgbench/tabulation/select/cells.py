"""The one way from trials to cells and rows. Our runs, imported runs and studies all take it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from dgbench.tabulation.table import Cell, Seed, Trial, by

Choose = Callable[[list[Trial], int], Seed]
"""Chooses among the trials of one seed, given the cell's budget."""
Repeat = Callable[[dict[int, Seed]], list[str]]
"""Gives the commands that repeat a cell's seeds."""


def budget(trials: Iterable[Trial]) -> int:
    """Runs of just one trial, as `--like` makes them, are no search."""
    numbers = {number for trial in trials for number in (trial.number, max(trial.number, trial.lost_among - 1))}
    return max(numbers) + 1 if len(numbers) > 1 else 1


def halved(trials: Iterable[Trial]) -> bool:
    return any(trial.status == "stopped" for trial in trials)


def cell(trials: Iterable[Trial], choose: Choose, repeat: Repeat | None = None) -> Cell:
    """`trials` are those of one row on one target."""
    trials = sorted(trials, key=lambda trial: (trial.seed, trial.number, trial.run))
    size = budget(trials)
    seeds = {number: choose(own, size) for number, own in by(trials, lambda trial: trial.seed).items()}
    return Cell.of(
        {number: seed.score for number, seed in seeds.items() if seed.score is not None},
        diverged=frozenset(number for number, seed in seeds.items() if seed.diverged),
        incomplete=frozenset(number for number, seed in seeds.items() if seed.problem),
        seeds=seeds,
        commands=partial(repeat, seeds) if repeat and seeds else list,
        halved=any(halved(seed.trials) for seed in seeds.values() if seed.score is not None),
    )


def of_row(trials: Iterable[Trial], targets: Sequence[str], choose: Choose, repeat: Repeat) -> dict[str, Cell]:
    by_target = by(trials, lambda trial: trial.target)
    return {target: cell(by_target.get(target, []), choose, repeat) for target in targets}
