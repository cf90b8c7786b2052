"""Footnotes for the rows that a reader should doubt."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dgbench.plumbing.words import count, inflected, some, span
from dgbench.tabulation.select.cells import halved
from dgbench.tabulation.table import Cell, Heading, Row, Seed, Trial, by

MISSING = "This row lacks"


@dataclass(frozen=True)
class Peers:
    """What a row is held against: all the cells of its table."""

    seeds: Collection[int]
    budgets: Collection[int]
    arithmetic: str | None
    """The device and precision of most runs."""
    unlike_ranges: Collection[str]
    """The protocol's keys that were not searched alike."""
    partly_halved: bool = False
    """Halving stopped trials behind some of the cells, and others are from full searches."""

    @classmethod
    def of(cls, cells: Collection[Cell]) -> "Peers":
        trials = _trials(cells)
        uses = Counter(trial.stages[0] for trial in trials if trial.ended and len(trial.stages) == 1)
        unlike = {key for key in _unlike_ranges(trials) if key.startswith("protocol.")}
        seeds = {number for cell in cells for number in cell.seeds}
        usual = max(sorted(uses), key=uses.__getitem__, default=None)
        searches = {cell.halved for cell in cells if max(budgets([cell]), default=0) > 1}
        return cls(seeds, budgets(cells), usual, unlike, len(searches) > 1)


def near_chance(accuracy: float, classes: int) -> bool:
    """Within ten points of guessing and, for when there are many classes, less than twice as good."""
    chance = 100 / classes
    return accuracy < min(chance + 10, 2 * chance)


def marked(rows: Sequence[Row], heading: Heading) -> list[Row]:
    """The rows of one table, in order, with their marks."""
    peers = Peers.of([cell for row in rows for cell in row.cells.values()])
    ordered = sorted(rows, key=lambda row: row.key)
    return [replace(row, marks=tuple(of(row.cells, peers, heading))) for row in ordered]


def budgets(cells: Iterable[Cell]) -> set[int]:
    """How many trials their scores were chosen from."""
    scored = (seed for cell in cells for seed in cell.seeds.values() if seed.score is not None)
    return {sum(trial.spent for trial in seed.trials if trial.ended) for seed in scored}


def of(cells: Mapping[str, Cell], peers: Peers, heading: Heading) -> Iterator[str]:
    """For one row's cells, by target. The heading has the targets' titles."""
    trials, everyone = _trials(cells.values()), peers.budgets
    if any(trial.adapted_itself for trial in trials):
        yield "This method adapts to the test images as it predicts them, so these are not generalisation results."
    if len(everyone) > 1 and (own := budgets(cells.values())):
        yield (
            f"The search budgets are unequal: this row had {span(own, 'trial')} for each seed, and the table's rows "
            f"had {span(everyone, 'trial')}."
        )
    if any(trial.number for trial in trials) and (keys := {*peers.unlike_ranges, *_unlike_ranges(trials)}):
        yield f"The search ranges are unequal: not all runs in the table drew {some(keys)} from the same range."

    def places(test: Callable[[Seed], object]) -> str:
        return _places({t: [n for n, s in cell.seeds.items() if test(s)] for t, cell in cells.items()}, heading)

    if where := places(
        lambda seed: seed.chosen and len(seed.trials) == 1 and seed.chosen.number and seed.chosen.stages
    ):
        yield f"The settings come from one trial of a search, which may have had the target as a source ({where})."
    if peers.partly_halved and (where := places(lambda seed: seed.score is not None and halved(seed.trials))):
        yield f"Halving stopped trials early in this row ({where}), while other scores are from full searches."
    lacking = {t: set(peers.seeds) - c.values.keys() - c.diverged - c.incomplete for t, c in cells.items() if c.n}
    if where := _places(lacking, heading):
        yield f"{MISSING} {where}."
    all_seeds = [seed for cell in cells.values() for seed in cell.seeds.values()]
    for problem in dict.fromkeys(seed.problem for seed in all_seeds if seed.problem):
        yield f"A seed is left out because {problem} ({places(lambda seed: seed.problem == problem)})."  # noqa: B023
    if where := places(lambda seed: seed.score is not None and not all(trial.ended for trial in seed.trials)):
        yield f"Trials with unfinished or missing runs were passed over ({where})."
    ended = [trial for trial in trials if trial.ended and trial.stages]
    for stages, own_trials in sorted(by(ended, lambda trial: trial.stages).items()):
        if stages != (peers.arithmetic,):
            others = "" if stages[1:] else f", while other runs trained on {peers.arithmetic}"
            where = places(lambda seed: any(t.ended and t.stages == stages for t in seed.trials))  # noqa: B023
            which = f" ({where})" if len(own_trials) < len(ended) else ""
            trained = " and then resumed on ".join(stages)
            yield f"The precisions or devices differ: this row trained on {trained}{which}{others}."
    if diverged := {trial.run for trial in trials if trial.status == "diverged"}:
        yield f"{count(len(diverged), 'run')} of {len({trial.run for trial in trials})} diverged."
    if where := places(lambda seed: seed.chosen and seed.chosen.near_chance):
        yield f"Validation accuracy is near chance ({where})."


def _trials(cells: Iterable[Cell]) -> list[Trial]:
    return [trial for cell in cells for seed in cell.seeds.values() for trial in seed.trials]


def _unlike_ranges(trials: Iterable[Trial]) -> set[str]:
    """Our draws follow from the trial's number, the key and its range, so unlike values show unlike ranges.

    Imported runs, which have no stages, draw anew for each seed.
    """
    first: dict[int, Mapping[str, object]] = {}
    keys: set[str] = set()
    for trial in trials:
        if trial.stages and (own := trial.settings) != (other := first.setdefault(trial.number, own)):
            keys.update(key for key in {*own, *other} if own.get(key) != other.get(key))
    return keys


def _places(seeds: Mapping[str, Collection[int]], heading: Heading) -> str:
    """Such as 'seeds 1, 2 on Photo, Sketch'."""
    targets = by((target for target in seeds if seeds[target]), lambda target: tuple(sorted(seeds[target])))
    return "; ".join(
        f"{inflected(len(numbers), 'seed')} {', '.join(map(str, numbers))} on {', '.join(map(heading.title_of, names))}"
        for numbers, names in targets.items()
    )
