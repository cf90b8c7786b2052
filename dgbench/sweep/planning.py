"""From what the user asks for to every run of a sweep. Bad input stops here, before any long work."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, get_args

from dgbench.data.catalogue import open_dataset
from dgbench.dataset import Dataset, Role, find_domains, may_be
from dgbench.engine.adapt import Chosen
from dgbench.engine.like import Earlier
from dgbench.engine.plan import Plan, Request, choose_domains, draft, find_methods, method_specs, settled
from dgbench.errors import UserError, unknown
from dgbench.plugins import Registry
from dgbench.plumbing.choices import Select
from dgbench.plumbing.files import digest
from dgbench.spec import RunSpec, scoped
from dgbench.sweep import search
from dgbench.sweep.combining import combinations
from dgbench.sweep.halving import FEWEST
from dgbench.sweep.rows import RequestedRow, rows
from dgbench.tabulation import naming
from dgbench.workspace import PathLike, Workspace

log = logging.getLogger(__name__)

Domains = tuple[str, ...]
_ROLES: tuple[Role, Role] = ("source", "target")
MAX_RUNS = 100_000


@dataclass(frozen=True)
class Sweep:
    """The runs of one comparison, with the arguments of `dgbench sweep`. Pass it to `sweep`.

        Sweep("pacs", "bn,dson[shared=true]", seeds=3, protocol="short", grid={"protocol.steps": [200, 400]})

    Methods and domains are lists, or texts with commas. `settings` are as in `--set`, and `grid` gives each of its keys
    several values in turn. With `trials` above 1, each further trial draws its settings from the search ranges.
    """

    datasets: str | Sequence[str]
    methods: str | Sequence[str]
    seeds: int = 1
    trials: int = 1
    targets: str | Sequence[str] | None = None
    """Each is held out in turn. The default is every domain."""
    source: str | Sequence[str] | None = None
    """Train on just these, and score all the targets with one run."""
    single_source: bool = False
    """Train on each source alone."""
    protocol: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    select: Select = "source"
    first_seed: int = 0
    baseline: str | None = None
    """The row that the table will compare with. Planning only checks that its method is there."""
    like: PathLike | None = None
    """An earlier run. Its protocol, options and searched values apply wherever the fields above give none."""
    adapt: str | Sequence[str] = ()
    """Adaptations to score every run with as well, such as "t3a[keep=20],tent". Each gets tables of its own."""
    combine: str | Sequence[str] = ()
    """Any of "average", "greedy" and "ensemble". Each adds a row that combines the trials of every target and seed."""
    halving: bool = False
    """Compare the trials in rounds by source validation, and finish only the best."""


def plan_sweep(request: Sweep, workspace: Workspace) -> list[Plan]:
    """Every run once, seed by seed, so that a sweep that is cut short still fills a table."""
    if request.seeds < 1 or request.trials < 1 or request.first_seed < 0:
        raise UserError("--seeds and --trials must be at least 1, and --seed at least 0.")
    if request.select not in get_args(Select):
        raise unknown("selection rule", request.select, get_args(Select))
    combinations(request.combine, request.trials)
    if request.halving and request.trials <= FEWEST:
        raise UserError(f"--halving stops all but the best trials of a search. Add --trials with {FEWEST + 1} or more.")
    if request.halving and request.select != "source":
        raise UserError(
            f"--halving stops trials by source validation, and --select {request.select} must choose among them all. "
            "Leave out one of the two."
        )
    adaptations = [Chosen.for_scoring(text, workspace.registry) for text in naming.split(request.adapt)]
    earlier = None if request.like is None else Earlier.find(request.like, workspace)
    if earlier:
        earlier.mention_start(None, workspace)
    if earlier and earlier.spec.trial and request.trials > 1:
        raise UserError(
            f"Run {earlier.spec.id} is a trial of a search, and --like keeps its values. Leave out --trials."
        )
    planner = _Planner(
        replace(request, protocol=request.protocol or earlier.protocol) if earlier else request, workspace
    )
    all_rows = rows(request.methods, request.settings, request.grid, workspace.registry, workspace.said)
    datasets = [request.datasets] if isinstance(request.datasets, str) else request.datasets
    cells: list[tuple[Plan, list[search.Space]]] = []
    for dataset, asked in product(datasets, all_rows):
        row = asked
        if earlier:
            plugins = find_methods(row.method, workspace.registry)
            row = RequestedRow(row.method, earlier.settings(plugins, dataset, request.protocol, asked.settings))
        firsts = merged(list(planner.first_runs(dataset, row)))
        if earlier:
            firsts = [
                replace(each, spec=earlier.with_draws(each.spec, request.protocol, asked.settings)) for each in firsts
            ]
        spaces = search.spaces(firsts[0].spec, row.settings, workspace.registry) if request.trials > 1 else []
        if request.trials > 1 and not spaces:
            log.warning("Neither %s nor the protocol has a range left to search, so it gets one trial.", row.method)
        cells += [(first, spaces) for first in firsts if spaces or first.spec.role == "main"]
    methods = dict.fromkeys(first.spec.name for first, _ in cells)
    baseline = naming.parse(baseline_row(request.baseline, workspace.registry) or "")
    if request.baseline is not None and not (baseline and baseline.method in methods):
        raise unknown("baseline", request.baseline, methods, more="It must be one of --methods.")
    limit_runs(request.seeds * sum(request.trials if spaces else 1 for _, spaces in cells), "--seeds or --trials")

    trials = [
        Plan(replace(first.spec, trial=trial, searched=search.draw(spaces, trial)), first.targets) if trial else first
        for trial, (first, spaces) in product(range(request.trials), cells)
        if spaces or not trial
    ]
    seeds = range(request.first_seed, request.first_seed + request.seeds)
    drafts = [Plan(replace(run.spec, seed=seed), run.targets) for seed in seeds for run in trials]
    labels = tuple(dict.fromkeys(chosen.label for chosen in adaptations))
    paths = tuple(str(each.plugin.code.entry) for each in adaptations if each.plugin in workspace.registry.from_paths)
    return [
        replace(planned, adaptations=labels, adaptation_paths=paths) if planned.spec.role == "main" else planned
        for planned in merged(settled(drafts, workspace))
    ]


def limit_runs(count: int, flags: str) -> None:
    if count > MAX_RUNS:
        raise UserError(f"That is {count:,} runs, and a sweep takes {MAX_RUNS:,}. Lower {flags}.")


def baseline_row(baseline: str | None, registry: Registry) -> str | None:
    """Without aliases, which a run that was trained before they were given does not know."""
    if not (name := naming.parse(baseline or "")):
        return baseline
    plugins = registry.all("methods")
    titles = {plugin.title.text.lower(): plugin.name for plugin in plugins}
    name = name.without(titles | {alias: plugin.name for plugin in plugins for alias in (plugin.name, *plugin.aliases)})
    return naming.row_name(name.method, name.options) + ("" if name.version is None else f"@{name.version}")


def merged(plans: Sequence[Plan]) -> list[Plan]:
    """One plan for each run, with all the targets that were asked of it."""
    found: dict[str, Plan] = {}
    for planned in plans:
        earlier = found.get(planned.spec.id, planned)
        found[planned.spec.id] = Plan(earlier.spec, tuple(dict.fromkeys(earlier.targets + planned.targets)))
    return list(found.values())


class _Planner:
    """Reading the data is the slow part of planning, so it is done once for all the rows that share conditions."""

    def __init__(self, request: Sweep, workspace: Workspace) -> None:
        self._request, self._workspace = request, workspace
        self._specs: dict[str, RunSpec] = {}
        self._splits: dict[str, list[tuple[Domains, Domains]]] = {}

    def first_runs(self, dataset: str, row: RequestedRow) -> Iterator[Plan]:
        """A row's runs at seed 0 and trial 0, and their helpers."""
        request = self._request
        adapts = any(plugin.cls.adapts for plugin in find_methods(row.method, self._workspace.registry))
        data = scoped(row.settings, "data")
        if (key := digest([str(dataset), repr(data)])) not in self._splits:
            self._splits[key] = _splits(open_dataset(dataset, self._workspace, data), request)
        for sources, all_targets in self._splits[key]:
            for targets in [(target,) for target in all_targets] if adapts else [all_targets]:
                main = self._spec(dataset, row, sources, targets, adapts)
                yield Plan(main, targets)
                if request.select != "leave-one-out" or request.trials == 1:
                    continue
                if main.validation:
                    raise UserError(f"{dataset} has a domain of its own to select on. Leave out --select.")
                if len(sources) < 2:
                    raise UserError("--select leave-one-out needs at least two sources. Use --select source.")
                # Some data options are settled from the sources, and a helper must have its main run's.
                alike = RequestedRow(row.method, row.settings | {f"data.{k}": v for k, v in main.data_options.items()})
                for held in sources:
                    rest, unseen = tuple(name for name in sources if name != held), tuple(sorted((*targets, held)))
                    helper = self._spec(dataset, alike, rest, targets, adapts)
                    yield Plan(replace(helper, role="helper"), unseen)

    def _spec(self, dataset: str, row: RequestedRow, sources: Domains, targets: Domains, adapts: bool) -> RunSpec:
        plugins = find_methods(row.method, self._workspace.registry)
        method, *wrappers = method_specs(plugins, row.settings)
        conditions = repr([scoped(row.settings, prefix) for prefix in ("protocol", "data")])
        own_files = [str(plugin.file) for plugin in plugins if not plugin.built_in]
        key = digest([str(dataset), sources, targets, adapts, conditions, own_files])
        if key not in self._specs:
            request = Request(row.method, dataset, sources, targets, self._request.protocol, settings=row.settings)
            self._specs[key] = draft(request, self._workspace).spec
        return replace(self._specs[key], method=method, wrappers=tuple(wrappers))


def _splits(dataset: Dataset, request: Sweep) -> list[tuple[Domains, Domains]]:
    """The sources and the targets of each run of a row."""
    sources, targets = (
        may_be(role, dataset.domains) if given is None else find_domains(dataset.domains, given)
        for role, given in zip(_ROLES, (request.source, request.targets), strict=True)
    )
    splits: list[tuple[Domains, Domains]]
    if request.single_source:
        splits = [((source,), tuple(name for name in targets if name != source)) for source in sources]
    elif request.source is not None:
        splits = [choose_domains(dataset, request.source, request.targets)]
    else:
        splits = [choose_domains(dataset, None, [target]) for target in targets]
    if not (scored := [split for split in splits if split[1]]):
        raise UserError(f"No domain of {dataset.name} is left to score. Take one out of --source.")
    return scored
