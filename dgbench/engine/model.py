"""Building the method that a spec describes, fresh or with trained weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import torch
from torch import nn

from dgbench import options
from dgbench.data.feed.randomness import derive_seed
from dgbench.engine.derived.networks import Calibrated, Ensemble
from dgbench.engine.derived.start import Start
from dgbench.engine.plan import find_methods
from dgbench.engine.provenance import in_present_versions, require_version
from dgbench.engine.stored import read_weights
from dgbench.errors import Unsupported, UserError
from dgbench.method import Method, Task
from dgbench.nn import backbones, weights
from dgbench.nn.external import Architecture, stored_architecture
from dgbench.nn.fixed import Fixed
from dgbench.nn.mps import memory_format, suit_mps
from dgbench.nn.statistics import live_layers
from dgbench.nn.surgery import hold_in_eval
from dgbench.nn.winograd import use_winograd
from dgbench.plugins import Plugin, Registry
from dgbench.plumbing.tensors import restore
from dgbench.results.records import FROM_MEMORY, Model, RunRecord
from dgbench.results.store import RunFolder
from dgbench.shares import Shares
from dgbench.spec import RunSpec
from dgbench.wrapper import declares

Module = TypeVar("Module", bound=nn.Module)


def build(
    spec: RunSpec,
    train_images: Sequence[int],
    registry: Registry,
    data: Path | None,
    architecture: Architecture | None = None,
    start: Start | None = None,
) -> Method:
    """The method before training, on the CPU. Without the data folder it does not get its pretrained weights."""
    protocol = spec.conditions
    plugins = _plugins(spec, registry)
    parts = (spec.method, *spec.wrappers)
    chosen = [
        options.restore(plugin.cls.Options(), part.defaults, spec.options_of(part), f"{part.name} option")
        for plugin, part in zip(plugins, parts, strict=True)
    ]
    fixed = protocol.fixed_features or plugins[0].cls.fixed_features
    task = Task(
        sources=spec.source_names,
        num_classes=len(spec.classes),
        train_images=tuple(train_images),
        image_size=protocol.image_size,
        batch_size=protocol.batch_size,
        steps=protocol.steps,
        seed=spec.seed,
        forbids=frozenset(spec.forbids),
        scoring="fp32" if fixed else protocol.scoring,  # bf16 would save nothing, and ruins a kernel's distances
    )
    tasks = [task]
    for wrapper in reversed(plugins[1:]):
        tasks.insert(0, wrapper.cls.inner_task(tasks[0]))

    torch.default_generator.manual_seed(derive_seed(spec.seed, "initialise"))
    backbone = backbones.create(protocol.backbone, protocol.image_size, architecture)
    backbone.pretrained = spec.weights is not None
    if start:
        start.before_setup(backbone)
    elif backbone.pretrained and data:
        _pretrained(spec, data).load_into(backbone)
    if fixed:
        backbone = Fixed(backbone, protocol.image_size)

    built: nn.Module = backbone
    for plugin, own_task, own_options in zip(plugins, tasks, chosen, strict=True):
        with naming(plugin.name):
            built = plugin.cls(own_task, own_options, built)
        if start:
            start.after_setup(built, outermost=plugin is plugins[-1])
    assert isinstance(built, Method)
    if protocol.freeze_bn:
        # Some of timm's networks normalise tokens with BatchNorm1d. A method's own such layers stay live.
        in_backbone = set(backbone.modules())
        for layer in built.modules():
            if type(layer) is nn.BatchNorm2d or (type(layer) is nn.BatchNorm1d and layer in in_backbone):
                hold_in_eval(layer)
    return built.train()


def reported_shares(method: Method) -> tuple[Shares, ...]:
    """Those of the method and of its wrappers."""
    return tuple(shares for part in method.modules() if isinstance(part, Method) for shares in part.reported_shares)


def aliases(spec: RunSpec, registry: Registry) -> dict[str, str]:
    return {alias: plugin.name for plugin in find_methods(spec.method_name, registry) for alias in plugin.aliases}


def notes(method: Method, spec: RunSpec) -> tuple[str, ...]:
    """The footnotes of a freshly built method."""
    found = [*method.notes(), *spec.validation_notes]
    if spec.made:
        earlier = spec.made.parents[0].spec
        found.append(f"Starts from a run of {earlier.name} under {earlier.labels.protocol}, and so trains for longer.")
    if declares(method, "from_memory"):
        found.append(FROM_MEMORY)
    if spec.conditions.freeze_bn and live_layers(method):
        found.append("The protocol freezes BN, but this method's own normalisation layers stay live.")
    for module in method.modules():
        if isinstance(module, Fixed) and not (spec.conditions.fixed_features and module.pretrained):
            found.append(f"Trains on {module.name}, without augmentation.")
        if isinstance(module, backbones.Backbone):
            found += module.notes()
    return tuple(dict.fromkeys(found))


def load(folder: RunFolder, record: RunRecord, model: Model, registry: Registry) -> Method:
    """A trained method in eval mode, on the CPU. It needs neither the data nor the pretrained weights."""
    state = read_weights(folder, model)
    spec, architecture = in_present_versions(record, registry), stored_architecture(state)
    method = _unfilled(spec, record.dataset.train_images, registry, architecture)
    if architecture and state.keys() != method.state_dict().keys():
        raise UserError(
            f"The installed library has other names for the tensors of {spec.protocol.backbone} than run {spec.id}. "
            f"Its stored scores still stand. For new ones, install {architecture['library']}, or train with --force."
        )
    restore(method, state)
    return method.eval()


def _unfilled(
    spec: RunSpec, train_images: Sequence[int], registry: Registry, architecture: Architecture | None
) -> Method:
    """The network that the run's stored weights go into."""
    if not spec.made or spec.trains:
        return build(spec, train_images, registry, data=None, architecture=architecture)
    parents = (_unfilled(each.spec, each.train_images, registry, architecture) for each in spec.made.parents)
    if spec.made.kind == "ensemble":
        return Ensemble(list(parents), spec.source_names)
    return Calibrated(next(parents)) if spec.made.kind == "calibrate" else next(parents)


def place(method: Module, device: torch.device) -> Module:
    method.to(device)
    for layer in method.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=memory_format(device))
    if device.type == "mps":
        suit_mps(method)
    # The gain has been measured with AVX2 alone. Other processors have other kernels.
    if device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2":
        use_winograd(method)
    return method


@contextmanager
def naming(method: str) -> Iterator[None]:
    """Put the method's name before its refusal."""
    try:
        yield
    except Unsupported as refusal:
        raise UserError(f"{method} {refusal}") from None
    except ValueError as error:
        if "Expected more than 1 value per channel" not in str(error):  # PyTorch's BN has no exception of its own
            raise
        raise UserError(
            f"The batch is too small for {method}: a BN layer gets only one value for each channel, so it cannot "
            "compute a variance. Raise --batch-size."
        ) from None


def _plugins(spec: RunSpec, registry: Registry) -> list[Plugin]:
    plugins = find_methods(spec.method_name, registry)
    for plugin, part in zip(plugins, (spec.method, *spec.wrappers), strict=True):
        require_version(plugin, part.version, spec)
    return plugins


def _pretrained(spec: RunSpec, data: Path) -> weights.Pretrained:
    given = spec.labels.weights_path or spec.protocol.weights
    pretrained = weights.find(given, spec.protocol.backbone, data / "weights")
    if pretrained is None or pretrained.sha256 != spec.weights:
        raise UserError(f"{given} has changed since run {spec.id} was planned. Pass the original with --weights.")
    return pretrained
