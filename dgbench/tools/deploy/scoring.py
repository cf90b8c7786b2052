"""`dgbench.evaluate`. The engine scores a run. A model in memory is scored here, and nothing is stored for it."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, get_args, overload

import numpy as np
from torch import nn

from dgbench import options, protocols
from dgbench.data.catalogue import open_dataset
from dgbench.data.feed.cache import cached_images
from dgbench.data.index import DomainIndex, flaws, index_domains
from dgbench.data.index.splits import split_rows
from dgbench.dataset import find_domain, find_domains
from dgbench.engine import evaluate as stored
from dgbench.engine.device import Device, Runtime
from dgbench.engine.evaluate import EvalSplit, Scorer
from dgbench.engine.plan import check_sections
from dgbench.engine.provenance import with_plugins_of
from dgbench.engine.reopen import data_for
from dgbench.errors import DgbenchError, UserError, offered, unknown
from dgbench.method import Method
from dgbench.plumbing import progress
from dgbench.plumbing.names import fold
from dgbench.plumbing.notices import say_once
from dgbench.protocols.schema import Protocol
from dgbench.results.bootstrap import accuracy_interval
from dgbench.results.outcome import Outcome, score_fields
from dgbench.results.records import ITSELF, Interval, Scores
from dgbench.results.store import Store
from dgbench.spec import scoped
from dgbench.tools.deploy.classifier import Classifier
from dgbench.tools.deploy.in_memory import Hook, Probe, classifiers_in, device_of
from dgbench.workspace import PathLike, Workspace

Domains = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class ModelOutcome:
    """The scores of a model in memory on one domain, as `dgbench.evaluate` returns them. They belong to no run.

        (outcome,) = dgbench.evaluate(dgbench.load("3f9a"), "sketch")
        print(outcome.target_accuracy, outcome.scores.metric("ece"))

    Attributes:
        dataset, target, split: Which images were scored.
        branch: The source whose branch predicted alone, if one did.
        scores: Every metric, and each class's `recall`.
        interval: The accuracy's 95% bootstrap interval, from `low` to `high`.
        adapted_itself: Whether the model's answer for one image depended on the others.
        reads_target: Whether that is so, or a run within the model had read a target's images.
        notes: What a table would say of these images and scores.
        classes: The model's, and after them those that only the target has.
        ids, labels, logits: For each image, its name, its position in `classes`, and the model's answer.
    """

    dataset: str
    target: str
    split: EvalSplit
    branch: str | None
    scores: Scores
    interval: Interval
    adapted_itself: bool
    reads_target: bool
    notes: tuple[str, ...]
    classes: tuple[str, ...] = field(repr=False)
    ids: list[str] = field(repr=False)
    labels: np.ndarray = field(repr=False)
    logits: np.ndarray = field(repr=False)

    @property
    def target_accuracy(self) -> float:
        """In percent."""
        return self.scores.accuracy

    def as_dict(self) -> dict[str, Any]:
        """The fields of `eval --json`, without those that describe a run."""
        return {
            "dataset": self.dataset,
            "target": self.target,
            "split": self.split,
            "branch": self.branch,
            "adaptation": ITSELF if self.adapted_itself else None,
            "reads_target": self.reads_target,
            **score_fields(self.scores, self.interval),
        }


@dataclass(frozen=True)
class _Target:
    index: DomainIndex
    rows: np.ndarray
    hooks: dict[Classifier, Hook] = field(default_factory=dict)


@dataclass(frozen=True)
class _Setting:
    """What a model is scored on."""

    dataset: str
    classes: tuple[str, ...]
    protocol: Protocol
    seed: int
    targets: list[_Target]
    branch: str | None = None


@overload
def evaluate(
    run: PathLike,
    target: Domains = None,
    *,
    split: EvalSplit = "test",
    dataset: str | None = None,
    branch: str | None = None,
    adapt: str | None = None,
    workspace: Workspace | None = None,
    runtime: Runtime | None = None,
) -> list[Outcome]: ...


@overload
def evaluate(
    run: nn.Module,
    target: Domains = None,
    *,
    split: EvalSplit = "test",
    dataset: str | None = None,
    branch: str | None = None,
    classes: Sequence[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
    protocol: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    workspace: Workspace | None = None,
    runtime: Runtime | None = None,
) -> list[ModelOutcome]: ...


def evaluate(
    run: PathLike | nn.Module,
    target: Domains = None,
    *,
    split: EvalSplit = "test",
    dataset: str | None = None,
    branch: str | None = None,
    adapt: str | None = None,
    classes: Sequence[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
    protocol: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    workspace: Workspace | None = None,
    runtime: Runtime | None = None,
) -> list[Outcome] | list[ModelOutcome]:
    """Score a finished run or a model in memory, and return an outcome for each target. Example:

        (outcome,) = dgbench.evaluate("3f9a", "sketch")
        (outcome,) = dgbench.evaluate(network, "sketch", dataset="pacs", classes=names, image_size=224)

    A run gives `Outcome`s, whose scores are stored and reused. A model gives `ModelOutcome`s: a copy of it is scored in
    eval mode, and nothing is stored. A `Classifier`, or a module that holds one, takes its data, classes and protocol
    from its run. Any other module needs `target`, `dataset`, `classes`, and `image_size` or `protocol`.

    Args:
        run: A run's id, a unique prefix of it, or its folder; or a module from RGB images in [0, 1] to logits.
        target: The default is every domain that the run has not seen. It may be a source if `split` is "val".
        split: "test" or "val".
        dataset: Where the data is now, or other data.
        branch: Predict with this source's branch alone.
        adapt: For a run: first adapt a copy of the weights to each target's unlabelled images, as in "tent" or
            "t3a[keep=20]". Such scores are stored apart.
        classes: For a model: the names of its logits, in their order.
        image_size: For a model: one side, or the height and width, in place of the protocol's.
        protocol: For a module without a run: how images are resized and split. The default is the data set's.
        seed: For a module without a run: it draws the split, under a protocol with `holdout`. The default is 0.
        settings: For a module without a run: the keys of `--set` that start with `protocol.` or `data.`.
        workspace: Where the data and the results are. The default follows the environment.
        runtime: Chooses the device. Without it, a model is scored on the device where it is.
    """
    if split not in get_args(EvalSplit):
        raise unknown("split", str(split), get_args(EvalSplit))
    if not isinstance(run, nn.Module):
        _refuse(
            "A stored run is scored as it was trained",
            {"classes": classes, "image_size": image_size, "protocol": protocol, "seed": seed, "settings": settings},
        )
        return stored.evaluate(
            run, target, split=split, dataset=dataset, branch=branch, adapt=adapt, workspace=workspace, runtime=runtime
        )
    _refuse("Only a stored run can be adapted", {"adapt": adapt})
    if isinstance(run, Method):
        raise UserError(
            "A Method reads normalised images. Pass the Classifier that `dgbench.load` gives, which has it."
        )
    workspace, device = workspace or Workspace(), runtime.torch_device() if runtime else device_of(run)
    names = None if classes is None else _class_names(classes)
    sized = {} if image_size is None else {"image_size": image_size}
    if within := classifiers_in(run):
        _refuse("A Classifier keeps its run's split", {"protocol": protocol, "seed": seed, "settings": settings})
        setting = _of_runs(within, target, split, dataset, branch, names, sized, workspace)
    else:
        _refuse("Only a Classifier has branches", {"branch": branch})
        setting = _of_caller(target, split, dataset, names, protocol, sized, seed or 0, settings or {}, workspace)
    probe = Probe(run, len(setting.classes), setting.protocol.image_size, setting.seed, Device(device, bf16=False))
    return [_score(probe, setting, each, split, workspace) for each in setting.targets]


def _refuse(reason: str, arguments: Mapping[str, object]) -> None:
    if given := [f"`{name}`" for name, value in arguments.items() if value is not None]:
        raise UserError(f"{reason}. Leave out {' and '.join(given)}.")


def _class_names(classes: Sequence[str]) -> tuple[str, ...]:
    if isinstance(classes, str | Set | Mapping):
        raise UserError(f"`classes` is a {type(classes).__name__}. Give a list of names, in the order of the logits.")
    names = tuple(map(str, classes))
    if twice := [name for name, times in Counter(map(fold, names)).items() if times > 1]:
        raise UserError(f"`classes` has '{twice[0]}' more than once. Give each logit a name of its own.")
    return names


def _of_runs(
    within: list[Classifier],
    target: Domains,
    split: EvalSplit,
    dataset: str | None,
    branch: str | None,
    classes: tuple[str, ...] | None,
    sized: Mapping[str, Any],
    workspace: Workspace,
) -> _Setting:
    """The first run gives the conditions, and each refuses the images that it would refuse as a stored run."""
    first = within[0]
    spec, classes = first.record.spec, _class_names(first.classes) if classes is None else classes
    if branch is not None:
        if len(within) > 1:
            raise UserError(f"The model holds {len(within)} classifiers, so `branch` could be any one's. Leave it out.")
        branch = find_domain([d for d in first.record.dataset.domains if d.name in spec.source_names], branch)
    workspace = with_plugins_of(spec, workspace, ["datasets"], first._folder, first.record.code)
    data = data_for(spec, dataset, workspace)
    scorers = [
        Scorer(
            each._folder or Store(workspace.results).folder(each.record.id),
            replace(each.record, spec=replace(each.record.spec, classes=classes)),
            data,
            workspace,
            Runtime("cpu"),
        )
        for each in within
    ]
    domains = scorers[0].targets(target, split)
    if target is None:  # where no domain is unseen by all, a run refuses one and says why
        domains = tuple(name for name in domains if all(name in other.unseen() for other in scorers[1:])) or domains
    targets = []
    for questions in zip(*(scorer.questions(domains, split, branch) for scorer in scorers), strict=True):
        index, rows = questions[0].index, questions[0].scored
        hooks: dict[Classifier, Hook] = {}
        for classifier, question in zip(within, questions, strict=True):
            own = classifier.record.spec
            fair = index.apart_from(own.trained_images, rows) if question.source is None else question.scored
            if not np.isin(rows, fair).all():
                raise UserError(
                    f"Run {classifier.record.id} trained on images of {index.name} that run {first.record.id} "
                    "would be scored on. Name a domain that neither has seen."
                )
            if question.source is not None or branch is not None:
                hooks[classifier] = partial(question.forward, spec=own)
        targets.append(_Target(index, rows, hooks))
    conditions = options.apply(spec.conditions, {"image_size": first.image_size, **sized}, "argument")
    return _Setting(data.name, classes, conditions, spec.seed, targets, branch)


def _of_caller(
    target: Domains,
    split: EvalSplit,
    dataset: str | None,
    classes: tuple[str, ...] | None,
    protocol: str | None,
    sized: Mapping[str, Any],
    seed: int,
    settings: Mapping[str, Any],
    workspace: Workspace,
) -> _Setting:
    """Nothing is guessed: a wrong order of classes or a wrong size would give a score that looks right."""
    overrides = scoped(dict(settings), "protocol") | dict(sized)
    needed = {
        "`target` (domains that it has not trained on)": target,
        "`dataset`": dataset,
        "`classes` (the names of its logits, in order)": classes,
        "`image_size` or `protocol`": protocol or overrides.get("image_size"),
    }
    if missing := [name for name, value in needed.items() if value is None]:
        raise UserError(f"dgbench did not train this model, so it has to be told of it. Pass {', '.join(missing)}.")
    assert target is not None and dataset is not None and classes is not None
    for key in (key for key in settings if not key.startswith(("protocol.", "data."))):
        raise UserError(f"The setting '{key}' starts with neither `protocol.` nor `data.`. Add one, or leave it out.")
    if seed < 0:
        raise UserError(f"Seeds count from 0, so `seed` cannot be {seed}.")
    data = open_dataset(dataset, workspace, scoped(dict(settings), "data"))
    recipe = protocols.load(protocol or data.protocol, data.registered_name or protocols.OWN_DATA)
    check_sections(recipe, data, workspace)
    conditions, _ = protocols.resolve(recipe, overrides, data.forbids)
    targets = []
    for index in index_domains(data, (), find_domains(data.domains, target), workspace.cache, workspace.said).values():
        if index.label_numbers(classes).min() >= len(classes):
            raise UserError(f"{index.name} has none of `classes`. Its own are: {offered(sorted(set(index.labels)))}.")
        rows = getattr(split_rows(index, conditions.holdout, seed), split)
        if any((domain.name, domain.role) == (index.name, "validation") for domain in data.domains):
            if split == "test":
                raise UserError(f'{index.name} is for validation, so it gives no test score. Pass split="val".')
            rows = np.arange(len(index))
        if not len(rows):
            raise UserError(f"{index.name} has no {split} images. Choose another `split` or `target`.")
        noted = index.with_flaws(flaws.of_target(index, (), classes, conditions.holdout))
        say_once(noted.flaws, workspace.said)
        targets.append(_Target(noted, rows))
    return _Setting(data.name, classes, conditions, seed, targets)


def _score(probe: Probe, setting: _Setting, target: _Target, split: EvalSplit, workspace: Workspace) -> ModelOutcome:
    index, rows = target.index, target.rows
    images = cached_images(index, setting.protocol, workspace.cache, workspace.said)
    with progress.task(f"Scoring {index.name}", len(rows)) as update:
        logits, adapted = probe.predict(images, rows, target.hooks, update)
    if np.isnan(logits).any():
        raise DgbenchError(f"The model gives NaN on images of {index.name}, so it has no score there.")
    notes = []
    if logits.min() >= 0 and np.allclose(logits.sum(1), 1, atol=0.01):
        notes.append("The model seems to return probabilities, so its ECE and NLL are wrong. Return the logits.")
    if adapted:
        notes.append(f"The model's answer for one image depends on the others, so its score has read {index.name}.")
    say_once(notes, workspace.said)
    classes, labels = index.class_names(setting.classes), index.label_numbers(setting.classes)[rows]
    return ModelOutcome(
        dataset=setting.dataset,
        target=index.name,
        split=split,
        branch=setting.branch,
        scores=Scores.of(logits, labels, classes, index.subgroups_of(rows)),
        interval=accuracy_interval(logits.argmax(1) == labels, [index.groups[row] for row in rows]),
        adapted_itself=adapted,
        reads_target=adapted or any(Outcome(each.record).reads_target for each in classifiers_in(probe.model)),
        notes=(*index.notes, *notes),
        classes=tuple(classes),
        ids=[index.ids[row] for row in rows],
        labels=labels,
        logits=logits,
    )
