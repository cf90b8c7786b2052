"""What `dgbench show` tells of a run, as a plain record."""

import logging
from dataclasses import asdict
from typing import Any

from dgbench import options
from dgbench.dataset import may_be
from dgbench.errors import UserError
from dgbench.metrics import METRICS
from dgbench.results.predictions import completed
from dgbench.results.records import Evaluation, History, RunRecord
from dgbench.results.sources import entry_of, folder_of
from dgbench.results.store import Store
from dgbench.spec import RunSpec, SiteSpec
from dgbench.tabulation.select.commands import Commands
from dgbench.workspace import PathLike, Workspace

log = logging.getLogger(__name__)


def describe_run(run: PathLike, workspace: Workspace | None = None) -> dict[str, Any]:
    """A run's conditions, environment, curve, scores and command, as `dgbench show --json` prints them. Example:

        run = dgbench.describe_run("3f2a")
        curve = {found["step"]: found["accuracy"] for found in run["validations"]}
        print(run["command"])

    The run may be unfinished, stopped or diverged, and what it lacks is None.

    Args:
        run: The run's id, a unique prefix of it, or its folder.
        workspace: Where the results are. The default follows the environment.
    """
    folder, record = Store((workspace or Workspace()).results).find(run)
    spec, selected = record.spec, record.selected
    history: History | None = None
    try:
        history = folder.history(record) if record.history else None
    except UserError as error:
        log.warning("The curve is left out: %s", error)
    weights = {m.weights_sha256: name for name, m in (("last", record.last), ("selected", selected)) if m}
    evaluations = [completed(folder, each) for each in folder.evaluations() if each.weights_sha256 in weights]
    evaluations.sort(key=lambda e: (e.foreign, e.domain.name, e.split, e.branch or "", e.adaptation or ""))
    return record.facts() | {
        "folder": str(folder.path),
        "code": [
            {"file": str(entry_of(each)), "commit": each.commit, "stored": str(folder_of(each.manifest, results))}
            for each in record.code
            for results in folder.results[:1] or [(workspace or Workspace()).results]
        ],
        "written": record.written,
        "options": spec.resolved,
        "data_options": spec.data_options,
        "unlabelled": spec.unlabelled and spec.unlabelled.name,
        "ancestry": _ancestry(spec),
        "site": spec.site and _site(spec.site),
        "classes": list(spec.classes),
        "trial": spec.trial,
        "searched": spec.searched,
        "role": spec.role,
        "protocol_version": spec.labels.protocol_version,
        "overrides": spec.labels.overrides,
        "conditions": options.flatten(spec.conditions),
        "notes": [*record.footnotes(), *record.dataset.notes],
        "environment": asdict(record.environment),
        "diverged_at": record.diverged_at,
        "stopped_at": record.stopped and record.stopped.step,
        "train_seconds": None if record.shown_status() == "unfinished" else record.seconds,
        "train_images_per_second": record.images_per_second,
        "has_weights": bool(selected and folder.has(selected.file)),
        "losses": history and history.losses,
        "validations": history and _validations(history),
        "evaluations": [_evaluation(evaluation, weights[evaluation.weights_sha256]) for evaluation in evaluations],
        "trains": spec.trains,
        "command": command_of(record, evaluations),
    }


def _ancestry(spec: RunSpec) -> list[dict[str, Any]]:
    """Each parent, with its own parents under the same key."""
    return [
        parent.spec.facts()
        | {"run": parent.run, "weights_sha256": parent.weights_sha256, "trial": parent.spec.trial}
        | {"site": parent.spec.site and _site(parent.spec.site), "ancestry": _ancestry(parent.spec)}
        for parent in (spec.made.parents if spec.made else ())
    ]


def _site(site: SiteSpec) -> dict[str, Any]:
    return {"name": site.name, "fingerprint": site.fingerprint, "images": site.images, "labels_read": site.labels_read}


def _validations(history: History) -> list[dict[str, Any]]:
    return [
        {
            "step": validation.step,
            "loss": validation.loss,
            **{metric.key: validation.mean(name) for name, metric in METRICS.items()},
            "sources": {name: scores.accuracy for name, scores in validation.sources.items()},
            "logged": validation.scalars(),
        }
        for validation in history.validations
    ]


def _evaluation(evaluation: Evaluation, weights: str) -> dict[str, Any]:
    return {
        "dataset": evaluation.dataset,
        "target": evaluation.domain.name,
        "split": evaluation.split,
        "weights": weights,
        "branch": evaluation.branch,
        "adaptation": evaluation.adapted_by(),
        "images": evaluation.scores.images,
        **{metric.key: evaluation.scores.metric(name) for name, metric in METRICS.items()},
        "recall": evaluation.scores.recall,
        "subgroups": evaluation.scores.subgroups or {},
        "diagnostics": evaluation.observations,
    }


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
