"""From what the user asks for to a `RunSpec`. Bad input stops here, before any long work."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dgbench import brackets, options, protocols
from dgbench.data.catalogue import open_dataset, shares_files
from dgbench.data.download.damage import damage_error, find_damage
from dgbench.data.feed.cache import is_cached
from dgbench.data.index import DomainIndex, class_list, flaws, index_domains, pixel_flaws
from dgbench.data.index.splits import source_rows
from dgbench.data.own.site import open_site
from dgbench.dataset import Dataset, Role, find_domains, may_be, with_role
from dgbench.engine.derived.parents import Finished
from dgbench.engine.like import Earlier
from dgbench.engine.provenance import cost_of_edits, own_plugins
from dgbench.errors import UserError, offered, unknown
from dgbench.nn import weights
from dgbench.plugins import Plugin, Registry
from dgbench.plumbing.notices import say_once
from dgbench.plumbing.words import count
from dgbench.results.defaults import set_apart
from dgbench.results.records import RunRecord
from dgbench.results.store import Store
from dgbench.spec import DomainSpec, Labels, Making, MethodSpec, RunSpec, scoped
from dgbench.workspace import PathLike, Workspace
from dgbench.wrapper import Wrapper


@dataclass(frozen=True)
class Request:
    """One run to train, with the arguments of `dgbench train`. Pass it to `dgbench.run`.

        Request("dson", "pacs", target="sketch", protocol="short", settings={"protocol.steps": 100})

    `dataset` is a registered name, or the path of your own folder or sheet. `source` and `target` are lists of domains,
    or texts with commas, and whichever you leave out is the rest. `protocol` is a name or a TOML file; the default is
    the data set's.
    """

    method: str
    dataset: str = "pacs"
    source: str | Sequence[str] | None = None
    target: str | Sequence[str] | None = None
    protocol: str | None = None
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    """As in `--set`: a bare key is the method's, and others start with `protocol.`, `data.` or a wrapper's name."""
    like: PathLike | None = None
    """An earlier run. Its protocol, options and searched values apply wherever the fields above give none."""
    init: PathLike | None = None
    """A finished run whose weights it starts from."""
    unlabelled: PathLike | None = None
    """A folder or sheet of a new site's images, for a method that adapts during training, such as `bn+tcl`."""


@dataclass(frozen=True)
class Plan:
    spec: RunSpec
    targets: tuple[str, ...]
    branches: tuple[str, ...] = ()
    """The sources whose branches are also scored alone."""
    adaptations: tuple[str, ...] = ()
    """The labels of the adaptations that the targets are also scored with."""
    adaptation_paths: tuple[str, ...] = ()
    """The user's files that those come from."""
    parents: tuple[str, ...] = ()
    """The folders of the runs that it is made from, which are otherwise looked for in the results folder."""
    until: int | None = None
    """The step at which it pauses, if it is not to be finished yet."""

    @property
    def plugin_paths(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.spec.labels.plugin_paths, *self.adaptation_paths)))


def plan(request: Request, workspace: Workspace) -> Plan:
    if request.like is None:
        return settled([draft(request, workspace)], workspace)[0]
    earlier, plugins = Earlier.find(request.like, workspace), find_methods(request.method, workspace.registry)
    earlier.mention_start(request.init, workspace)
    settings = earlier.settings(plugins, request.dataset, request.protocol, request.settings)
    drafted = draft(replace(request, protocol=request.protocol or earlier.protocol, settings=settings), workspace)
    spec = earlier.with_draws(drafted.spec, request.protocol, request.settings)
    return settled([replace(drafted, spec=spec)], workspace)[0]


def settled(drafts: Sequence[Plan], workspace: Workspace) -> list[Plan]:
    """The plans with their final ids, which no stored run with other values has. Says what an edit has cost."""
    say_once(cost_of_edits((each.spec for each in drafts), workspace.registry, workspace.results), workspace.said)
    store, plans = Store(workspace.results), []
    for planned in drafts:
        spec, differences = set_apart(planned.spec, store)
        notices = (f"Earlier runs were trained with {each}. They stay, and are not reused." for each in differences)
        say_once(notices, workspace.said)
        plans.append(replace(planned, spec=spec))
    records = (store.folder(each.spec.id).intact_record() for each in plans if each.spec.wrappers)
    say_once(
        (note for record in records if record for note in selected_otherwise(record, workspace.registry)),
        workspace.said,
    )
    return plans


