"""The stored format: the small JSON records of a run and of its evaluations. Accuracies are in percent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

from dgbench.dataset import Domain
from dgbench.metrics import METRICS, subgroup_accuracies, tally
from dgbench.plugins.titles import Title
from dgbench.results.undeclared import UNDECLARED, UNDECLARED_ALIASES, UNDECLARED_FROM_MEMORY
from dgbench.shares import Shares
from dgbench.spec import DomainSpec, RunSpec

if TYPE_CHECKING:
    from numpy import ndarray

FORMAT = 1
"""Raise this, with a migration, when a record of the old form would be misread. A field with a default is no change."""
ITSELF = "the method itself"
FROM_MEMORY = "Follows its paper partly or wholly from memory, so it may not be the published method."


@dataclass(frozen=True)
class Scores:
    images: int
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    recall: dict[str, float] = field(default_factory=dict)
    """For each class that has images."""
    further: dict[str, float] | None = None
    """The metrics that have no field above, by name."""
    undefined: tuple[str, ...] = ()
    """The metrics that have no value for these images."""
    subgroups: dict[str, float] | None = None
    """Each subgroup's accuracy, if the data set has any."""

    @classmethod
    def of(
        cls, logits: "ndarray", labels: "ndarray", classes: Sequence[str], subgroups: "ndarray | None" = None
    ) -> "Scores":
        """Every metric that has a value for these images."""
        computed = {name: float(metric.compute(logits, labels)) for name, metric in METRICS.items()}
        each = {} if subgroups is None else subgroup_accuracies(logits, labels, subgroups)
        computed |= {name: m.of_subgroups(each) for name, m in METRICS.items() if m.of_subgroups and each}
        fields = {key: computed.pop(name) for name, key in _FIELDS.items()}
        present, truths, _, hits = tally(logits, labels)
        recall = {classes[label]: float(value) for label, value in zip(present, 100 * hits / truths, strict=True)}
        further = {name: value for name, value in computed.items() if math.isfinite(value)}
        undefined = tuple(name for name in computed if name not in further)
        return cls(
            len(labels), **fields, recall=recall, further=further or None, undefined=undefined, subgroups=each or None
        )

    def is_whole(self) -> bool:
        """Whether no metric is younger than the scores."""
        return all(name in self.undefined or self.metric(name) is not None for name in METRICS)

    def metric(self, name: str) -> float | None:
        """None if the scores are older than the metric, or it has no value for their images."""
        return getattr(self, _FIELDS[name]) if name in _FIELDS else (self.further or {}).get(name)


_FIELDS = {name: metric.key for name, metric in METRICS.items() if metric.key in Scores.__annotations__}


@dataclass(frozen=True)
class Interval:
    """The 95% bootstrap interval of an accuracy. It has no ends if there was too little to draw from."""

    low: float | None
    high: float | None
    units: int
    """How many images there were to draw from, or groups if it is `grouped`."""
    grouped: bool


@dataclass(frozen=True)
class Validation:
    step: int
    loss: float
    sources: Annotated[dict[str, Scores], Meta(min_length=1)]
    """By source, or by validation domain if the run has any."""
    diagnostics: dict[str, Any] = field(default_factory=dict)

    def mean(self, metric: str = "accuracy") -> float:
        """Every source counts alike, whatever its size. NaN if one lacks the metric."""
        values = [scores.metric(metric) for scores in self.sources.values()]
        return sum([math.nan if value is None else value for value in values]) / len(values)

    def scalars(self) -> dict[str, float]:
        """The diagnostics that are one finite number, which include all that the method logged."""
        return {name: v for name, v in self.diagnostics.items() if type(v) in (int, float) and math.isfinite(v)}


@dataclass(frozen=True)
class History:
    losses: list[float] = field(default_factory=list)
    """The training loss of every step."""
    validations: list[Validation] = field(default_factory=list)

    def curves(self) -> dict[str, dict[int, float]]:
        """Each of the validations' scalars, by step."""
        curves: dict[str, dict[int, float]] = {}
        for validation in self.validations:
            for name, value in validation.scalars().items():
                curves.setdefault(name, {})[validation.step] = value
        return curves


@dataclass(frozen=True)
class StoredFile:
    name: Annotated[str, Meta(pattern=r"^(evaluations/)?[^/\\:]+$")]
    """Within the run's folder. A record may be a stranger's, and replacing its run deletes the files that it names."""
    sha256: str


@dataclass(frozen=True)
class Model:
    """One set of trained weights."""

    weights_sha256: str
    """Of the tensors."""
    file: StoredFile
    validation: Validation
    base: StoredFile | None = None
    """The file that has its other tensors, if `file` holds only those that differ."""


@dataclass(frozen=True)
class DatasetFacts:
    """What a table needs to know of a data set, so that it needs neither the data nor the plugin."""

    domains: tuple[Domain, ...]
    train_images: tuple[int, ...]
    """For each source."""
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    title: str = ""
    official_metric: str = ""


