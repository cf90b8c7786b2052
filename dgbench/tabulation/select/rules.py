"""Judging our own runs, and choosing among the trials of one seed. Only the oracle reads the target to do so."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import get_args

from dgbench.errors import unknown
from dgbench.metrics import METRICS, Metric
from dgbench.plumbing.choices import Select
from dgbench.results.records import Evaluation, Scores
from dgbench.results.summaries import Run
from dgbench.spec import RunSpec
from dgbench.tabulation.select import grouping, scoring
from dgbench.tabulation.select.cells import halved
from dgbench.tabulation.select.grouping import Entry
from dgbench.tabulation.select.marks import near_chance
from dgbench.tabulation.table import Seed, Trial

NO_VALIDATION_SPLIT = "the target has no validation split for the oracle to read"


@dataclass(frozen=True)
class Selector:
    """One rule and one metric."""

    select: str = "source"
    metric: Metric = METRICS["accuracy"]
    helpers: Mapping[Hashable, Run] = field(default_factory=dict)
    """The runs that leave-one-out needs."""
    adaptation: str | None = None
    """The test-time adaptation whose scores are shown. It has no say in the choice."""
    folders: Mapping[str, str] = field(default_factory=dict)
    """Where each run's logits are."""

    @classmethod
    def among(cls, runs: Sequence[Run], select: str, metric: Metric) -> "Selector":
        if select not in get_args(Select):
            raise unknown("selection rule", select, get_args(Select))
        helpers = (run for run in runs if select == "leave-one-out" and run.spec.role == "helper")
        by_trial: dict[Hashable, Run] = {(_trial_key(run.spec), run.spec.sources): run for run in helpers}
        return cls(select, metric, by_trial, folders={run.id: run.folder for run in runs})

    @property
    def plugin_metric(self) -> Metric | None:
        return None if self.metric.is_built_in else self.metric

    def trials(self, entries: Sequence[Entry]) -> list[Trial]:
        """Of one row. A run that has no rival needs no helpers."""
        searched = {entry.target for entry in entries if entry.spec.trial or entry.spec.searched}
        return [self.trial(entry, entry.target in searched) for entry in entries]

    def choose(self, trials: list[Trial], budget: int) -> Seed:
        """The best of trials 0 to `budget` − 1. All must be in: the best of fewer is another experiment."""
        alive = [trial for trial in trials if trial.status not in ("stopped", "diverged")]
        if len({trial.number for trial in trials}) < budget:
            return Seed(trials, problem="some of its trials are missing")
        if any(trial.status == "unfinished" for trial in trials) or (halved(trials) and not alive):
            return Seed(trials, problem="a run is unfinished")
        if halved(trials) and self.select != "source":
            return Seed(trials, problem="halving stopped trials by source validation, which is another rule")
        if problem := next((trial.problem for trial in trials if trial.problem), ""):
            return Seed(trials, problem=problem)
        if not alive:
            return Seed(trials)
        searching = len(trials) > 1
        if searching and any(trial.criterion is None for trial in alive):
            lacking = "its leave-one-out helper runs" if self.select == "leave-one-out" else "its scores on the target"
            return Seed(trials, problem=f"a trial lacks {lacking}")
        chosen = max(alive, key=lambda trial: trial.merit)  # the earlier trial wins a tie
        if chosen.unmeasured:
            return Seed(trials, chosen, chosen.unmeasured)
        return Seed(trials, chosen, "the chosen trial has not been scored" if searching and not chosen.scored else "")

    def trial(self, entry: Entry, searching: bool = False) -> Trial:
        run, spec = entry.run, entry.spec
        trial = Trial(run.id, entry.target, spec.seed, spec.trial, spec.searched, run.shown_status())
        if run.stopped:
            trial.step, trial.lost_among = run.stopped.step, run.stopped.trials
        trial.stages, trial.adapted_itself = run.environment.stages(), entry.adapts_itself()
        if spec.made and spec.made.kind in ("average", "ensemble"):
            trial.spent = spec.made.operation.options.get("trials", 1)
        model = run.selected if self.select == "source" else run.last
        if model is None:
            return trial
        validation, selecting = model.validation, spec.selecting_metric
        evaluation = entry.evaluation(model, self.adaptation)
        scores = evaluation.scores if evaluation else None
        if self.select == "source":
            trial.criterion = validation.mean(selecting)
        elif self.select == "oracle":
            plain = entry.evaluation(model)
            trial.criterion = _value(plain.val_scores if plain else None, selecting)
            trial.problem = NO_VALIDATION_SPLIT if plain and plain.val_scores is None else ""
            scores = evaluation.rest_scores if evaluation else None
        elif searching:
            self._ask_helpers(trial, spec, evaluation.target_split if evaluation else None)
        trial.step, trial.scored = validation.step, scores is not None
        if evaluation and scores:
            folder, oracle = self.folders.get(run.id, ""), self.select == "oracle"
            trial.score, trial.unmeasured = scoring.value(self.metric, scores, folder, evaluation.key, oracle)
        trial.evaluation = evaluation.key if evaluation else None
        trial.merit = METRICS[selecting].merit(trial.criterion or 0.0)
        # Balanced accuracy exposes a model that always answers with the commonest class.
        trial.near_chance = near_chance(min(validation.mean(), validation.mean("balanced-accuracy")), len(spec.classes))
        return trial

    def _ask_helpers(self, trial: Trial, spec: RunSpec, target_split: str | None) -> None:
        """Each source is scored by the helper that trained without it. Its score on the target is never read."""
        key = _trial_key(spec)

        def alike(run: Run) -> list[Evaluation]:
            """Those by the main run's rule for which images are scored, and then those that do not say."""
            return [e for rule in (target_split, None) for e in run.evaluations if e.target_split == rule]

        helpers = [
            Entry(run, alike(run) if target_split else run.evaluations, source.name, source.fingerprint)
            for source in spec.sources
            if (run := self.helpers.get((key, tuple(other for other in spec.sources if other is not source))))
        ]
        trial.helpers = tuple(helper.run.id for helper in helpers)
        found = filter(None, (helper.evaluation(helper.run.last) for helper in helpers))
        values = [value for each in found if (value := each.scores.metric(spec.selecting_metric)) is not None]
        if any(helper.run.status == "diverged" for helper in helpers):
            trial.status = "diverged"
        elif len(values) == len(spec.sources):
            trial.criterion = sum(values) / len(values)


def _trial_key(spec: RunSpec) -> Hashable:
    """What a run and its helpers share."""
    trial = spec.seed, spec.trial, grouping.frozen(spec.searched)
    return grouping.conditions(spec), grouping.method(spec), trial, spec.unlabelled


def _value(scores: Scores | None, metric: str) -> float | None:
    return scores.metric(metric) if scores else None