def selected_otherwise(record: RunRecord, registry: Registry) -> list[str]:
    """A note for each wrapper whose `predict` 0.1.0 left out when it validated the run."""
    plugins = own_plugins(record.spec, registry) if record.spec.wrappers and record.is_of_first_release() else []
    return [
        f"Stored runs of {record.spec.name} were validated and selected without the predictions of {plugin.name}. "
        "--force trains them anew."
        for plugin in plugins
        if issubclass(plugin.cls, Wrapper)
        and plugin.cls.predict is not Wrapper.predict
        and plugin.cls.validate is Wrapper.validate
    ]


def draft(request: Request, workspace: Workspace) -> Plan:
    """The plan, whatever the results folder holds."""
    settings = dict(request.settings)
    if request.seed < 0:
        raise UserError(f"Seeds count from 0, so --seed cannot be {request.seed}.")
    plugins = find_methods(request.method, workspace.registry)
    method, *wrappers = method_specs(plugins, settings)
    dataset = open_dataset(request.dataset, workspace, scoped(settings, "data"))
    everything = request.unlabelled is not None and request.source is None and request.target is None
    sources, targets = choose_domains(dataset, "all" if everything else request.source, request.target)
    earlier = None if request.init is None else Finished.find(request.init, workspace)
    if earlier:
        require_other_files(earlier.spec, dataset, workspace)
        targets = _unseen_by(earlier, dataset, targets, named=request.target is not None)
    adapts = any(plugin.cls.adapts for plugin in plugins)
    if request.unlabelled is not None and not adapts:
        raise UserError(
            f"{request.method} reads no unlabelled images. Write {request.method}+tcl, or leave out --unlabelled and "
            "use `dgbench adapt` afterwards."
        )
    if (adapts := adapts and request.unlabelled is None) and len(targets) != 1:
        raise UserError(
            f"{request.method} adapts to one unlabelled domain. Name exactly one with --target, or a folder with "
            "--unlabelled."
        )

    registered = dataset.registered_name
    recipe = protocols.load(request.protocol or dataset.protocol, registered or protocols.OWN_DATA)
    check_sections(recipe, dataset, workspace)
    protocol, overrides = protocols.resolve(recipe, scoped(settings, "protocol"), dataset.forbids)
    dataset.fit_options(sources)
    validation = with_role(dataset.domains, "validation")
    indices = index_domains(dataset, sources, (*validation, *targets), workspace.cache, workspace.said)
    for name in targets:
        if earlier and (twin := earlier.spec.source_with(indices[name].fingerprint)):
            raise UserError(
                f"{name} holds the very images of {twin}, which run {earlier.record.id} has trained on, so a run that "
                f"starts from it cannot hold {name} out. Name another --target."
            )
    undecoded = [index for index in indices.values() if not is_cached(index, protocol, workspace.cache)]
    if damage := find_damage(undecoded, workspace.cache):
        raise damage_error(dataset, damage)
    pretrained = weights.find(protocol.weights, protocol.backbone, workspace.data / "weights")
    protocol = replace(protocol, weights=pretrained.name if pretrained else "none")
    if "weights" in overrides:
        overrides["weights"] = protocol.weights

    used = [*plugins, workspace.registry.get("datasets", registered)] if registered else plugins
    spec = RunSpec(
        method=method,
        wrappers=tuple(wrappers),
        dataset=registered,
        data_options=options.changes(dataset.options),
        data_defaults=options.recorded(dataset.Options()),
        data_version=dataset.plugin_version if any(index.generator for index in indices.values()) else None,
        sources=tuple(DomainSpec(name, indices[name].fingerprint) for name in sources),
        validation=tuple(DomainSpec(name, indices[name].fingerprint) for name in validation),
        unlabelled=DomainSpec(targets[0], indices[targets[0]].fingerprint) if adapts else None,
        classes=class_list(dataset, [indices[name] for name in sources]),
        forbids=tuple(sorted(dataset.forbidden(protocol.augment))),
        protocol=protocol,
        protocol_base=recipe.base,
        weights=pretrained.sha256 if pretrained else None,
        seed=request.seed,
        labels=Labels(
            dataset=dataset.name,
            protocol=recipe.name,
            protocol_version=recipe.version,
            overrides=overrides,
            dataset_path=str(dataset.location) if dataset.location else None,
            protocol_path=str(recipe.path) if recipe.path else None,
            weights_path=str(pretrained.path) if pretrained and pretrained.path else None,
            plugin_paths=tuple(dict.fromkeys(str(p.code.entry) for p in used if p in workspace.registry.from_paths)),
        ),
    )
    if not dataset.curated:
        _review(spec, [indices[name] for name in sources], [indices[name] for name in targets], workspace.said)
    if request.unlabelled is not None:
        site = open_site(request.unlabelled, spec, workspace.cache, workspace.said)
        spec = replace(spec, site=site.spec(), labels=replace(spec.labels, site_path=str(site.path)))
    if earlier:
        return Plan(_started_from(earlier, spec, workspace), targets, parents=(str(earlier.folder.path),))
    return Plan(spec, targets)


