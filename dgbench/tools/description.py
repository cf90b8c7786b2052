"""What `dgbench show` tells of a run, as a plain record."""

import logging
from dataclasses import asdict
from typing import Any

from dgbench import options
from dgbench.errors import UserError
from dgbench.metrics import METRICS
from dgbench.results.predictions import completed
from dgbench.results.records import Evaluation, History
from dgbench.results.sources import entry_of, folder_of
from dgbench.results.store import Store
from dgbench.spec import RunSpec, SiteSpec
from dgbench.tabulation.select.commands import command_of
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
