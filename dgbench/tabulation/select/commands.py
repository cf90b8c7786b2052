"""The commands that make or repeat runs."""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dgbench.dataset import Domain, may_be
from dgbench.options import show
from dgbench.plumbing.names import fold
from dgbench.results.records import Evaluation, RunRecord
from dgbench.spec import RunSpec
from dgbench.tabulation.naming import row_name
from dgbench.tabulation.select.cells import budget, halved
from dgbench.tabulation.select.rules import NO_VALIDATION_SPLIT
from dgbench.tabulation.table import Cell, Seed, Trial, by

_FLAGS = ("backbone", "weights", "steps", "image_size", "batch_size")


@dataclass(frozen=True)
class Commands:
    """For the method and conditions of `spec`. Without `sources`, all but the target train."""

    spec: RunSpec
    sources: Sequence[str] | None = None
    select: str = "source"
    adaptation: str | None = None
    host: str | None = None
    """The data set that is scored, if it is another than the runs'."""

    def repeating(self, seeds: dict[int, Seed]) -> list[str]:
        """For the runs of one cell."""
        if self.host:
            return self.scoring(seeds.values())
        trials = [trial for seed in seeds.values() for trial in seed.trials]
        target, size = trials[0].target, budget(trials)
        each = (self.train(target, n, _like(seed.trials)) for n, seed in seeds.items())
        lines = [self.sweep([target], seeds, size, self.select, halved(trials))] if size > 1 else list(each)
        return lines + self.scoring(seeds.values())

    def filling(self, cells: Mapping[str, Cell], seeds: list[int]) -> tuple[str, ...]:
        """One line for all that a row lacks of the table's seeds."""
        gaps = [(target, n) for target, cell in cells.items() for n in seeds if _is_fillable(cell.seeds.get(n))]
        if self.adaptation or self.host or not gaps:
            return tuple(self.scoring(cells[target].seeds[n] for target, n in gaps if n in cells[target].seeds))
        trials = [trial for cell in cells.values() for seed in cell.seeds.values() for trial in seed.trials]
        size, like = budget(trials), _like(trials)
        if size > 1 or (not like and len(seeds) > 1 and seeds[-1] - seeds[0] + 1 == len(seeds)):
            targets = list(dict.fromkeys(target for target, _ in gaps))
            return (self.sweep(targets, seeds, size, self.select if size > 1 else "source", halved(trials)),)
        likewise = ", ".join(f"{target} with seed {n}" if len(seeds) > 1 else target for target, n in gaps[1:])
        return (self.train(*gaps[0], like) + (f"  # and likewise {likewise}" if likewise else ""),)

    def final(self, cells: Mapping[str, Cell], domains: Sequence[Domain]) -> str:
        """Trains a row on all domains. After a search, it takes the trial that selection rates best over all cells."""
        if self.host or self.spec.made:  # the runs that it was made from each held a domain out
            return ""
        trials = by((t for cell in cells.values() for s in cell.seeds.values() for t in s.trials), lambda t: t.number)

        def rating(own: list[Trial]) -> tuple[int, float]:
            """One that diverged or is missing somewhere loses."""
            merits = [trial.merit for trial in own if trial.criterion is not None and trial.status == "finished"]
            return len(merits), sum(merits)

        best = max(trials.values(), key=rating)
        names = may_be("source", domains)
        # A domain whose name starts with "all" would be taken for it.
        spelt_out = len(names) < len(domains) or any(fold(name).startswith("all") for name in names)
        return replace(self, sources=names if spelt_out else ["all"]).train("", 0, _like(best))

    def train(self, target: str, seed: int, like: str | None = None) -> str:
        words = ["dgbench", "train", self.spec.method_name, "--dataset", self._dataset, *self._conditions()]
        words += _set(self._own_options) + self._given() + (["--like", like] if like else [])
        words += ["--seed", str(seed)] if seed or like else []
        return shlex.join([*words, *(["--target", target] if target else [])])

    def sweep(
        self, targets: Sequence[str], seeds: Collection[int], trials: int, select: str, halving: bool = False
    ) -> str:
        words = ["dgbench", "sweep", self._dataset, "--methods", row_name(self.spec.method_name, self._own_options)]
        words += [*self._conditions(), "--targets", ",".join(targets), "--seeds", str(max(seeds) - min(seeds) + 1)]
        words += ["--seed", str(min(seeds))] if min(seeds) else []
        words += ["--trials", str(trials)] if trials > 1 else []
        words += ["--select", select] if select != "source" else ["--halving"] if halving else []
        return shlex.join(words)

    def scoring(self, seeds: Iterable[Seed]) -> list[str]:
        """For the scores that training does not make."""
        how = ["--dataset", self.host] if self.host else []
        how += ["--adapt", self.adaptation] if self.adaptation else []
        unscored = self.spec.made and self.spec.made.kind in ("adapt", "calibrate")
        chosen = (seed.chosen for seed in seeds if seed.chosen and (how or unscored))
        return [shlex.join(["dgbench", "eval", trial.run, "--target", trial.target, *how]) for trial in chosen]

    def making(self, targets: Sequence[str]) -> str:
        """For one run that read a site's images or was made from runs."""
        spec, made = self.spec, self.spec.made
        if not made or spec.trains:
            return self.train(",".join(targets), spec.seed, spec.labels.like)
        runs, operation = [parent.argument for parent in made.parents], made.operation
        site = [spec.labels.site_path or spec.site.name] if spec.site else []
        words = {
            "adapt": ["adapt", *runs, *site, "--method", row_name(operation.name, operation.changes)],
            "calibrate": ["calibrate", *runs, *site],
            "average": ["average", *runs, *(["--greedy"] if operation.name == "greedy" else [])],
            "ensemble": ["average", *runs, "--ensemble"],
        }[made.kind]
        if not site and made.parents[0].spec.labels.dataset_path not in (None, spec.labels.dataset_path):
            words += ["--dataset", self._dataset]
        if trials := operation.options.get("trials"):
            search = self.sweep(targets, [spec.seed], trials, "source", "halving" in operation.options)
            return f"{search} --combine {operation.name}"
        return shlex.join(["dgbench", *words, *(w for path in spec.labels.plugin_paths for w in ("--plugin", path))])

    @property
    def _own_options(self) -> dict[str, Any]:
        return replace(self.spec, made=None).variant

    def _given(self) -> list[str]:
        spec = self.spec
        words = ["--init", spec.made.parents[0].argument] if spec.made else []
        return words + (["--unlabelled", spec.labels.site_path or spec.site.name] if spec.site else [])

    @property
    def _dataset(self) -> str:
        return self.spec.labels.dataset_path or self.spec.labels.dataset

    def _conditions(self) -> list[str]:
        labels = self.spec.labels
        words = ["--protocol", labels.protocol_path or labels.protocol]
        overrides = labels.overrides | ({"weights": labels.weights_path} if labels.weights_path else {})
        for key in _FLAGS:
            if key in overrides:
                words += [f"--{key.replace('_', '-')}", show_setting(key, overrides.pop(key))]
        words += _set(overrides, "protocol.") + _set(self.spec.data_options, "data.")
        for path in labels.plugin_paths:
            words += ["--plugin", path]
        return words + (["--source", ",".join(self.sources)] if self.sources else [])