def require_other_files(spec: RunSpec, dataset: Dataset, workspace: Workspace) -> None:
    for name in dict.fromkeys(run.dataset for run in spec.lineage):
        if shares_files(dataset, name, workspace):
            raise UserError(
                f"{dataset.name} draws on the same files as {name}, so run {spec.id} may have trained on its "
                f"targets' images. Train on {dataset.name} itself."
            )


def _unseen_by(earlier: Finished, dataset: Dataset, targets: tuple[str, ...], named: bool) -> tuple[str, ...]:
    seen = earlier.spec.seen_in(dataset.registered_name)
    for name in seen.intersection(targets) if named else ():
        raise UserError(
            f"Run {earlier.record.id} has trained on {name}, so a run that starts from it cannot hold {name} out. "
            "Give --init a run with the same target."
        )
    return tuple(name for name in targets if name not in seen)


def _started_from(earlier: Finished, spec: RunSpec, workspace: Workspace) -> RunSpec:
    theirs, run = earlier.spec, earlier.record.id
    if len(theirs.members) > 1:
        raise UserError(f"Run {run} is an ensemble, so it has no one set of weights. Give --init one of its members.")
    if (theirs.protocol.backbone, theirs.weights) != (spec.protocol.backbone, spec.weights):
        flags = (
            f"--backbone {theirs.protocol.backbone} --weights {theirs.labels.weights_path or theirs.protocol.weights}"
        )
        raise UserError(f"Run {run} began with another backbone or other pretrained weights. Pass {flags}.")
    if theirs.classes != spec.classes:
        say_once([f"Run {run} has other classes, so only its backbone is taken."], workspace.said, logging.INFO)
    return replace(spec, made=Making("init", MethodSpec("init", "1"), (earlier.as_parent(workspace),)))


def _review(spec: RunSpec, sources: list[DomainIndex], targets: list[DomainIndex], said: set[str]) -> None:
    """Say how domains that nobody has curated will be used, and where they do not fit together."""
    holdout = spec.protocol.holdout
    say_once(flaws.of_sources(sources, source_rows(sources, False, holdout, spec.seed), spec.classes, holdout), said)
    for index in (*sources, *targets):
        say_once(pixel_flaws.range_used(index), said, logging.INFO)
    for target in targets:
        say_once(flaws.of_target(target, sources, spec.classes, holdout), said)
    if holdout:
        return
    for indices, use in (
        (sources, "As a source, {} leaves out its {}."),
        (targets, "As a target, {} is scored on its {}."),
    ):
        for index in indices:
            if number := index.splits.count("test"):
                say_once([use.format(index.name, count(number, "test image"))], said, logging.INFO)


