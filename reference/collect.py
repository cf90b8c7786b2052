"""Copying runs' small records, without their weights, logits or histories."""

import logging
import shutil
from pathlib import Path

from dgbench import protocols
from dgbench.data.index.flaws import tell_of_a_miscount
from dgbench.errors import UserError
from dgbench.plugins import Registry
from dgbench.results.store import Store, StoredRun
from dgbench.spec import RunSpec

log = logging.getLogger("dgbench.reference")
_BUILT_IN = Registry(())


def collect(results: Path, folder: Path) -> list[str]:
    """The ids of the runs that were new or changed. One that `folder` has already is replaced whole."""
    if results.resolve() == folder.resolve() or not (runs := Store(results).runs()):
        raise UserError(f"{results} has no runs to add. Name the results folder that they were trained into.")
    copied = []
    for run in runs:
        if flaw := _flaw(run):
            log.warning("Left out %s, since %s.", run.record.id, flaw)
            continue
        copy = Store(folder).folder(run.record.id)
        evaluations = [evaluation for evaluation in run.evaluations if not evaluation.foreign]
        if (copy.record(), copy.evaluations()) == (run.record, evaluations):
            continue
        if copy.path.exists():
            shutil.rmtree(copy.path)
        for evaluation in evaluations:
            copy.write_evaluation(evaluation)
        copy.write_record(run.record)
        copied.append(run.record.id)
    return copied


def remove_outdated(folder: Path) -> list[str]:
    outdated = [run for run in Store(folder).runs() if not _is_current(run.record.spec)]
    for run in outdated:
        shutil.rmtree(run.folder.path)
    return [run.record.id for run in outdated]


def _is_current(spec: RunSpec) -> bool:
    """Whether the run's methods and protocol still have the versions that it was made with."""
    versions = {plugin.name: plugin.version for plugin in _BUILT_IN.all("methods")}
    methods = all(versions.get(part.name) == part.version for part in (spec.method, *spec.wrappers))
    return methods and spec.protocol_base == protocols.load(spec.labels.protocol).base


def _flaw(run: StoredRun) -> str | None:
    record, labels = run.record, run.record.spec.labels
    if record.status == "unfinished":
        return "it is unfinished"
    if record.status == "finished" and not run.target_evaluations(record.selected):
        return "it has not been scored yet"
    if record.spec.site or labels.dataset_path or labels.protocol_path or labels.weights_path or labels.plugin_paths:
        return "it needs files that others do not have"
    if not _is_current(record.spec):
        return "its method or protocol has a newer version"
    if tell_of_a_miscount(record.dataset.notes) or any(tell_of_a_miscount(each.notes) for each in run.evaluations):
        return "its copy of the data is incomplete or altered"
    return None
