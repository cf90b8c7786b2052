"""The archive's first page: the commands that print its tables and repeat its runs, and what they ran on."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from jinja2 import Template

from dgbench.plumbing.words import count
from dgbench.results import sources
from dgbench.results.records import RunRecord
from dgbench.tabulation.find import tables_of
from dgbench.tabulation.select.commands import command_of
from dgbench.tools.pack.choosing import Subject
from dgbench.tools.pack.staging import RESULTS, Stage
from dgbench.workspace import Workspace

_TEMPLATE = Path(__file__).with_name("readme.md.jinja")


def readme(stage: Stage, subjects: Mapping[str, Subject], protocol: list[str]) -> str:
    """`subjects` are by what the archive calls them, and `protocol` is that flag, if it was given."""
    records = list(stage.records.values())
    imported = sum(len(subject.imported) for subject in subjects.values())
    reruns = (line for name, subject in subjects.items() for line in _reruns(stage, name, subject, protocol))
    plugins = {
        (key.partition("/")[2], version, f"`{sources.entry_of(source).as_posix()}`")
        for record in records
        for source in record.code
        for key, version in source.manifest.versions.items()
    }
    return Template(_TEMPLATE.read_text("utf-8"), trim_blocks=True).render(
        runs=count(len(records) + imported, "run"),
        tables=[shlex.join(["dgbench", "table", name, *protocol, "--results", RESULTS]) for name in subjects],
        needs=list(dict.fromkeys(line for record in records for line in _needs(record))),
        reruns=[f"{line} --results rerun" for line in dict.fromkeys(reruns)],
        derived=any(record.spec.made for record in records),
        plugins=sorted(plugins),
        environments=[f"{count(n, 'run')}: {made}." for made, n in sorted(Counter(map(_made, records)).items())],
    )


def _reruns(stage: Stage, name: str, subject: Subject, protocol: list[str]) -> Iterator[str]:
    records = sorted((stage.records[run.id] for run in subject.all_runs), key=lambda record: record.written)
    if subject.study:
        seeds = [record.spec.seed for record in records]
        words = ["dgbench", "reproduce", name, *protocol, "--seeds", str(max(seeds) - min(seeds) + 1)]
        words += ["--seed", str(min(seeds))] if min(seeds) else []
        # A plugin that declares its version may have been edited between runs, and only one copy can be loaded.
        newest = {Path(path).name: path for record in records for path in record.spec.labels.plugin_paths}
        yield shlex.join([*words, *(word for path in newest.values() for word in ("--plugin", path))])
        return
    select = "leave-one-out" if any(record.spec.role == "helper" for record in records) else "source"
    packed = Workspace(results=stage.folder / RESULTS)
    steps = [(run.id, [command_of(stage.records[run.id], run.evaluations)]) for run, _ in subject.ancestors]
    for table in tables_of([record.id for record in records], select=select, workspace=packed):
        cells = (cell for row in table.rows for cell in row.cells.values() if cell.seeds)
        steps += [(next(iter(cell.seeds.values())).trials[0].run, cell.commands()) for cell in cells]
    for _, lines in sorted(steps, key=lambda step: len(stage.records[step[0]].spec.lineage)):  # parents first
        yield from (line.replace(" --like ", f" --like {RESULTS}/runs/") for line in lines)


def _needs(record: RunRecord) -> Iterator[str]:
    labels = record.spec.labels
    if labels.dataset_path:
        yield f"Put the data set at `{labels.dataset_path}`."
    elif not record.dataset.synthetic:
        own = [source for source in record.code if f"datasets/{record.spec.dataset}" in source.manifest.versions]
        plugins: Sequence[str] = [word for each in own for word in ("--plugin", sources.entry_of(each).as_posix())]
        yield f"Run `{shlex.join(['dgbench', 'download', labels.dataset, *plugins])}`."
    if labels.site_path:
        yield f"Put the new site's images at `{labels.site_path}`."
    if labels.weights_path:
        yield f"Put the pretrained weights at `{labels.weights_path}`."


def _made(record: RunRecord) -> str:
    environment = record.environment
    versions = ", ".join(f"{library} {version}" for library, version in environment.versions.items())
    return f"{versions}, on {environment.hardware} ({environment.arithmetic()})"
