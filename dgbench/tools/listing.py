"""What `dgbench list` shows, as plain records."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from dgbench import brackets, options, protocols
from dgbench.dataset import find_domain
from dgbench.errors import UserError
from dgbench.plugins import Plugin, Registry
from dgbench.plumbing.files import user_path
from dgbench.results.records import RunRecord
from dgbench.results.store import Store, StoredRun
from dgbench.studies import loading
from dgbench.tabulation import naming

Records = list[dict[str, Any]]
_OF_RUNS = ("status", "method", "variant", "dataset", "protocol", "sources", "seed", "val_accuracy")


def list_methods(registry: Registry, name: str | None = None) -> Records:
    """All of them, or those in a name such as `dson+swad`."""
    from dgbench.wrapper import Wrapper

    named = [registry.get("methods", part) for part in brackets.parts(name.removeprefix("+"))] if name else []
    return [
        {
            "name": plugin.name,
            "version": plugin.version,
            "wrapper": issubclass(plugin.cls, Wrapper),
            "options": options.flatten(plugin.cls.Options()),
            "description": plugin.summary,
            "title": plugin.title.text,
            "aliases": list(plugin.aliases),
            "family": plugin.family,
            "bibtex": plugin.title.bibtex,
        }
        for plugin in named or registry.all("methods")
    ]


def list_adaptations(registry: Registry) -> Records:
    return [
        {
            "name": plugin.name,
            "version": plugin.version,
            "needs_labels": plugin.cls.needs_labels,
            "options": options.flatten(plugin.cls.Options()),
            "description": plugin.summary,
        }
        for plugin in registry.all("adaptations")
    ]


def list_datasets(registry: Registry, data: Path) -> Records:
    return [
        {
            "name": plugin.name,
            "domains": [domain.name for domain in plugin.cls.domains],
            "classes": plugin.cls.classes and len(plugin.cls.classes),
            "protocol": plugin.cls.protocol,
            "options": options.flatten(plugin.cls.Options()),
            "downloaded": _downloaded(plugin, data),
            "tested_on": plugin.cls.tested_on,
            "synthetic": plugin.cls.synthetic,
            "licence": plugin.cls.licence,
            "citation": plugin.cls.citation,
            "description": plugin.summary,
        }
        for plugin in registry.all("datasets")
    ]


def _downloaded(plugin: Plugin, data: Path) -> str | None:
    """yes, partly or no; None if there is nothing to download."""
    dataset = plugin.cls(data / plugin.name, plugin.cls.Options())
    present = [(dataset.root / part.folder).is_dir() for part in dataset.parts() if not part.optional]
    return None if not present else "yes" if all(present) else "partly" if any(present) else "no"


def list_protocols() -> Records:
    return [
        {
            "name": recipe.name,
            "version": recipe.version,
            "description": recipe.description,
            "settings": options.flatten(recipe.protocol),
        }
        for recipe in map(protocols.load, protocols.names())
    ]


def list_studies() -> Records:
    return [
        {
            "name": study.name,
            "datasets": list(dict.fromkeys(part.dataset for part in study.parts)),
            "protocol": study.protocol,
            "methods": list(dict.fromkeys(row.method for part in study.parts for row in part.rows)),
            "citation": study.citation,
            "description": study.description,
        }
        for study in map(loading.load_study, loading.names())
    ]


def list_runs(results: Path, **wanted: str | int | None) -> Records:
    """Oldest first. `wanted` may give a `dataset`, `method`, `protocol`, `target`, `status` and `seed`."""
    runs = sorted(Store(results).runs(), key=lambda run: run.record.written)
    for key, value in wanted.items():
        runs = runs if value is None else _having(runs, key, str(value))
    return list(map(_run, runs))


def _run(run: StoredRun) -> dict[str, Any]:
    record, scores = run.record, run.target_evaluations(run.record.selected)
    return (
        {"name": record.id}
        | {key: value for key, value in record.facts().items() if key in _OF_RUNS}
        | {"overrides": record.spec.labels.overrides, "trial": record.spec.trial, "written": record.written}
        | {"target_accuracy": {each.domain.name: each.scores.accuracy for each in scores}}
        | {"reads_target": record.spec.reads_target or any(each.adapted_by() for each in scores)}
    )


def _having(runs: list[StoredRun], key: str, text: str) -> list[StoredRun]:
    """Those with any of the values between the text's commas. Names are spelt as in the other commands."""
    return [run for run in runs if any(_has(run.record, key, name) for name in {text, *naming.split(text)})]


def _has(record: RunRecord, key: str, text: str) -> bool:
    spec = record.spec
    if key == "method":
        name = naming.parse(text)
        name = name and name.without(record.all_names())
        return bool(name and name.means(spec.name, spec.variant if name.options else {}))
    if key == "target":
        with suppress(UserError):  # it may be a domain of another run's data set
            return find_domain(record.dataset.domains, text) not in spec.seen_in(spec.dataset)
        return False
    if key == "dataset" and spec.labels.dataset_path == str(user_path(text).resolve()):
        return True
    return str(record.facts()[key]).casefold() == text.casefold()
