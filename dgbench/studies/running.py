"""`dgbench reproduce` as functions: plan a study's runs, train those that are missing, and compare."""

import logging
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from dgbench.data.index import index_domain
from dgbench.engine.device import Runtime
from dgbench.engine.inputs import scored_images
from dgbench.engine.plan import Plan, find_methods
from dgbench.engine.reopen import dataset_of
from dgbench.errors import UserError
from dgbench.plugins import Registry
from dgbench.plumbing.choices import Keep
from dgbench.plumbing.files import digest
from dgbench.plumbing.words import count
from dgbench.results.store import Store, StoredRun
from dgbench.spec import RunSpec
from dgbench.studies import loading
from dgbench.studies.compare import Comparison, Setting, compare, with_drops
from dgbench.studies.outline import Outline, Reproduction, outline
from dgbench.studies.schema import Study, StudyRow
from dgbench.sweep import Local, Summary, Survey, Sweep, execute, plan_sweep, survey
from dgbench.sweep.launchers import Launcher
from dgbench.sweep.planning import limit_runs, merged
from dgbench.tabulation.find import present_titles
from dgbench.tabulation.naming import row_name
from dgbench.tabulation.table import by
from dgbench.tabulation.titles import retitled
from dgbench.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass
class PartPlan:
    outline: Outline
    sizes: dict[str, int]
    """For each run that it needs, the images of one step. Known without the data."""
    plans: list[Plan] = field(default_factory=list)
    branches: dict[str, set[str]] = field(default_factory=dict)
    obstacle: str | None = None
    """Why it cannot be run here."""


@dataclass(frozen=True)
class StudyPlan:
    study: Study
    parts: list[PartPlan]
    survey: Survey
    """Of the parts that have no obstacle."""

    def as_dict(self) -> dict[str, Any]:
        runs = {key: (each.outline.protocol.steps, size) for each in self.parts for key, size in each.sizes.items()}
        surveyed = self.survey.as_dict()
        blocked = {key for each in self.parts if each.obstacle for key in each.sizes}
        return {
            "study": self.study.name,
            "runs": surveyed["runs"] + len(blocked),
            **{key: surveyed[key] for key in ("done", "to_do", "anew", "results_bytes", "cache_bytes")},
            "blocked": len(blocked),
            "steps": sum(steps for steps, _ in runs.values()),
            "images": sum(steps * size for steps, size in runs.values()),
            "parts": [
                {
                    "part": each.outline.number,
                    "title": each.outline.part.title or None,
                    "dataset": each.outline.dataset.name,
                    "methods": list(dict.fromkeys(row.method for row in each.outline.part.trained)),
                    "runs": len(each.sizes),
                    "departures": list(each.outline.departures),
                    "obstacle": each.obstacle,
                }
                for each in self.parts
            ],
        }

    def __str__(self) -> str:
        facts, whose = self.as_dict(), loading.whose(self.study)
        lines = [": ".join(filter(None, [self.study.name, self.study.description]))]
        for each, own in zip(self.parts, facts["parts"], strict=True):
            protocol = each.outline.protocol
            lines.append(
                f"{each.outline}: {count(own['runs'], 'run')} of {count(protocol.steps, 'step')}, with "
                f"{protocol.backbone} at {protocol.pixels}: {', '.join(own['methods'])}."
            )
            if own["departures"]:
                lines.append(f"  This is not the {whose} setting: {'; '.join(own['departures'])}.")
            if each.obstacle:
                lines.append(f"  It cannot run yet: {each.obstacle}")
        lines.append(f"In all: {count(facts['runs'], 'run')}, {facts['steps']:,} steps, {facts['images']:,} images.")
        if self.survey.plans and any(each.obstacle for each in self.parts):
            lines.append("The plan below counts only the parts that can run.")
        return "\n".join([*lines, str(self.survey)] if self.survey.plans else lines)


@dataclass(frozen=True)
class Reproduced:
    """What `dgbench.reproduce` gives. `summary.raise_for_failures()` raises if any of its runs failed."""

    comparisons: list[Comparison]
    """One for each part whose data is there."""
    summary: Summary


def plan_study(
    request: Reproduction,
    workspace: Workspace | None = None,
    *,
    keep: Keep = "all",
    force: bool = False,
    strict: bool = False,
) -> StudyPlan:
    """A part without its data is an obstacle and no error. Unless `strict`, so is one that lacks its weights."""
    workspace = workspace or Workspace()
    study, outlines = outline(request, workspace)
    of_a_seed = [_sizes(each, study, workspace.registry) for each in outlines]
    limit_runs(request.seeds * len({key for sizes in of_a_seed for key in sizes}), "--seeds")
    parts = [
        PartPlan(each, {f"{key} {seed}": size for key, size in sizes.items() for seed in range(request.seeds)})
        for each, sizes in zip(outlines, of_a_seed, strict=True)
    ]
    for each in parts:
        name = each.outline.dataset.name
        if not each.outline.downloaded:
            each.obstacle = f"{name} is not in {workspace.data}. Run `dgbench download {name}`, or pass --data."
            continue
        try:
            _plan(each, study, request, workspace)
        except UserError as error:
            if strict:
                raise UserError(f"{each.outline}: {error}") from None
            each.plans, each.obstacle = [], str(error)
    # Seed by seed and row by row, so that a study that is cut short still has whole rows.
    plans = merged(sorted((planned for each in parts for planned in each.plans), key=lambda p: p.spec.seed))
    alone = by([pair for each in parts for pair in each.branches.items()], lambda pair: pair[0])
    branches = {run: tuple(sorted({name for _, names in pairs for name in names})) for run, pairs in alone.items()}
    return StudyPlan(study, parts, survey(plans, workspace, keep=keep, force=force, branches=branches))


