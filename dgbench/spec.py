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
    site_path: str | None = None


@dataclass(frozen=True)
class SiteSpec:
    """Images from outside the data set that a run read."""

    name: str = field(compare=False)
    fingerprint: str
    """Of the images, and of those labels that were read."""
    images: int
    labels_read: int = 0
    trained: tuple[str, ...] = ()
    """The short hashes of those that it trained on with labels, and of their groups. They are never scored."""


@dataclass(frozen=True)
class Parent:
    """A run that another was made from. It is told in full, so its folder is not needed afterwards."""

    run: str
    weights_sha256: str
    spec: "RunSpec"
    train_images: tuple[int, ...]
    folder: str | None = field(default=None, compare=False)
    """Where it was, if that was outside the results folder."""

    @property
    def argument(self) -> str:
        """As a command takes it."""
        return self.folder or self.run


MakingKind = Literal["init", "adapt", "average", "ensemble", "calibrate"]


@dataclass(frozen=True)
class Making:
    """How a run was made from others."""

    kind: MakingKind
    operation: MethodSpec
    parents: tuple[Parent, ...]

    def as_part(self, seed: int) -> MethodSpec:
        """As a row names it. Runs that were made alike from other seeds, or for other targets, have an equal one."""
        operation, specs = self.operation, [parent.spec for parent in self.parents]
        stated = {"from": specs[0].name} if self.kind == "init" else {}
        if self.kind == "init" or "trials" in operation.options:
            recipes: list[Any] = sorted({spec.recipe for spec in specs})
        else:
            recipes = [[spec.recipe, spec.seed - seed, spec.trial, spec.searched] for spec in specs]
            stated |= {"runs": str(len(specs))} if len(specs) > 1 else {}
        if len(names := list(dict.fromkeys(spec.name for spec in specs))) > 1:
            stated["of"] = ",".join(names)
        version = f"{operation.version}.{digest([recipes, operation.defaults])[:6]}"
        return MethodSpec(operation.name, version, operation.changes | stated)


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
    made: Making | None = None
    """For a run that was made from runs. Unless it trains, its method and conditions are its first parent's."""
    site: SiteSpec | None = None
    validation: tuple[DomainSpec, ...] = ()
    """The domains that select the checkpoint in place of the sources' validation splits. They never train."""

    @cached_property
    def id(self) -> str:
        """The hash of what differs from the defaults, so a field that is added later leaves old ids as they are."""
        protocol, made = options.changes(self.protocol), self.made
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
            "made": made and [made.kind, made.operation.name, made.operation.version, made.operation.resolved],
            "parents": made and [[parent.run, parent.weights_sha256] for parent in made.parents],
            "site": self.site and [self.site.fingerprint, self.site.trained],
        }
        return digest({key: value for key, value in identity.items() if value})[:12]

    @cached_property
    def parts(self) -> tuple[MethodSpec, ...]:
        """The method, its wrappers, and then each operation that led from there to this run."""
        if not self.made:
            return self.method, *self.wrappers
        before = (self.method, *self.wrappers) if self.trains else self.made.parents[0].spec.parts
        return *before, self.made.as_part(self.seed)

    @property
    def method_name(self) -> str:
        """The method as the user writes it, such as `dson+swad`."""
        return "+".join(part.name for part in (self.method, *self.wrappers))

    @property
    def name(self) -> str:
        """`method_name`, and for a run that was made from runs its operations too, as in `dson+swad+tent`."""
        return "+".join(part.name for part in self.parts)

    @property
    def version(self) -> str:
        return "+".join(part.version for part in self.parts)

    @property
    def variant(self) -> dict[str, Any]:
        """The options that differ from the defaults, with keys as in `--set`."""
        wrapped = {f"{part.name}.{key}": value for part in self.parts[1:] for key, value in part.changes.items()}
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

    @property
    def selecting_metric(self) -> str:
        """The protocol's, never a table's: `--metric` changes what is shown of a run, not which run is shown."""
        return "accuracy" if self.protocol.select == "last" else self.protocol.select

    @property
    def value_range(self) -> tuple[float, float] | None:
        """What is black and white in a deep image. Only a run on the user's own data can have a range of its own."""
        ends = self.dataset is None and self.data_options.get("range")
        return (ends[0], ends[1]) if ends else None

    # What it has from the runs that it was made from

    @property
    def trains(self) -> bool:
        return not self.made or self.made.kind == "init"

    @property
    def recipe(self) -> str:
        """The hash of how it was made, apart from its domains, seed and trial."""
        return digest([self.name, self.version, self.variant, options.changes(self.protocol), self.protocol_base])

    @cached_property
    def lineage(self) -> tuple["RunSpec", ...]:
        """This run and all its ancestors."""
        return self, *(spec for parent in (self.made.parents if self.made else ()) for spec in parent.spec.lineage)

    @property
    def members(self) -> tuple["RunSpec", ...]:
        """The trained runs whose networks its weights fill: one, or more for an ensemble."""
        if not self.made or self.trains:
            return (self,)
        parents = self.made.parents if self.made.kind == "ensemble" else self.made.parents[:1]
        return tuple(member for parent in parents for member in parent.spec.members)

    @property
    def started_from(self) -> str | None:
        """The hash of the weights that `--init` gave its backbone."""
        if not (made := self.members[0].made):
            return None
        (parent,) = made.parents
        return parent.spec.started_from if parent.spec.protocol.fixed_features else parent.weights_sha256

    def seen_in(self, dataset: str | None) -> set[str]:
        """The domains of the data set with this registered name that it, or any ancestor, trained on."""
        return {name for spec in self.lineage if spec.dataset == dataset for name in spec.source_names}

    def source_with(self, fingerprint: str) -> str | None:
        """The name under which it, or any ancestor, trained on a domain with these very images."""
        return next(
            (each.name for run in self.lineage for each in run.sources if each.fingerprint == fingerprint), None
        )

    @property
    def sites(self) -> tuple[SiteSpec, ...]:
        """Oldest first."""
        return tuple(dict.fromkeys(spec.site for spec in reversed(self.lineage) if spec.site))

    @property
    def trained_images(self) -> set[str]:
        return {short for site in self.sites for short in site.trained}

    @property
    def reads_target(self) -> bool:
        return any(spec.unlabelled or spec.site for spec in self.lineage)

    @property
    def may_validate_on_trained(self) -> bool:
        """A seed draws the split under `holdout`, and the other sources have a say in that of the user's own data."""

        def split(spec: RunSpec) -> tuple[Any, ...]:
            holdout = spec.conditions.holdout
            return holdout, holdout and spec.seed, spec.dataset is None and spec.sources

        return any(split(spec) != split(self) and set(spec.sources) & set(self.sources) for spec in self.lineage)

    @property
    def validation_notes(self) -> tuple[str, ...]:
        note = "Was made from a run with another validation split, so its validation scores may be too high."
        return (note,) if self.may_validate_on_trained else ()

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
