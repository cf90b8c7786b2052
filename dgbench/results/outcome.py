"""What `train` and `eval` report."""

from dataclasses import dataclass
from typing import Any

from dgbench.metrics import METRICS
from dgbench.results.records import Evaluation, Interval, RunRecord, Scores


@dataclass(frozen=True)
class Change:
    """The scores of a run's parent and its own, on the labelled `images` that this says in words."""

    images: str
    before: Scores
    after: Scores


@dataclass(frozen=True)
class Outcome:
    """A run and one of its evaluations, as `dgbench.run` and `dgbench.evaluate` return them. Example:

        (outcome,) = dgbench.run(dgbench.Request("bn", "demo", target="ink"))
        print(outcome.run, outcome.val_accuracy, outcome.target_accuracy)
        print(outcome.evaluation.scores.recall)

    Attributes:
        record: What is stored of the run: its `spec`, its `status`, and its `selected` and `last` weights.
        evaluation: The scores on one domain. None if the run diverged or has no target.
        target: The target that was asked for, where there is no evaluation to name it.
        resumed_from: The step at which training began: 0 if afresh, and the last if the run was already finished.
            None unless the outcome comes from training.
        change: From `adapt` and `calibrate`, the scores `before` and `after`, if there were labels to score with.
    """

    record: RunRecord
    evaluation: Evaluation | None = None
    target: str | None = None
    resumed_from: int | None = None
    change: Change | None = None

    @property
    def run(self) -> str:
        """The run's id, which `evaluate`, `load`, `predict` and `export` take."""
        return self.record.id

    @property
    def val_accuracy(self) -> float | None:
        """The selected weights' mean over the sources' validation splits, in percent. None if they have none."""
        return validation.mean() if (validation := self.record.own_validation()) else None

    @property
    def target_accuracy(self) -> float | None:
        """In percent. None if there is no evaluation."""
        return self.evaluation.scores.accuracy if self.evaluation else None

    @property
    def reads_target(self) -> bool:
        """Whether training or the evaluation adapted to a target's images, so that this is not generalisation."""
        return bool(self.record.spec.reads_target or (self.evaluation and self.evaluation.adapted_by()))

    def as_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        record, evaluation = self.record, self.evaluation
        scores, interval = (evaluation.scores, evaluation.interval) if evaluation else (None, None)
        fields: dict[str, Any] = record.facts() | {
            "target": evaluation.domain.name if evaluation else self.target,
            "split": evaluation and evaluation.split,
            "branch": evaluation and evaluation.branch,
            "adaptation": evaluation and evaluation.adapted_by(),
            "reads_target": self.reads_target,
            **score_fields(scores, interval),
        }
        if evaluation:
            fields["dataset"] = evaluation.dataset if evaluation.foreign else fields["dataset"]
            fields["diagnostics"] = fields["diagnostics"] | evaluation.observations
        if self.change:
            pairs = {"before": self.change.before, "after": self.change.after}
            for when, own in pairs.items():
                fields[when] = {"images": own.images} | {m.key: own.metric(name) for name, m in METRICS.items()}
        if self.resumed_from is None:
            return fields
        return fields | {"train_images_per_second": record.images_per_second, "resumed_from": self.resumed_from}


def score_fields(scores: Scores | None, interval: Interval | None) -> dict[str, Any]:
    """The fields of `--json` that hold a domain's scores."""
    return {
        **{f"target_{metric.key}": scores and scores.metric(name) for name, metric in METRICS.items()},
        "target_images": scores and scores.images,
        "target_ci_low": interval and interval.low,
        "target_ci_high": interval and interval.high,
        "target_groups": interval.units if interval and interval.grouped else None,
    }
