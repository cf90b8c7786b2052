"""Scoring a finished run. This is the only place where a target's labels are read."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np
import safetensors.numpy
from torch import Tensor

from dgbench.data.flaw import Flaw
from dgbench.data.index import DomainIndex, index_domain
from dgbench.dataset import Dataset, find_domain, find_domains, may_be
from dgbench.engine import model
from dgbench.engine.adapt import Chosen, predict_adapted
from dgbench.engine.device import Runtime, explaining_out_of_memory
from dgbench.engine.independence import Examiner
from dgbench.engine.inputs import index_for_scoring, load_samples, rows_of
from dgbench.engine.plan import find_methods
from dgbench.engine.provenance import with_plugins_of
from dgbench.engine.reopen import data_for
from dgbench.errors import DgbenchError, UserError, offered
from dgbench.method import Method
from dgbench.plugins import Registry
from dgbench.plumbing import progress
from dgbench.plumbing.files import clear_abandoned, digest
from dgbench.plumbing.notices import say_once
from dgbench.plumbing.words import count
from dgbench.results.bootstrap import accuracy_interval
from dgbench.results.outcome import Outcome
from dgbench.results.predictions import completed
from dgbench.results.records import Evaluation, Model, RunRecord, Scores
from dgbench.results.store import RunFolder, find_finished
from dgbench.spec import DomainSpec, RunSpec
from dgbench.workspace import Workspace

EvalSplit = Literal["test", "val"]


def evaluate(
    run: str | os.PathLike[str],
    target: str | Sequence[str] | None = None,
    *,
    split: EvalSplit = "test",
    dataset: str | None = None,
    branch: str | None = None,
    adapt: str | None = None,
    workspace: Workspace | None = None,
    runtime: Runtime | None = None,
) -> list[Outcome]:
    """Score a finished run, and return an `Outcome` for each target. Stored scores are reused.

        (outcome,) = dgbench.evaluate("3f9a", "sketch")

    `run` is an id, a unique prefix of one, or a run's folder. `target` is by default every domain that the run has not
    seen, and may be a source if `split` is "val". `dataset` says where the data is now, or names other data. `branch`
    predicts with one source's branch alone. `adapt`, such as "tent" or "t3a[keep=20]", first adapts a copy of the
    weights to each target's unlabelled images; such scores are stored apart.
    """
    workspace = workspace or Workspace()
    adapt = adapt and Chosen.for_scoring(adapt, workspace.registry).label
    folder, record = find_finished(run, workspace.results)
    spec = record.spec
    workspace = with_plugins_of(spec, workspace, ["datasets"], folder, record.code)
    data = data_for(spec, dataset, workspace)
    scorer = Scorer(folder, record, data, workspace, runtime or Runtime())
    if branch is not None:
        branch = find_domain([domain for domain in record.dataset.domains if domain.name in spec.source_names], branch)
    evaluations = scorer.score(scorer.targets(target, split), split, branch, adapt)
    return [Outcome(record, evaluation) for evaluation in evaluations]


@dataclass(frozen=True)
class _Question:
    """Which images to score, and how."""

    index: DomainIndex
    split: EvalSplit
    scored: np.ndarray
    val: np.ndarray
    source: int | None
    """The domain's number among the run's sources, if it is one."""
    branch: str | None
    adaptation: str | None
    foreign: bool

    @property
    def rows(self) -> np.ndarray:
        return np.union1d(self.scored, self.val)

    @property
    def groups(self) -> list[str | None]:
        """Of the scored images, in the order of their stored logits."""
        return [self.index.groups[row] for row in np.sort(self.scored)]

    def key(self, weights: Model) -> str:
        images = [self.index.name, self.index.fingerprint, digest([self.scored.tolist(), self.val.tolist()])]
        adapted = [self.adaptation, 1] if self.adaptation else []  # the label holds any later version
        # The run's record holds the version of its own data set, but not that of another.
        foreign = ["foreign", *filter(None, [self.index.generator])] if self.foreign else []
        return digest([weights.weights_sha256, images, self.split, self.branch, *adapted, *foreign])[:16]

    def forward(self, method: Method, spec: RunSpec) -> Callable[[Tensor], Tensor]:
        if self.branch is not None:
            return partial(method.predict_branch, branch=spec.source_names.index(self.branch))
        return method.predict if self.source is None else partial(method.validate, source=self.source)


class Scorer:
    """Scores one finished run on the domains of one data set."""

    def __init__(
        self, folder: RunFolder, record: RunRecord, dataset: Dataset, workspace: Workspace, runtime: Runtime
    ) -> None:
        self._folder, self._record, self._dataset, self._workspace = folder, record, dataset, workspace
        self._device = runtime.open()
        spec = record.spec
        names = {domain.name for domain in dataset.domains}
        # A domain with a source's name is never taken for unseen: it may be that source with a few images changed.
        self._sources = [
            name for name in spec.source_names if spec.dataset == dataset.registered_name and name in names
        ]
        self._seen = spec.seen_in(dataset.registered_name)
        self._foreign = not self._sources
        if dataset.location and str(dataset.location) != spec.labels.dataset_path:
            found = (
                DomainSpec(name, index_domain(dataset, name, workspace.cache).fingerprint) for name in self._sources
            )
            self._foreign = not any(domain in spec.sources for domain in found)

    @cached_property
    def _registry(self) -> Registry:
        """A score that is stored already needs no method."""
        record = self._record
        return with_plugins_of(record.spec, self._workspace, ["methods"], self._folder, record.code).registry

    def targets(self, target: str | Sequence[str] | None, split: EvalSplit) -> tuple[str, ...]:
        """The domains that the user names, or else those that the run has not seen."""
        record = self._record
        targets = self.unseen() if target is None else find_domains(self._dataset.domains, target)
        if not targets and split == "test":
            raise UserError(
                f"Run {record.id} trained on every domain. Pass --split val, or --dataset with another one."
            )
        return targets or record.spec.source_names

    def unseen(self) -> tuple[str, ...]:
        adapted = self._record.spec.unlabelled
        if adapted and not self._foreign:
            return (adapted.name,)
        return tuple(name for name in may_be("target", self._dataset.domains) if name not in self._seen)

    def score(
        self,
        domains: Sequence[str],
        split: EvalSplit = "test",
        branch: str | None = None,
        adapt: str | None = None,
    ) -> list[Evaluation]:
        """Store and return the selected weights' scores. The last weights' are stored too, except for one branch."""
        record, spec = self._record, self._record.spec
        assert record.selected and record.last
        questions = self.questions(domains, split, branch, adapt)
        clear_abandoned(self._folder.path)
        with explaining_out_of_memory(), model.naming(spec.name):
            selected = self._answer(questions, record.selected, "selected")
            if branch is None and self._folder.has(record.last.file):
                self._answer(questions, record.last, "last")
        return [completed(self._folder, each, asked.groups) for each, asked in zip(selected, questions, strict=True)]

    def questions(
        self, domains: Sequence[str], split: EvalSplit, branch: str | None = None, adapt: str | None = None
    ) -> list[_Question]:
        """Which images of each domain to score. Any that the run may have trained on are refused here."""
        record, spec = self._record, self._record.spec
        seen = [name for name in domains if name in self._sources]
        if seen and split == "test":
            raise UserError(
                f"{seen[0]} is a source of run {record.id}, so its test score would include training images. "
                "Name an unseen domain with --target, or pass --split val."
            )
        unseen = [name for name in domains if name not in seen]
        for name in self._seen.intersection(unseen):
            raise UserError(
                f"Run {record.id} was made from a run that trained on {name}, so it has no fair score there. "
                "Name an unseen domain with --target."
            )
        indices = index_for_scoring(spec, self._dataset, seen, unseen, self._workspace)
        return [self._question(indices[name], split, branch, adapt) for name in domains]

    def _question(self, index: DomainIndex, split: EvalSplit, branch: str | None, adapt: str | None) -> _Question:
        spec = self._record.spec
        source = spec.source_names.index(index.name) if index.name in self._sources else None
        if source is not None and index.fingerprint != spec.sources[source].fingerprint:
            raise UserError(
                f"The images of {index.name} have changed since run {spec.id} trained on them, so its validation "
                "split may now hold training images. Pass --dataset with the original, or train again."
            )
        if source is None and (twin := spec.source_with(index.fingerprint)):
            raise UserError(f"{index.name} holds the very images of the source {twin}. Name an unseen domain.")
        selecting = index.name in spec.validation_names and not self._foreign
        if selecting and split == "test":
            raise UserError(
                f"{index.name} selected the checkpoint of run {spec.id}, so it gives no test score. "
                "Name a target with --target, or pass --split val."
            )
        if index.label_numbers(spec.classes).min() >= len(spec.classes):
            raise UserError(f"{index.name} has none of the run's classes ({offered(spec.classes)}). Check --dataset.")
        rows = rows_of(index, self._dataset, spec, self._workspace.cache)
        listed = np.arange(len(index)) if selecting else rows.test if split == "test" else rows.val
        scored, val = (index.apart_from(spec.trained_images, each) for each in (listed, rows.val))
        if left_out := len(listed) - len(scored):
            fact = f"Left out {count(left_out, 'image')} of {index.name}, which fine-tuning had used"
            index = index.with_flaws([Flaw(fact)])
            say_once([f"{fact}."], self._workspace.said)
        if not len(scored):
            raise UserError(f"{index.name} has no {split} images. Choose another --split or --target.")
        if adapt and len(scored) < 2:
            raise UserError(f"{index.name} has one {split} image, too few for {adapt}'s statistics. Leave out --adapt.")
        return _Question(index, split, scored, val, source, branch, adapt, self._foreign)

    def _answer(self, questions: list[_Question], weights: Model, which: str) -> list[Evaluation]:
        method, evaluations = None, []
        for question in questions:
            if not (evaluation := self._folder.evaluation(question.key(weights))):
                if method is None or question.adaptation:
                    method = self._load(weights)
                evaluation = self._compute(question, method, weights, which)
                self._folder.write_evaluation(evaluation)
                if evaluation.adapted_by():  # each target adapts the weights as they were trained
                    method = None
            elif evaluation.adapted_itself is None and not question.adaptation:
                evaluation = self._examined(evaluation, question, weights, which)
            evaluations.append(evaluation)
        return evaluations

    def _load(self, weights: Model) -> Method:
        method = model.load(self._folder, self._record, weights, self._registry)
        return model.place(method, self._device.torch_device)

    def _examined(self, stored: Evaluation, question: _Question, weights: Model, which: str) -> Evaluation:
        """A plugin's score that 0.1.0 stored, now with whether it adapted. Without weights or plugin it stays as is."""
        with suppress(UserError, OSError):
            if not all(plugin.built_in for plugin in find_methods(self._record.spec.method_name, self._registry)):
                stored = replace(stored, adapted_itself=self._predict(question, self._load(weights), weights, which)[2])
                self._folder.write_evaluation(stored)
        return stored

    def _predict(
        self, question: _Question, method: Method, weights: Model, which: str
    ) -> tuple[Tensor, dict[str, Tensor], bool | None]:
        """The logits, the observations, and whether the method adapted by itself."""
        spec, index, rows, adaptation = self._record.spec, question.index, question.rows, question.adaptation
        samples = load_samples(index, spec, method, self._device.torch_device, self._workspace)
        doing, forward = "Adapting to" if adaptation else "Scoring", partial(question.forward, spec=spec)
        with progress.task(f"{doing} {index.name} ({which} weights)", len(rows)) as update:
            if adaptation:
                chosen = Chosen.for_scoring(adaptation, self._workspace.registry)
                return *predict_adapted(chosen, method, forward(method), samples, rows, self._device, update), None
            return Examiner(partial(self._load, weights), forward, samples, rows, self._device).predict(method, update)

    def _compute(self, question: _Question, method: Method, weights: Model, which: str) -> Evaluation:
        spec, index, rows = self._record.spec, question.index, question.rows
        logits, observed, adapted_itself = self._predict(question, method, weights, which)
        if logits.isnan().any():
            raise DgbenchError(f"Run {spec.id} gives NaN on images of {index.name}, so it has no score there.")
        classes = index.class_names(spec.classes)
        labels = index.label_numbers(spec.classes)[rows]
        scored, in_val = np.isin(rows, question.scored), np.isin(rows, question.val)

        def scores(mask: np.ndarray) -> Scores:
            return Scores.of(logits.numpy()[mask], labels[mask], classes, index.subgroups_of(rows[mask]))

        key, for_oracle = question.key(weights), question.split == "test" and in_val.any() and not in_val.all()
        content = safetensors.numpy.save(
            {
                "ids": np.frombuffer(json.dumps([index.ids[row] for row in rows[scored]]).encode(), np.uint8),
                "labels": labels[scored],
                "logits": logits.numpy()[scored],
                "in_val": in_val[scored],
            },
            {"classes": json.dumps(classes)},
        )
        by_rule = spec.dataset and question.split == "test" and not spec.protocol.holdout
        return Evaluation(
            key=key,
            run=self._record.id,
            weights_sha256=weights.weights_sha256,
            dataset=self._dataset.name,
            foreign=self._foreign,
            dataset_path=str(self._dataset.location) if self._foreign and self._dataset.location else None,
            domain=DomainSpec(index.name, index.fingerprint),
            split=question.split,
            branch=question.branch,
            adaptation=question.adaptation,
            adapted_itself=adapted_itself,
            target_split=index.target_split if by_rule and set(index.splits) != {"test"} else None,
            scores=scores(scored),
            interval=accuracy_interval((logits.numpy().argmax(1) == labels)[scored], question.groups),
            val_scores=scores(in_val) if for_oracle else None,
            rest_scores=scores(~in_val) if for_oracle else None,
            observations={name: values.numpy()[scored].mean(0).tolist() for name, values in observed.items()},
            notes=index.notes,
            predictions=self._folder.write_file(f"evaluations/{key}", ".safetensors", content),
        )
