"""Opening a run's data set again, where it was or where `--dataset` says."""

from dataclasses import replace
from pathlib import Path

from dgbench import options
from dgbench.data.catalogue import open_dataset
from dgbench.dataset import Dataset
from dgbench.engine.plan import require_other_files
from dgbench.engine.provenance import require_version
from dgbench.errors import UserError, offered
from dgbench.spec import RunSpec
from dgbench.workspace import Workspace


def dataset_of(spec: RunSpec, workspace: Workspace) -> Dataset:
    path = spec.labels.dataset_path
    if spec.dataset is None and not (path and Path(path).exists()):
        raise UserError(f"The data of run {spec.id} was at {path}, which is not there now. Pass --dataset PATH.")
    if spec.dataset:
        require_version(workspace.registry.get("datasets", spec.dataset), spec.data_version, spec)
    dataset = open_dataset(spec.dataset or str(path), workspace, spec.data_options, spec.data_defaults)
    dataset.spell_as(spec.source_names)
    return dataset


def at_dataset(spec: RunSpec, dataset: str | None, workspace: Workspace) -> RunSpec:
    """The spec, with its own data at the place that `--dataset` gives."""
    if dataset is None:
        return spec
    data = data_for(spec, dataset, workspace)
    lacking = set(spec.source_names) - {domain.name for domain in data.domains}
    if lacking or data.registered_name != spec.dataset:
        raise UserError(
            f"{dataset} is not {spec.labels.dataset}, with the sources {offered(spec.source_names)}. "
            "Give --dataset the place where that data is now."
        )
    return replace(spec, labels=replace(spec.labels, dataset_path=str(data.location))) if data.location else spec


def data_for(spec: RunSpec, dataset: str | None, workspace: Workspace) -> Dataset:
    """The run's, or that at `--dataset`. If it is of the run's kind, the run's options hold, such as a 16-bit range."""
    if dataset is None:
        return dataset_of(spec, workspace)
    data = open_dataset(dataset, workspace)
    data.spell_as(spec.source_names)
    require_other_files(spec, data, workspace)
    if spec.dataset != data.registered_name:
        return data
    if spec.dataset:  # an adapter may derive its domains from its options
        return dataset_of(spec, workspace)
    data.options = options.restore(data.options, spec.data_defaults, spec.data_options, "data option")
    return data
