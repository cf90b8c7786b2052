"""The metrics. To build one in, add a line to `METRICS`: scoring, selection, flags, tables and the report follow it.

`--help` and `table` read this file, so NumPy is imported only where a metric is computed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from numpy import ndarray

CONFIDENCE_BINS = 15


@dataclass(frozen=True)
class Metric:
    name: str
    """As `--metric` and a protocol's `select` spell it."""
    title: str
    """As a caption spells it."""
    compute: Callable[["ndarray", "ndarray"], float]
    """From logits (images × classes) and labels; NaN if it has no value.

    The label of a class that only the target has lies beyond the logits' columns.
    """
    lower_is_better: bool = False
    percent: bool = True
    needs: str = ""
    """What the images must have for it to have a value, as in "at least two classes"."""
    of_subgroups: Callable[[dict[str, float]], float] | None = None
    """From each subgroup's accuracy. It takes the place of `compute` where the images have subgroups."""

    @property
    def key(self) -> str:
        """As records and JSON spell it."""
        return self.name.replace("-", "_")

    @property
    def is_built_in(self) -> bool:
        return self.name in METRICS

    @property
    def label(self) -> str:
        return f"{self.title} (%)" if self.percent else self.title

    @property
    def decimals(self) -> int:
        """How many a table prints."""
        return 1 if self.percent else 3

    def merit(self, value: float) -> float:
        """The value with the sign that makes more better."""
        return -value if self.lower_is_better else value


class MetricPlugin:
    """A metric of your own, for `--metric`. Example:

        @register("errors", title="error rate")
        class Errors(MetricPlugin):
            lower_is_better, percent = True, True

            def compute(self, logits, labels):
                return 100 * (logits.argmax(1) != labels).mean()

    Tables compute it from the stored logits, so it applies to earlier runs, and no value outlives an edit.
    """

    lower_is_better = False
    percent = False
    """Whether it runs from 0 to 100."""
    needs = ""
    """What the images must have for it to have a value, as in "at least two classes"."""

    def compute(self, logits: "ndarray", labels: "ndarray") -> float:
        """From one domain's logits (images × classes) and labels; NaN if it has no value.

        The label of a class that only the target has lies beyond the logits' columns.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method compute(self, logits, labels)")


def tally(logits: "ndarray", labels: "ndarray") -> tuple["ndarray", "ndarray", "ndarray", "ndarray"]:
    """The classes that have images, and for each its number of images, of predictions, and of right predictions."""
    import numpy as np

    predictions, truths = logits.argmax(1), np.bincount(labels)
    guesses, hits = (np.bincount(some, minlength=len(truths)) for some in (predictions, labels[labels == predictions]))
    present = np.flatnonzero(truths)
    return present, truths[present], guesses[present], hits[present]


def log_probabilities(logits: "ndarray") -> "ndarray":
    """The log of the softmax, in float64. It keeps very confident answers apart, which would all round to 1."""
    import numpy as np

    with np.errstate(invalid="ignore"):  # a run that diverges is validated once more
        shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    others = np.exp(shifted)
    others[np.arange(len(logits)), logits.argmax(1)] = 0
    shifted -= np.log1p(others.sum(1, keepdims=True))
    return shifted


def answers(logits: "ndarray", labels: "ndarray") -> tuple["ndarray", "ndarray"]:
    """For each image, the probability of the predicted class, and whether that class is right."""
    import numpy as np

    return np.exp(log_probabilities(logits).max(1)), logits.argmax(1) == labels


def reliability(confidence: "ndarray", right: "ndarray") -> tuple["ndarray", "ndarray", "ndarray"]:
    """For each bin of confidence that has images: their number, their mean confidence, and the share that is right."""
    import numpy as np

    bins = np.digitize(confidence, np.linspace(0, 1, CONFIDENCE_BINS + 1)[1:-1], right=True)
    counts, confidences, hits = (np.bincount(bins, weights) for weights in (None, confidence, right))
    used = counts > 0
    return counts[used], confidences[used] / counts[used], hits[used] / counts[used]


def _accuracy(logits: "ndarray", labels: "ndarray") -> float:
    return 100 * (logits.argmax(1) == labels).sum() / len(labels)


def _balanced_accuracy(logits: "ndarray", labels: "ndarray") -> float:
    _, truths, _, hits = tally(logits, labels)
    return (100 * hits / truths).mean()


def _macro_f1(logits: "ndarray", labels: "ndarray") -> float:
    _, truths, guesses, hits = tally(logits, labels)
    return (200 * hits / (truths + guesses)).mean()


def _worst_class(logits: "ndarray", labels: "ndarray") -> float:
    _, truths, _, hits = tally(logits, labels)
    return (100 * hits / truths).min()


def subgroup_accuracies(logits: "ndarray", labels: "ndarray", subgroups: "ndarray") -> dict[str, float]:
    """By name. An image whose subgroup is the empty text is in none."""
    masks = {name: subgroups == name for name in sorted(set(subgroups.tolist()) - {""})}
    return {name: float(_accuracy(logits[mask], labels[mask])) for name, mask in masks.items()}


def _top_5(logits: "ndarray", labels: "ndarray") -> float:
    """Of tied classes the first wins, as it does for accuracy."""
    import numpy as np

    classes = np.arange(logits.shape[1])
    if len(classes) <= 5:
        return math.nan
    known = labels < len(classes)
    logits, truths = logits[known], labels[known, None]
    own = np.take_along_axis(logits, truths, 1)
    ahead = (logits > own) | ((logits == own) & (classes < truths))
    return 100 * (ahead.sum(1) < 5).sum() / len(labels)


def _auroc(logits: "ndarray", labels: "ndarray") -> float:
    """Each class against the rest, averaged over the model's classes that have images. A tie counts a half."""
    import numpy as np

    scores, present, areas = log_probabilities(logits), np.unique(labels), []
    for label in present[present < logits.shape[1]] if len(present) > 1 else ():
        positives, negatives = scores[labels == label, label], np.sort(scores[labels != label, label])
        below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
        areas.append(below.mean() / 2 / len(negatives))
    return 100 * sum(areas) / len(areas) if areas else math.nan


def ece(logits: "ndarray", labels: "ndarray") -> float:
    """The expected calibration error in percent: the mean gap between confidence and accuracy, over the bins."""
    counts, confidence, accuracy = reliability(*answers(logits, labels))
    return float(100 * (counts * abs(confidence - accuracy)).sum() / len(labels))


def nll(logits: "ndarray", labels: "ndarray") -> float:
    """The mean negative log-likelihood in nats. NaN if the model lacks some image's class."""
    if labels.max() >= logits.shape[1]:
        return math.nan
    return float(-log_probabilities(logits)[range(len(labels)), labels].mean())


METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "accuracy", _accuracy),
        Metric("balanced-accuracy", "balanced accuracy", _balanced_accuracy),
        Metric("macro-f1", "macro-F1", _macro_f1),
        Metric("worst-class", "worst-class accuracy", _worst_class),
        Metric(
            "worst-group",
            "worst-group accuracy",
            lambda logits, labels: math.nan,
            needs="a data set with subgroups, such as fmow-official",
            of_subgroups=lambda accuracies: min(accuracies.values()),
        ),
        Metric("top-5", "top-5 accuracy", _top_5, needs="more than five classes"),
        Metric("auroc", "AUROC", _auroc, needs="images of at least two classes"),
        Metric("ece", "ECE", ece, lower_is_better=True),
        Metric("nll", "NLL", nll, lower_is_better=True, percent=False, needs="every image's class among the model's"),
    )
}

MetricName = Literal[*METRICS]  # type: ignore[valid-type]
