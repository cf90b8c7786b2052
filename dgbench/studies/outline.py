"""What a study asks for, once the user has picked from it and changed it. None of this reads the data."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from msgspec.structs import replace

from dgbench import options, protocols
from dgbench.data.catalogue import open_dataset
from dgbench.dataset import Dataset, between_commas, find_domain, find_domains
from dgbench.engine.plan import check_sections, find_methods, method_specs
from dgbench.errors import UserError, unknown
from dgbench.method import Method
from dgbench.nn.backbones import external_family
from dgbench.plugins import Registry
from dgbench.protocols.schema import Protocol
from dgbench.spec import scoped
from dgbench.studies import spelling
from dgbench.studies.loading import load_study
from dgbench.studies.schema import Study, StudyPart, StudyRow
from dgbench.sweep import rows
from dgbench.tabulation import naming
from dgbench.workspace import PathLike, Workspace

Names = str | Sequence[str] | None
Domains = tuple[str, ...]


@dataclass(frozen=True)
class Reproduction:
    """What `dgbench.reproduce` is to run: the arguments of `dgbench reproduce`.

        Reproduction("dson-table4", datasets="pacs", methods="bn,dson", seeds=3, protocol="short")

    `study` is a name from `dgbench list studies`, or a TOML file. `datasets`, `parts`, `methods`, `targets` and
    `source` each pick a piece of it, and are a list or a text with commas. Seeds count up from `first_seed`.
    `protocol` and `settings`, whose keys are those of `--set`, change its conditions, and the caption says so.
    """

    study: PathLike | Study
    datasets: Names = None
    parts: str | Sequence[str | int] | None = None
    """By number, from 1, or by title."""
    methods: Names = None
    targets: Names = None
    source: Names = None
    """The rows with this source or branch."""
    seeds: int = 1
    first_seed: int = 0
    protocol: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Wanted:
    """What is asked of one method on one set of sources."""

    targets: set[str] = field(default_factory=set)
    branches: set[str] = field(default_factory=set)
    trials: int = 1


@dataclass(frozen=True)
class Outline:
    """A part, with its methods and domains spelt as runs spell them."""

    number: int
    part: StudyPart
    dataset: Dataset
    protocol: Protocol
    departures: tuple[str, ...]
    whole: bool
    """It has all its columns."""

    @property
    def domains(self) -> Domains:
        return tuple(domain.name for domain in self.dataset.domains)

    @property
    def downloaded(self) -> bool:
        return all((self.dataset.root / part.folder).is_dir() for part in self.dataset.parts() if not part.optional)

    def wanted(self, study: Study) -> dict[tuple[str, Domains], Wanted]:
        """By method and sources, row by row."""
        found: dict[tuple[str, Domains], Wanted] = {}
        for row, column in product(self.part.trained, self.part.domains):
            for sources, target in self.part.splits(row, column, self.domains):
                own = found.setdefault((row.method, sources), Wanted())
                # A run needs a target even where only its sources' columns are shown.
                shown = {target} if set(self.part.domains) - set(row.sources) else set(self.domains)
                own.targets |= shown - set(sources)
                own.branches |= {row.branch} - {""}
                own.trials = max(own.trials, study.trials_of(row))
        return found

    def __str__(self) -> str:
        return f"Part {self.number}, " + ", ".join(filter(None, [self.dataset.name, self.part.title]))


def outline(request: Reproduction, workspace: Workspace) -> tuple[Study, list[Outline]]:
    if request.seeds < 1 or request.first_seed < 0:
        raise UserError("--seeds must be at least 1, and --seed at least 0.")
    study = request.study if isinstance(request.study, Study) else load_study(request.study, workspace)
    numbered = {}
    for number, part in _picked_parts(study, request).items():
        with spelling.naming_part(study, number):
            numbered[number] = _spelt(part, workspace)
    for number, part in numbered.items():
        with spelling.naming_part(study, number):
            spelling.check_averages(study, part, numbered.values())
    numbered = _picked_rows(numbered, request, workspace)
    # A method's option goes to the methods that have it, in whichever part they are.
    methods = list(dict.fromkeys(row.method for part in numbered.values() for row in part.trained))
    changed = dict(
        zip(methods, rows.rows(methods, request.settings, {}, workspace.registry, workspace.said), strict=True)
    )
    changes = {method: _canonical(row, workspace.registry) for method, row in changed.items()}
    found = [_outline(study, number, part, changes, request, workspace) for number, part in numbered.items()]
    found = _picked_columns(found, request.targets)
    for each in found:
        if not each.wanted(study):
            raise UserError(
                f"{each} has no value, since a branch is not scored on its own domain. Name another target."
            )
    return study, found


def _canonical(row: rows.RequestedRow, registry: Registry) -> str:
    """Without aliases, and without the options that have their defaults."""
    method, *wrappers = specs = method_specs(find_methods(row.method, registry), row.settings)
    wrapped = {f"{wrapper.name}.{key}": value for wrapper in wrappers for key, value in wrapper.options.items()}
    return naming.row_name("+".join(spec.name for spec in specs), method.options | wrapped)


def _spelt(part: StudyPart, workspace: Workspace) -> StudyPart:
    dataset = open_dataset(part.dataset, workspace, scoped(part.set, "data"))
    if len(dataset.domains) < 2:
        raise UserError(f"{dataset.name} has one domain, so none can be held out. Give each domain a folder.")
    part = spelling.with_domains(part, dataset.domains)
    texts = list(dict.fromkeys(text for row in part.rows for text in (row.method, row.minus) if text))
    written = zip(texts, rows.rows(texts, part.set, {}, workspace.registry), strict=True)
    spelt = {text: _canonical(row, workspace.registry) for text, row in written}
    for row in (row for row in part.rows if row.branch):
        if find_methods(row.name.method, workspace.registry)[0].cls.predict_branch is Method.predict_branch:
            raise UserError(f"{row.method} has no branch for each source. Leave out `branch`.")
    return replace(spelling.with_methods(part, spelt), set=spelling.conditions(part.set))


def _outline(
    study: Study, number: int, part: StudyPart, methods: dict[str, str], request: Reproduction, workspace: Workspace
) -> Outline:
    settings = part.set | spelling.conditions(request.settings)
    asked_data, dataset = (open_dataset(part.dataset, workspace, scoped(s, "data")) for s in (part.set, settings))
    section = dataset.registered_name or protocols.OWN_DATA
    with spelling.naming_part(study, number):
        own = protocols.load(study.protocol or dataset.protocol, section)
        external_family(protocols.resolve(own, scoped(part.set, "protocol"), dataset.forbids)[0].backbone)
    recipe = protocols.load(request.protocol, section) if request.protocol else own
    check_sections(recipe, dataset, workspace)
    asked, actual = (protocols.resolve(recipe, scoped(s, "protocol"), dataset.forbids)[0] for s in (part.set, settings))
    external_family(actual.backbone)  # refuses an unknown name

    departures = spelling.departures(own, recipe, asked, actual)
    data = options.changes(dataset.options, asked_data.options)
    departures += [f"data.{key}={options.show(value)}" for key, value in data.items()]
    listed = dict.fromkeys(row.method for row in part.trained)
    departures += [f"{methods[method]} in place of {method}" for method in listed if methods[method] != method]
    changed = replace(spelling.with_methods(part, methods), set=settings)
    return Outline(number, changed, dataset, actual, tuple(departures), whole=True)


def _items(names: str | Sequence[str | int], flag: str) -> list[str]:
    if not (items := naming.split(names if isinstance(names, str) else [str(name) for name in names])):
        raise UserError(f"{flag} names nothing. Give it a value, or leave it out.")
    return items


def _picked_parts(study: Study, request: Reproduction) -> dict[int, StudyPart]:
    picked = dict(enumerate(study.parts, 1))
    for flag, given, names_of in (
        ("--dataset", request.datasets, lambda number, part: [part.dataset.rstrip("/").rpartition("/")[2]]),
        ("--part", request.parts, lambda number, part: [str(number), part.title]),
    ):
        if given is None:
            continue
        known = {number: list(filter(None, names_of(number, part))) for number, part in picked.items()}
        numbers: set[int] = set()
        for text in _items(given, flag):
            wanted = text.rstrip("/").rpartition("/")[2] if flag == "--dataset" else text
            if not (found := [n for n, names in known.items() if wanted.casefold() in map(str.casefold, names)]):
                raise unknown(f"{flag} of {study.name}", text, dict.fromkeys(n for ns in known.values() for n in ns))
            numbers.update(found)
        picked = {number: part for number, part in picked.items() if number in numbers}
    return picked


def _picked_rows(parts: dict[int, StudyPart], request: Reproduction, workspace: Workspace) -> dict[int, StudyPart]:
    chosen = [(number, row) for number, part in parts.items() for row in part.trained]
    if request.methods is not None:
        known, named = dict.fromkeys(row.method for _, row in chosen), set()
        for text in _items(request.methods, "--methods"):
            if not (found := _methods_named(text, list(known), workspace.registry)):
                raise unknown("method of this study", text, known)
            named.update(found)
        chosen = [(number, row) for number, row in chosen if row.method in named]
    if request.source is not None:
        if not any(row.source or row.branch for _, row in chosen):
            raise UserError("Every row trains on all domains but its target, so --source picks no row. Use --target.")
        domains = {number: open_dataset(part.dataset, workspace).domains for number, part in parts.items()}
        wanted = {number: set(find_domains(domains[number], request.source)) for number in {n for n, _ in chosen}}
        chosen = [(n, row) for n, row in chosen if (own := {*row.sources, row.branch} - {""}) and own <= wanted[n]]
        if not chosen:
            raise UserError("No row has just that source or branch. Name another with --source, or leave it out.")
    picked: dict[int, StudyPart] = {}
    for number, part in parts.items():
        own_rows = [row for place, row in chosen if place == number]
        # A row that shows a change cannot do without the row that it is measured from.
        kept = [r for r in part.rows if r in own_rows or any(o.minus and r.is_like(o, o.minus) for o in own_rows)]
        quoted = request.methods is None and request.source is None
        shown = tuple(row for row in part.rows if row in kept or (quoted and not row.method))
        picked |= {number: replace(part, rows=shown)} if kept else {}
    return picked


def _methods_named(text: str, known: list[str], registry: Registry) -> list[str]:
    """A bare name picks all of a method's rows, with any options and wrappers."""
    if not (name := naming.parse(text)):
        return []
    method = "+".join(plugin.name for plugin in find_methods(name.method, registry))
    if name.options:
        return [row for row in known if row == _canonical(rows.RequestedRow(method, dict(name.options)), registry)]
    return [row for row in known if f"{StudyRow(row).name.method}+".startswith(f"{method}+")]


