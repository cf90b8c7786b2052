"""A run as a value: everything that determines a trained model, and nothing about the target."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from dgbench import options
from dgbench.plumbing.files import digest
from dgbench.protocols.schema import Protocol


@dataclass(frozen=True)
class MethodSpec:
    name: str
    version: str
    """A declared number, or the hash of a plugin's source."""
    options: dict[str, Any] = field(default_factory=dict)
    """Those that differ from the defaults, and any whose default has changed since a run with the same id."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """Every option's default when the run was planned. They are not in the id, and a record of 0.1.0 has none."""

    @property
    def resolved(self) -> dict[str, Any]:
        return self.defaults | self.options

    @property
    def changes(self) -> dict[str, Any]:
        """The options that differ from the defaults."""
        return {key: value for key, value in self.options.items() if (key, value) not in self.defaults.items()}


@dataclass(frozen=True)
class DomainSpec:
    name: str
    fingerprint: str


@dataclass(frozen=True)
class Labels:
    """What the user called things, and where they were. None of it is identity."""

    dataset: str = ""
    protocol: str = ""
    protocol_version: int = 1
    overrides: dict[str, Any] = field(default_factory=dict)
    """Where the run departs from the named protocol."""
    dataset_path: str | None = None
    protocol_path: str | None = None
    weights_path: str | None = None
    plugin_paths: tuple[str, ...] = ()
    like: str | None = None
    """The run that `--like` took its trial's values from."""


@dataclass(frozen=True)
class RunSpec:
    """All that determines a trained model, as in `outcome.record.spec`. dgbench makes one from a `Request`.

    `id` is its hash, and names the run. `name`, `variant`, `source_names` and `seed` say what was trained, and
    `conditions` is the protocol that it was trained under.
    """

    method: MethodSpec
    dataset: str | None
    """The registered name. None for the user's own data, which its fingerprints alone identify."""
    sources: tuple[DomainSpec, ...]
    classes: tuple[str, ...]
    protocol: Protocol
    protocol_base: str | None
    """The built-in protocol that `protocol` derives from, as `name@version`."""
    weights: str | None
    """The hash of the pretrained tensors."""
    seed: int = 0
    wrappers: tuple[MethodSpec, ...] = ()
    """Innermost first."""
    data_options: dict[str, Any] = field(default_factory=dict)
    forbids: tuple[str, ...] = ()
    unlabelled: DomainSpec | None = None
    """The domain that an adaptation method reads without its labels."""
    trial: int = 0
    searched: dict[str, Any] = field(default_factory=dict)
    """What this trial drew, with keys as in `--set`. It applies on top of the options and the protocol."""
    role: Literal["main", "helper"] = "main"
    """A helper lacks one more source, and only serves leave-one-out selection."""
    labels: Labels = field(default_factory=Labels, compare=False)
    data_defaults: dict[str, Any] = field(default_factory=dict)
    """As a method's `defaults`."""
    data_version: str | None = None
    """The version of the user's plugin, if it generates the images: their fingerprints cover only its recipes."""
    data_edition: str | None = None
    """`data_version`, where that is needed to tell the run from another. Only then is it in the id."""
    validation: tuple[DomainSpec, ...] = ()
    """The domains that select the checkpoint in place of the sources' validation splits. They never train."""

    @cached_property
    def id(self) -> str:
        """The hash of what differs from the defaults, so a field that is added later leaves old ids as they are."""
        protocol = options.changes(self.protocol)
        protocol.pop("weights", None)
        identity = {
            "methods": [[part.name, part.version, part.options] for part in (self.method, *self.wrappers)],
            "dataset": self.dataset,
            "data_options": self.data_options,
            "data_edition": self.data_edition,
            "sources": [[source.name, source.fingerprint] for source in self.sources],
            "unlabelled": self.unlabelled and [self.unlabelled.name, self.unlabelled.fingerprint],
            "validation": [[domain.name, domain.fingerprint] for domain in self.validation],
            "classes": self.classes,
            "forbids": self.forbids,
            "protocol": protocol,
            "protocol_base": self.protocol_base,
            "weights": self.weights,
            "seed": self.seed,
            "trial": self.trial,
            "searched": self.searched,
            "helper": self.role == "helper",
        }
        return digest({key: value for key, value in identity.items() if value})[:12]

    @property
    def name(self) -> str:
        """The method as the user writes it, such as `dson+swad`."""
        return "+".join(part.name for part in (self.method, *self.wrappers))

    @property
    def version(self) -> str:
        return "+".join(part.version for part in (self.method, *self.wrappers))

    @property
    def variant(self) -> dict[str, Any]:
        """The options that differ from the defaults, with keys as in `--set`."""
        wrapped = {f"{part.name}.{key}": value for part in self.wrappers for key, value in part.changes.items()}
        return self.method.changes | wrapped

    @property
    def resolved(self) -> dict[str, Any]:
        """Every recorded option of the method, its wrappers and the data set, with keys as in `--set`."""
        prefixed = {part.name: part.resolved for part in self.wrappers} | {
            "data": self.data_defaults | self.data_options
        }
        values = {f"{prefix}.{key}": value for prefix, own in prefixed.items() for key, value in own.items()}
        return self.method.resolved | values | {k: v for k, v in self.searched.items() if not k.startswith("protocol.")}

    @property
    def source_names(self) -> tuple[str, ...]:
        return tuple(source.name for source in self.sources)

    @property
    def validation_names(self) -> tuple[str, ...]:
        return tuple(domain.name for domain in self.validation)

    @cached_property
    def conditions(self) -> Protocol:
        """The protocol that this run trains under: `protocol` with the trial's values."""
        return options.apply(self.protocol, scoped(self.searched, "protocol"), "protocol key")

    def facts(self) -> dict[str, Any]:
        """What the commands say of it in JSON. Scripts depend on these names."""
        return {
            "run": self.id,
            "method": self.name,
            "version": self.version,
            "variant": self.variant,
            "dataset": self.labels.dataset,
            "protocol": self.labels.protocol,
            "sources": list(self.source_names),
            "seed": self.seed,
        }

    def options_of(self, part: MethodSpec) -> dict[str, Any]:
        """The options of the method or of one wrapper, with the trial's values."""
        return part.options | scoped(self.searched, "" if part is self.method else part.name)


def scoped(settings: dict[str, Any], prefix: str) -> dict[str, Any]:
    """The `--set` keys under `prefix`, without it. The empty prefix takes the bare keys."""
    if not prefix:
        return {key: value for key, value in settings.items() if "." not in key}
    return {key.removeprefix(f"{prefix}."): value for key, value in settings.items() if key.startswith(f"{prefix}.")}