def reproduce(
    request: Reproduction,
    workspace: Workspace | None = None,
    runtime: Runtime | None = None,
    launcher: Launcher | None = None,
    *,
    keep: Keep = "all",
    force: bool = False,
) -> Reproduced:
    """Train the runs that a study lacks, and set our values beside the published ones.

        done = dgbench.reproduce(Reproduction("dson-table8", seeds=3))
        print(done.comparisons[0].lines[0].values["sketch"].difference)

    `workspace` says where the data and the results are, `runtime` which device to use, and `launcher` where the runs
    train: by default in worker processes, so a script needs `if __name__ == "__main__":`. `keep` is which weights stay
    ("all", "selected" or "none"), and `force` trains finished runs anew.

    A part whose data is not there is left out, with a note. A run that fails does not stop the others. The values are
    of the study's own settings and trials, even where the results hold a longer search.
    """
    workspace, runtime, launcher = workspace or Workspace(), runtime or Runtime(), launcher or Local()
    launcher.check(runtime)
    planned = plan_study(request, workspace, keep=keep, force=force, strict=True)
    if not planned.survey.plans:
        raise UserError("\n".join(dict.fromkeys(str(each.obstacle) for each in planned.parts)))
    log.info("%s", planned)
    summary = execute(planned.survey, workspace, runtime, launcher)
    now = present_titles(workspace)
    stored = [replace(run, record=retitled(run.record, now)) for run in Store(workspace.results).runs()]
    found = with_drops([_compared(planned.study, each, stored, workspace) for each in planned.parts if each.plans])
    if skipped := [each for each in planned.parts if each.obstacle]:
        notes = [f"{each.outline} is left out, since its data is not there." for each in skipped]
        found[-1] = replace(found[-1], notes=(*found[-1].notes, *notes))
    return Reproduced(found, summary)


def _sizes(part: Outline, study: Study, registry: Registry) -> dict[str, int]:
    sizes: dict[str, int] = {}
    conditions = [part.part.dataset, repr(part.dataset.options), repr(part.protocol)]
    for (method, sources), wanted in part.wanted(study).items():
        adapts = any(plugin.cls.adapts for plugin in find_methods(StudyRow(method).name.method, registry))
        limit_runs(wanted.trials, "the study's trials")
        for unlabelled, trial in product(wanted.targets if adapts else [""], range(wanted.trials)):
            sizes[digest([conditions, method, sources, unlabelled, trial])] = len(sources) * part.protocol.batch_size
    return sizes


def _plan(each: PartPlan, study: Study, request: Reproduction, workspace: Workspace) -> None:
    part, wanted = each.outline.part, each.outline.wanted(study)
    found: dict[tuple[str, tuple[str, ...]], list[Plan]] = {key: [] for key in wanted}
    # Planning reads the data, so the methods that share a split are planned together.
    splits = by(wanted, lambda key: (key[1], tuple(sorted(wanted[key].targets)), wanted[key].trials))
    for (sources, targets, trials), keys in splits.items():
        sweep = Sweep(
            part.dataset,
            [method for method, _ in keys],
            request.seeds,
            trials,
            targets=targets,
            source=sources,
            protocol=request.protocol or study.protocol,
            settings=part.set,
            first_seed=request.first_seed,
        )
        for planned in plan_sweep(sweep, workspace):
            key = row_name(planned.spec.name, planned.spec.variant), sources
            found[key].append(planned)
            each.branches[planned.spec.id] = wanted[key].branches
    each.plans = [planned for plans in found.values() for planned in plans]


def _first_trial(spec: RunSpec) -> str:
    return replace(spec, trial=0, searched={}).id


def _compared(study: Study, each: PartPlan, stored: list[StoredRun], workspace: Workspace) -> Comparison:
    # The later trials of a search are among them, so that the comparison can say that it leaves them out.
    ids = {planned.spec.id for planned in each.plans}
    searched = {(_first_trial(planned.spec), planned.spec.trial) for planned in each.plans}
    firsts = {run.id: first for run in stored if (first := _first_trial(run.record.spec)) in ids}
    runs = [
        run
        for run in stored
        if run.id in ids or (run.id in firsts and (firsts[run.id], run.record.spec.trial) not in searched)
    ]
    spec = each.plans[0].spec
    fingerprints = {source.name: source.fingerprint for planned in each.plans for source in planned.spec.sources}
    dataset, targets = dataset_of(spec, workspace), {name for planned in each.plans for name in planned.targets}
    indices = {name: index_domain(dataset, name, workspace.cache) for name in targets}
    fingerprints = {name: index.fingerprint for name, index in indices.items()} | fingerprints
    images = {name: scored_images(index, spec) for name, index in indices.items()}
    setting = Setting(spec, each.outline.domains, fingerprints, each.outline.departures, images)
    return compare(study, each.outline.part, setting, runs, each.outline.whole)