def _picked_columns(outlines: list[Outline], targets: Names) -> list[Outline]:
    if targets is None:
        return outlines
    named: dict[int, set[str]] = {each.number: set() for each in outlines}
    _items(targets, "--target")  # refuses an empty one
    known = [domain for each in outlines for domain in each.dataset.domains]
    texts = [targets] if isinstance(targets, str) else map(str, targets)
    for text in (item.strip() for given in texts for item in between_commas(given, known) if item.strip()):
        found = False
        for each in outlines:
            with suppress(UserError):  # it may be a domain of another part
                domains = [domain for domain in each.dataset.domains if domain.name in each.part.domains]
                named[each.number].add(find_domain(domains, text))
                found = True
        if not found:
            raise unknown("target", text, dict.fromkeys(name for each in outlines for name in each.part.domains))
    return [_narrowed(each, named[each.number]) for each in outlines if named[each.number]]


def _narrowed(each: Outline, names: set[str]) -> Outline:
    part = each.part
    columns = tuple(name for name in part.domains if name in names)
    kept = tuple(
        replace(row, published=tuple(v for name, v in zip(part.domains, row.published, strict=False) if name in names))
        for row in part.rows
    )
    narrow = replace(part, columns=columns, rows=kept)
    return Outline(each.number, narrow, each.dataset, each.protocol, each.departures, columns == part.domains)