def command_of(record: RunRecord, evaluations: list[Evaluation]) -> str:
    """`train`, or for a run that only a search makes, the smallest sweep that holds it."""
    spec, domains = record.spec, [domain.name for domain in record.dataset.domains]
    unseen = [name for name in domains if name not in (*spec.seen_in(spec.dataset), *spec.validation_names)]
    if spec.role == "main":
        unseen = [name for name in unseen if name in may_be("target", record.dataset.domains)]
    scored = [name for name in unseen if any(e.domain.name == name and not e.foreign for e in evaluations)]
    targets, sources = [spec.unlabelled.name] if spec.unlabelled else scored or unseen, list(spec.source_names)
    if spec.role == "helper":  # its main run has one more source
        held = next(name for name in (*scored, *unseen) if not spec.unlabelled or name != spec.unlabelled.name)
        sources = [name for name in domains if name in (*sources, held)]
        targets = [name for name in (*targets, *unseen) if name != held][:1]
    commands = Commands(spec, None if len(sources) + 1 == len(domains) else sources)
    if spec.made or spec.site:
        return Commands(spec, sources).making(targets)
    if spec.role == "helper":
        return commands.sweep(targets, [spec.seed], max(spec.trial + 1, 2), "leave-one-out")
    if spec.trial and not spec.labels.like:
        return commands.sweep(targets, [spec.seed], spec.trial + 1, "source")
    return commands.train(",".join(targets), spec.seed, spec.labels.like)


def _like(trials: Sequence[Trial]) -> str | None:
    """A run that has the drawn values, if these are runs of one trial that has some."""
    return next((trial.run for trial in trials if trial.number), None)


def _is_fillable(seed: Seed | None) -> bool:
    """Repeating a command does not mend every problem."""
    if not seed:
        return True
    past_filling = seed.diverged or seed.problem == NO_VALIDATION_SPLIT or (seed.chosen and seed.chosen.unmeasured)
    return seed.score is None and not past_filling


def show_setting(key: str, value: object) -> str:
    """A protocol value as it is typed."""
    if key == "image_size" and isinstance(value, list | tuple):
        return "x".join(map(str, dict.fromkeys(value)))
    return show(value)


def _set(settings: Mapping[str, Any], prefix: str = "") -> list[str]:
    return [word for key, value in settings.items() for word in ("--set", f"{prefix}{key}={show(value)}")]
