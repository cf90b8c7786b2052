"""A run's weights as files: writing them, reading them back, and removing those of a record that was replaced."""

from dataclasses import replace

import safetensors.torch

from dgbench.plumbing.tensors import Tensors, tensors_digest
from dgbench.results.records import Model, RunRecord, StoredFile, Validation
from dgbench.results.store import RunFolder


def stored_beside(base: Model, held: Tensors, folder: RunFolder, weights: Tensors, validation: Validation) -> Model:
    """Weights that are mostly those `held` by `base`, as on a frozen backbone, store only the tensors that differ."""
    there = {tensors_digest({name: tensor}) for name, tensor in held.items()}
    own = {name: tensor for name, tensor in weights.items() if tensors_digest({name: tensor}) not in there}
    if not own or held.keys() - weights.keys() or 2 * _size(own) > _size(weights):
        return stored_model(folder, weights, validation)
    return replace(stored_model(folder, own, validation), weights_sha256=tensors_digest(weights), base=base.file)


def _size(weights: Tensors) -> int:
    return sum(tensor.nbytes for tensor in weights.values())


def stored_model(folder: RunFolder, weights: Tensors, validation: Validation) -> Model:
    file = folder.write_file("weights", ".safetensors", safetensors.torch.save(weights))
    return Model(tensors_digest(weights), file, validation)


def read_weights(folder: RunFolder, model: Model) -> Tensors:
    weights: Tensors = {}
    for file in filter(None, (model.base, model.file)):
        weights |= safetensors.torch.load(folder.read_file(file))
    return weights


def remove_replaced(folder: RunFolder, earlier: RunRecord | None, record: RunRecord) -> None:
    for stored in _files(earlier) - _files(record):
        (folder.path / stored.name).unlink(missing_ok=True)


def _files(record: RunRecord | None) -> set[StoredFile]:
    if not record:
        return set()
    weights = (file for each in (record.selected, record.last) if each for file in (each.file, each.base))
    return set(filter(None, (record.history, *weights)))