def check_sections(recipe: protocols.Recipe, dataset: Dataset, workspace: Workspace) -> None:
    """Refuse a `[datasets]` section that was meant for this data and misses it, and warn of one that matches none."""
    if recipe.sections:
        known = {plugin.name: plugin.aliases for plugin in workspace.registry.all("datasets")}
        say_once(protocols.idle_sections(recipe, dataset.registered_name, dataset.name, known), workspace.said)


def find_methods(name: str, registry: Registry) -> list[Plugin]:
    """The method and then the wrappers in a name such as `dson+swad`."""
    method, *wrappers = (registry.get("methods", part) for part in brackets.parts(name))
    if issubclass(method.cls, Wrapper):
        raise UserError(f"{method.name} goes around another method. Write METHOD+{method.name}.")
    for wrapper in wrappers:
        if not issubclass(wrapper.cls, Wrapper):
            raise UserError(
                f"{wrapper.name} is a method, not a wrapper, so it cannot follow a '+'. Train it by itself."
            )
        if wrappers.count(wrapper) > 1:
            raise UserError(f"'{name}' has {wrapper.name} twice. Leave out one.")
    return [method, *wrappers]


def choose_domains(
    dataset: Dataset, source: str | Sequence[str] | None, target: str | Sequence[str] | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The sources and the targets. Whichever is not given is the rest, or those with that role if roles are fixed."""
    names = [domain.name for domain in dataset.domains]
    if dataset.location and len(names) == 1 and source is None:
        raise UserError(
            f"{dataset.location} holds one domain, {names[0]}, so none can be held out. Give each domain a folder, as "
            f"in <domain>/<class>/<image>, or its name in a sheet. To train on this one, pass it as --source."
        )
    if source is None and target is None and not with_role(dataset.domains, "target"):
        raise UserError(f"Name the domain to hold out with --target, or give --source. Choose from: {offered(names)}.")
    sources, targets = (() if given is None else find_domains(dataset.domains, given) for given in (source, target))
    if both := [name for name in targets if name in sources]:
        raise UserError(f"{', '.join(both)} cannot be both a source and a target. Take it out of --source or --target.")
    sources, targets = (
        _in_role(dataset, "source", None if source is None else sources, targets),
        _in_role(dataset, "target", None if target is None else targets, sources),
    )
    if not sources:
        raise UserError("No domain is left to train on. Take one out of --target.")
    return sources, targets


def _in_role(dataset: Dataset, role: Role, given: tuple[str, ...] | None, taken: Sequence[str]) -> tuple[str, ...]:
    allowed = may_be(role, dataset.domains)
    for name in (name for name in given or () if name not in allowed):
        raise UserError(
            f"{dataset.name} fixes its domains' roles, and {name} is not a {role}. "
            f"Leave out --{role}, or choose from: {offered(allowed)}."
        )
    return tuple(name for name in allowed if name not in taken) if given is None else given


def method_specs(plugins: list[Plugin], settings: dict[str, Any]) -> list[MethodSpec]:
    prefixes = ["", *(wrapper.name for wrapper in plugins[1:])]
    own = options.flatten(plugins[0].cls.Options())
    protocol_keys = options.flatten(protocols.Protocol())
    for key in settings:
        prefix, dot, _ = key.partition(".")
        if key not in own and (meant := [name for name in protocol_keys if key in (name, name.rpartition(".")[2])]):
            raise UserError(
                f"{plugins[0].name} has no option '{key}', but the protocol has. Write protocol.{meant[0]}."
            )
        if dot and prefix not in ("protocol", "data", *prefixes[1:]):
            more = "A key without a prefix names an option of the method."
            raise unknown("--set prefix", prefix, ["protocol", "data", *prefixes[1:]], more=more)
    specs = []
    for plugin, prefix in zip(plugins, prefixes, strict=True):
        chosen = options.apply(plugin.cls.Options(), scoped(settings, prefix), f"{plugin.name} option")
        specs.append(
            MethodSpec(plugin.name, plugin.version, options.changes(chosen), options.recorded(plugin.cls.Options()))
        )
    return specs
