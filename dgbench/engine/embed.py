"""A finished run's features of every domain, the target included."""

import io
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgbench.data.feed.randomness import generator
from dgbench.data.index import index_domain
from dgbench.engine import model
from dgbench.engine.device import Runtime, explaining_out_of_memory
from dgbench.engine.inputs import load_samples
from dgbench.engine.predict import predict_rows
from dgbench.engine.provenance import with_plugins_of
from dgbench.engine.reopen import data_for
from dgbench.errors import Unsupported, UserError
from dgbench.method import Method
from dgbench.plumbing import progress
from dgbench.plumbing.files import user_path, write_bytes
from dgbench.results.records import Model, RunRecord
from dgbench.results.store import RunFolder, find_finished
from dgbench.workspace import PathLike, Workspace
from dgbench.wrapper import Wrapper


@dataclass(frozen=True)
class Embedding:
    """What `dgbench.embed` gives. The first four are NumPy arrays with a row for each image.

    Attributes:
        features: In float32.
        labels: Positions in `classes`.
        domains: Each image's domain, by name.
        ids: Each image's name within its domain.
        classes: The run's, and after them those that no source has.
        sources: The domains that the run trained on.
    """

    features: np.ndarray
    labels: np.ndarray
    domains: np.ndarray
    ids: np.ndarray
    classes: np.ndarray
    sources: np.ndarray


def embed(
    run: PathLike,
    output: PathLike | None = None,
    *,
    per_domain: int | None = None,
    dataset: str | None = None,
    workspace: Workspace | None = None,
    runtime: Runtime | None = None,
) -> Embedding:
    """The features that a run's selected weights give the images of every domain, the target included. Example:

        found = dgbench.embed("3f9a", "features.npz")
        sketches = found.features[found.domains == "sketch"]

    They are what the method's classifier reads while it predicts or, if it has none, what its backbone gives. Branches
    that share a classifier are averaged, and those with their own are joined.

    Args:
        run: The run's id, a unique prefix of it, or its folder.
        output: A file to save the arrays in, whose name ends in .npz. One that exists is replaced.
        per_domain: Take at most this many images of each domain, which are the same for every run. The default is all.
        dataset: Where the data is now, or other data.
        workspace: Where the data and the results are. The default follows the environment.
        runtime: Chooses the device.
    """
    path, workspace = None if output is None else user_path(output), workspace or Workspace()
    if path and (path.suffix.lower() != ".npz" or path.is_dir()):
        raise UserError(f"Features go in a NumPy archive, which {path} is not. Give a name such as features.npz.")
    if per_domain is not None and per_domain < 1:
        raise UserError(f"--per-domain must be at least 1, not {per_domain}. Leave it out for all images.")
    folder, record = find_finished(run, workspace.results)
    assert record.selected
    found = embed_weights(folder, record, record.selected, dataset, workspace, runtime or Runtime(), per_domain)
    if path:
        content = io.BytesIO()
        np.savez(content, **vars(found))
        write_bytes(path, content.getvalue())
    return found


def embed_weights(
    folder: RunFolder,
    record: RunRecord,
    weights: Model,
    dataset: str | None,
    workspace: Workspace,
    runtime: Runtime,
    per_domain: int | None = None,
    only: Collection[str] | None = None,
) -> Embedding:
    """`only` keeps the images of these classes."""
    spec, device = record.spec, runtime.open().torch_device
    workspace = with_plugins_of(spec, workspace, ["datasets", "methods"], folder, record.code)
    data, classes = data_for(spec, dataset, workspace), {name: place for place, name in enumerate(spec.classes)}
    features, labels, domains, ids = [], [], [], []
    for domain in data.domains:
        # A method may adapt as it predicts, and each domain starts from the weights as they were trained.
        method = model.place(model.load(folder, record, weights, workspace.registry), device)
        method.task = replace(method.task, scoring="fp32")
        index = index_domain(data, domain.name, workspace.cache)
        names = np.array(index.class_names(spec.classes))[index.label_numbers(spec.classes)]
        rows = np.arange(len(index)) if only is None else np.flatnonzero(np.isin(names, list(only)))
        if not len(rows := np.sort(generator(0, "embed", domain.name).permutation(rows)[:per_domain])):
            continue
        with explaining_out_of_memory(), model.naming(spec.name):
            samples = load_samples(index, spec, method, device, workspace)
            with progress.task(f"Embedding {domain.name}", len(rows)) as update:
                features.append(predict_rows(method, partial(features_of, method), samples, rows, update)[0].numpy())
        labels += [classes.setdefault(name, len(classes)) for name in names[rows].tolist()]
        domains += [domain.name] * len(rows)
        ids += [index.ids[row] for row in rows]
    return Embedding(np.concatenate(features), *map(np.array, (labels, domains, ids, [*classes], spec.source_names)))


def features_of(method: Method, images: Tensor) -> Tensor:
    """On the CPU. Every domain goes through `predict`, as a target does, so that all lie in one space."""
    # A wrapper may predict with a copy of its method.
    parts = [part for part in method.modules() if isinstance(part, Method) and not isinstance(part, Wrapper)]
    heads = [head for part in parts if isinstance(head := getattr(part, "head", None), nn.Module)]
    linear = [m for m in method.modules() if isinstance(m, nn.Linear) and m.out_features == method.task.num_classes]
    backbones: list[nn.Module] = [part.backbone for part in parts]
    seen: dict[nn.Module, list[Tensor]] = {}

    def keep(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        values = output if layer in backbones else next(iter(inputs), None)
        if isinstance(values, Tensor) and len(values) == len(images):
            seen.setdefault(layer, []).append(values.flatten(1))

    with ExitStack() as hooks:
        for layer in {*heads, *linear, *backbones}:
            hooks.enter_context(layer.register_forward_hook(keep))
        method.predict(images)
    for layers in (heads, linear, backbones):
        if found := [torch.stack(seen[layer]).mean(0) for layer in layers if layer in seen]:
            return torch.cat(found, 1).cpu()
    raise Unsupported("has no features to show, since its `predict` calls neither `self.head` nor `self.backbone`.")
