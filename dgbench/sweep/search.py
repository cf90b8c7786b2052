"""Seeded random search.

Each value is a function of the trial's number and its key alone. So all methods, targets and seeds meet the same
protocol values, a helper run matches its main runs, and more trials extend fewer.
"""

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any, get_args, get_type_hints

import msgspec

from dgbench import options, protocols
from dgbench.data.feed.randomness import derive_seed
from dgbench.engine.plan import Plan, find_methods
from dgbench.errors import UserError, unknown
from dgbench.options import Choice, LogUniform, Range, Uniform
from dgbench.plugins import Registry
from dgbench.protocols.schema import Protocol
from dgbench.spec import RunSpec
from dgbench.tabulation.table import by

_KINDS = ("uniform", "log_uniform", "choice")
_FORMS = "{ uniform = [a, b] }, { log_uniform = [a, b] } or { choice = [a, b, c] }"
_FIXED = ("backbone", "weights", "holdout", "label_noise", "scoring")
"""These set the problem, or the images and the precision with which trials are compared."""


@dataclass(frozen=True)
class Space:
    """The searched keys of one method, wrapper or protocol."""

    prefix: str
    """As in `--set`."""
    values: Any
    """The options in force."""
    ranges: dict[str, Range]
    kind: str

    def draw(self, trial: int) -> dict[str, Any]:
        drawn = {}
        for key, within in self.ranges.items():
            value = within.sample(Random(derive_seed("search", trial, self.prefix + key)))
            drawn[key] = value if isinstance(within, Choice) else _rounded(value, within, _is_whole(self.values, key))
        try:
            checked = options.flatten(options.apply(self.values, drawn, self.kind))
        except UserError as error:
            raise UserError(f"Trial {trial} drew a value that cannot be used. {error} Narrow its range.") from None
        return {self.prefix + key: msgspec.to_builtins(checked[key]) for key in drawn}


def spaces(spec: RunSpec, given: Collection[str], registry: Registry) -> list[Space]:
    """What a search varies for this run: all declared ranges, less the keys that the user has `given` a value."""
    found = []
    for plugin, part in zip(find_methods(spec.method_name, registry), (spec.method, *spec.wrappers), strict=True):
        prefix, kind = "" if part is spec.method else f"{part.name}.", f"{part.name} option"
        values = options.apply(plugin.cls.Options(), part.options, kind)
        declared = {field.name: field.metadata.get("search") for field in dataclasses.fields(values)}
        ranges = {key: within for key, within in declared.items() if within and prefix + key not in given}
        for key, within in ranges.items():
            if problem := _problem(within):
                raise UserError(f"{plugin.file}: the search range of '{key}' {problem}.")
        found.append(Space(prefix, values, ranges, kind))

    recipe = protocols.load(spec.labels.protocol_path or spec.labels.protocol, spec.dataset or protocols.OWN_DATA)
    fixed = {key.removeprefix("protocol.") for key in given if key.startswith("protocol.")}
    fixed |= {f"augment.{name}" for name in spec.forbids}
    found.append(Space("protocol.", spec.protocol, protocol_ranges(recipe, spec.protocol, fixed), "protocol key"))
    return [space for space in found if space.ranges]


def draw(searched: Collection[Space], trial: int) -> dict[str, Any]:
    """A trial's values, with keys as in `--set`. Trial 0 draws none: it is the run that `train` makes."""
    return dict(sorted(item for space in searched for item in space.draw(trial).items())) if trial else {}


def searches(plans: Iterable[Plan]) -> list[list[Plan]]:
    """The trials of each row, target and seed."""
    main = (planned for planned in plans if planned.spec.role == "main")
    return list(by(main, lambda planned: dataclasses.replace(planned.spec, trial=0, searched={}).id).values())


def protocol_ranges(recipe: protocols.Recipe, protocol: Protocol, fixed: Collection[str] = ()) -> dict[str, Range]:
    """The recipe's `[search]` table, checked. A relative range multiplies the value that `protocol` has."""
    ranges = {}
    try:
        for key, entry in dict(_entries(recipe.search)).items():
            if entry is not False and key not in fixed:
                ranges[key] = _read_range(key, entry, protocol)
    except UserError as error:
        raise UserError(f"{recipe.path or recipe.name}, [search]: {error}") from None
    return ranges


def _entries(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads a dotted key without quotes as nested tables."""
    for name, entry in table.items():
        if isinstance(entry, dict) and dataclasses.is_dataclass(getattr(Protocol(), name, None)):
            yield from _entries(entry, f"{prefix}{name}.")
        else:
            yield prefix + name, entry


def _read_range(key: str, entry: Any, protocol: Protocol) -> Range:
    in_force = options.flatten(protocol)
    if key not in in_force:
        raise unknown("protocol key", key, in_force)
    if key in _FIXED:
        raise UserError(f"'{key}' cannot be searched, since trials must be comparable. Use --grid protocol.{key}=a,b.")
    entry = dict(entry) if isinstance(entry, dict) else {}
    relative = entry.pop("relative", False)
    kind, values = entry.popitem() if len(entry) == 1 else (None, None)
    if kind not in _KINDS or not isinstance(values, list) or not isinstance(relative, bool):
        raise UserError(f"'{key}' must be {_FORMS}, with or without relative = true.")
    if (relative or kind != "choice") and not all(type(value) in (int, float) for value in values):
        raise UserError(f"The range of '{key}' must hold numbers.")
    if relative:
        if type(in_force[key]) not in (int, float) or not in_force[key]:
            raise UserError(f"'{key}' is {options.show(in_force[key])}, so its range cannot be relative.")
        values = [float(f"{value * in_force[key]:.12g}") for value in values]
    if kind != "choice" and len(values) != 2:
        raise UserError(f"The range of '{key}' must be two numbers, as in {kind} = [a, b].")
    within = Choice(tuple(values)) if kind == "choice" else (Uniform if kind == "uniform" else LogUniform)(*values)
    if problem := _problem(within):
        raise UserError(f"The range of '{key}' {problem}.")
    for value in values:
        options.apply(protocol, {key: value}, "protocol key")
    return within


def _problem(within: object) -> str | None:
    if isinstance(within, Choice):
        return None if len(within.values) > 1 else "needs at least two values"
    if not isinstance(within, Uniform | LogUniform):
        return "must be a Uniform, a LogUniform or a Choice"
    if not -math.inf < within.low < within.high < math.inf:
        return "must run from a lower to a higher number"
    return "is logarithmic, so it must start above 0" if isinstance(within, LogUniform) and within.low <= 0 else None


def _is_whole(values: Any, key: str) -> bool:
    name, _, rest = key.partition(".")
    if rest:
        return _is_whole(getattr(values, name), rest)
    hint = get_type_hints(type(values))[name]
    return hint is int or int in get_args(hint)


def _rounded(value: float, within: Uniform | LogUniform, whole: bool) -> float:
    """A short number is easier to read, and keeps the last bit of a platform's `pow` out of the run's id."""
    if whole:
        return min(max(round(value), math.ceil(within.low)), math.floor(within.high))
    # Three digits, and more where the range is narrow, as from 0.999 to 1. A bound may exclude the range's ends.
    fewest = 3 + int(math.log10(max(abs(within.low), abs(within.high)) / (within.high - within.low)))
    shortened = (float(f"{value:.{digits}g}") for digits in range(max(3, fewest), 17))
    return next((short for short in shortened if within.low < short < within.high), value)