@dataclass(frozen=True)
class Environment:
    device: str
    hardware: str
    precision: str
    threads: int
    versions: dict[str, str]
    compiled: bool = False
    compile_failure: str | None = None
    """Why a run that was to be compiled went on uncompiled."""
    earlier: tuple[str, ...] = field(default=(), compare=False)
    """Each other `arithmetic` that the run trained in before it was resumed, in order."""

    def arithmetic(self) -> str:
        return f"{self.device} in {self.precision}"

    def stages(self) -> tuple[str, ...]:
        return (*self.earlier, self.arithmetic())


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """One state of a plugin file and of the user's code that it imports. Its paths are relative."""

    format: int = FORMAT
    entry: str
    name: str | None = None
    """The entry's name as a module, if it was imported as one."""
    modules: dict[str, str]
    """The file of each module that it imports."""
    files: dict[str, str]
    """The SHA-256 of each."""
    versions: dict[str, str]
    """Of the plugins that it registers, by `methods/NAME` or `datasets/NAME`."""


@dataclass(frozen=True)
class Source:
    manifest: Manifest
    root: str
    """The folder that the manifest's paths started from."""
    commit: str | None = None
    """The git commit that was checked out there. The files may have had changes on top of it."""


@dataclass(frozen=True)
class Stop:
    """Where a trial lost a search by halving."""

    step: int
    trials: int
    """The size of that search."""


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    format: int = FORMAT
    id: str
    spec: RunSpec
    status: Literal["unfinished", "finished", "diverged"]
    dataset: DatasetFacts
    environment: Environment
    steps: int
    notes: tuple[str, ...] = ()
    """The method's departures from the protocol."""
    reported_shares: tuple[Shares, ...] = ()
    aliases: dict[str, str] | None = None
    """From each other name of the method or of a wrapper to its own. None in a record of 0.1.0."""
    titles: dict[str, Title] = field(default_factory=dict)
    """Of the method and its wrappers, by name, unless they are built in."""
    diverged_at: int | None = None
    selected: Model | None = None
    last: Model | None = None
    history: StoredFile | None = None
    seconds: float = 0.0
    """Spent on training steps, data loading included."""
    images_per_second: float | None = None
    written: str = ""
    """When, in ISO 8601."""
    code: tuple[Source, ...] = ()
    """The user's own code that trained it."""
    inherits_validation: bool = False
    """Its models' `validation` is of its parent's weights, since it was made without the sources."""
    temperature: float | None = None
    """What calibration divides its logits by."""
    stopped: Stop | None = None
    """Its `status` stays unfinished, since it resumes like any such run."""

    def shown_status(self) -> str:
        return "stopped" if self.stopped else self.status

    def own_validation(self) -> Validation | None:
        """That of the selected weights, unless they were never validated."""
        return self.selected.validation if self.selected and not self.inherits_validation else None

    def facts(self) -> dict[str, Any]:
        """What the commands say of every run in JSON. Scripts depend on these names."""
        selected, select, validation = self.selected, self.spec.conditions.select, self.own_validation()
        return self.spec.facts() | {
            "run": self.id,
            "status": self.shown_status(),
            "steps": self.steps,
            "selected_step": selected and selected.validation.step,
            "weights_sha256": selected and selected.weights_sha256,
            "val_accuracy": validation and validation.mean(),
            "select": select,
            "val_selecting": validation.mean(select) if validation and select != "last" else None,
            "diagnostics": validation.diagnostics if validation else {},
            "parents": [parent.run for parent in self.spec.made.parents] if self.spec.made else [],
            "temperature": self.temperature,
        }

    def is_of_first_release(self) -> bool:
        return self.aliases is None

    def footnotes(self) -> tuple[str, ...]:
        """`notes`, with what a record of 0.1.0 does not say of its method."""
        recalled = (self.spec.method.name, self.spec.method.version) in UNDECLARED_FROM_MEMORY
        return (*self.notes, FROM_MEMORY) if recalled and FROM_MEMORY not in self.notes else self.notes

    def other_names(self) -> dict[str, str]:
        return UNDECLARED_ALIASES if self.is_of_first_release() else self.aliases or {}

    def all_names(self) -> dict[str, str]:
        return {part: part for part in self.spec.name.split("+")} | self.other_names()

    def drawn(self) -> list[Shares]:
        """The diagnostics and observations to draw, if it has them."""
        return list({shares.name: shares for shares in (*UNDECLARED, *self.reported_shares)}.values())


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    format: int = FORMAT
    key: str
    run: str
    weights_sha256: str
    dataset: str
    foreign: bool = False
    """The domain is from another data set than the run's, so only that data set's tables show it."""
    dataset_path: str | None = None
    """Where that other data was, if it is the user's own."""
    domain: DomainSpec
    split: Literal["test", "val"]
    branch: str | None = None
    adaptation: str | None = None
    """As `--adapt` asked."""
    adapted_itself: bool | None = None
    """The method's answer for one image depended on the others. None if that was not examined."""
    target_split: str | None = None
    """The registered data set's, where it decided which images were scored."""
    scores: Scores
    interval: Interval | None = None
    val_scores: Scores | None = None
    """On a target's validation split, which only oracle selection may read."""
    rest_scores: Scores | None = None
    """On the scored images that are not in that split."""
    observations: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    predictions: StoredFile

    def adapted_by(self) -> str | None:
        """What read the scored images besides predicting each, if anything did."""
        return self.adaptation or (ITSELF if self.adapted_itself else None)
