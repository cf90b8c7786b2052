"""A cell's value: from the small record, or else from the stored logits."""

import math
from pathlib import Path

from dgbench.errors import DgbenchError
from dgbench.metrics import Metric
from dgbench.results.records import Scores
from dgbench.results.store import RunFolder

NO_LOGITS = "its record lacks this metric, and the file of logits to compute it from is missing or damaged"
NO_SPLIT = "its record lacks this metric, and its logits do not say which images the oracle read"
UNDEFINED = "the metric has no value"


def value(metric: Metric, scores: Scores, folder: str, key: str, oracle: bool) -> tuple[float | None, str]:
    """The value, or why there is none. `scores` are of the evaluation `key`, and under the oracle of its rest."""
    if metric.is_built_in and (recorded := scores.metric(metric.name)) is not None:
        return recorded, ""
    undefined = UNDEFINED + (f", since it needs {metric.needs}" if metric.needs else " for the target's images")
    if metric.is_built_in and metric.name in scores.undefined:
        return None, undefined

    from dgbench.results.predictions import Predictions  # most tables start without NumPy

    run = RunFolder(Path(folder))
    if not ((evaluation := run.evaluation(key)) and (stored := Predictions.of(run, evaluation))):
        return None, NO_LOGITS
    logits, labels = stored.logits, stored.labels
    if oracle:
        if stored.in_val is None:
            return None, NO_SPLIT
        logits, labels = logits[~stored.in_val], labels[~stored.in_val]
    try:
        computed = float(metric.compute(logits, labels))
    except Exception as error:
        raise DgbenchError(
            f"The metric {metric.name} failed on run {evaluation.run}: {type(error).__name__}: {error}. "
            "It must turn logits and labels into one number, which `dgbench check FILE` tries."
        ) from error
    return (computed, "") if math.isfinite(computed) else (None, undefined)
