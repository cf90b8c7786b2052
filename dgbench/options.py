"""Typed options. Methods, data sets and protocols declare theirs as frozen dataclasses, and this fills them in."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from random import Random
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

from dgbench.errors import UserError, unknown

T = TypeVar("T")


@dataclass(frozen=True)
class Uniform:
    """A search draws evenly from `low` to `high`: `option(0.5, search=Uniform(0, 1))`."""

    low: float
    high: float

    def sample(self, random: Random) -> float:
        return self.low + random.random() * (self.high - self.low)


@dataclass(frozen=True)
class LogUniform:
    """A search draws the logarithm evenly, which suits rates and weights: `search=LogUniform(0.1, 10)`."""

    low: float
    high: float

    def sample(self, random: Random) -> float:
        return self.low * (self.high / self.low) ** random.random()


@dataclass(frozen=True)
class Choice:
    """A search draws one of `values`, each as likely as the others: `option(1, search=Choice((1, 2, 4)))`."""

    values: tuple[Any, ...]

    def sample(self, random: Random) -> Any:
        return self.values[int(random.random() * len(self.values))]


# All three draw with `random()` alone, the one stream that Python keeps the same across its versions.
Range = Uniform | LogUniform | Choice


def option(
    default: T,
    *,
    min: float | None = None,
    max: float | None = None,
    above: float | None = None,
    below: float | None = None,
    search: Range | None = None,
) -> T:
    """A field of an `Options` dataclass, with its bounds and the range that `sweep --trials` draws it from.

        weight: float = option(1.0, min=0, search=LogUniform(0.1, 10))

    A value may equal `min` or `max`, but not `above` or `below`. One outside the bounds is refused before training.
    """
    bounds = {"at least": min, "at most": max, "above": above, "below": below}
    metadata = {"bounds": {word: bound for word, bound in bounds.items() if bound is not None}, "search": search}
    return dataclasses.field(default=default, metadata=metadata)


def flatten(options: Any) -> dict[str, Any]:
    """Every value by its dotted key."""
    flat: dict[str, Any] = {}
    for field in dataclasses.fields(options):
        value = getattr(options, field.name)
        if dataclasses.is_dataclass(value):
            flat |= {f"{field.name}.{key}": inner for key, inner in flatten(value).items()}
        else:
            flat[field.name] = value
    return flat


def described(options: Any) -> dict[str, str]:
    """In words, the values that each dotted key takes, and those that a search draws."""
    found: dict[str, str] = {}
    for field in dataclasses.fields(options):
        if dataclasses.is_dataclass(value := getattr(options, field.name)):
            found |= {f"{field.name}.{key}": text for key, text in described(value).items()}
            continue
        found[field.name] = f"It is {_expected(options, field)}."
        if isinstance(search := field.metadata.get("search"), Choice):
            found[field.name] += f" A search draws one of {', '.join(map(show, search.values))}."
        elif search:
            scale = ", on a log scale" if isinstance(search, LogUniform) else ""
            found[field.name] += f" A search draws from {search.low:g} to {search.high:g}{scale}."
    return found


def _expected(options: Any, field: dataclasses.Field[Any]) -> str:
    hint = _hints(options.__class__)[field.name]
    return field.metadata.get("expected") or _describe(hint, field.metadata.get("bounds", {}))


def changes(options: Any, base: Any = None) -> dict[str, Any]:
    """The JSON values that differ from `base`, or else from the defaults, by dotted key."""
    before = flatten(type(options)() if base is None else base)
    return {key: msgspec.to_builtins(value) for key, value in sorted(flatten(options).items()) if value != before[key]}


def recorded(options: Any) -> dict[str, Any]:
    """Every value by its dotted key, just as it comes back from a JSON file."""
    plain = {}
    for key, value in flatten(options).items():
        try:
            plain[key] = msgspec.to_builtins(value, enc_hook=_named, order="deterministic", str_keys=True)
        except TypeError:  # a mapping whose keys JSON cannot hold
            plain[key] = _named(value)
    return json.loads(json.dumps(plain), parse_constant=str)


def _named(value: Any) -> str:
    """A default that JSON cannot hold, such as a function, in words that hold in any process and any folder."""
    if isinstance(value, os.PathLike):
        return os.path.basename(value)  # noqa: PTH119
    return getattr(value, "__qualname__", None) or re.sub(r" at 0x\w+|dgbench_plugin_\w+\.", "", repr(value))


def restore(options: T, defaults: Mapping[str, Any], values: Mapping[str, Any], kind: str) -> T:
    """As `apply`, for a run that recorded its `defaults`. Those that have changed since get their earlier values."""
    now = recorded(options)
    wanted = {key: value for key, value in defaults.items() if key in now} | dict(values)
    unchanged = {key for key in wanted.keys() & defaults.keys() & now.keys() if wanted[key] == now[key]}
    return apply(options, {key: value for key, value in wanted.items() if key not in unchanged}, kind)


def apply(options: T, values: Mapping[str, Any], kind: str) -> T:
    """A copy of `options` with `values` (by dotted key; text is converted) checked and set. `kind` names a key."""
    known = flatten(options)
    for key in values:
        if key not in known:
            raise unknown(kind, key, known)
    return _replace(options, values, kind, "")


def show(value: Any) -> str:
    """A value as one would write it after `--set KEY=`."""
    if isinstance(value, list | tuple):
        return ",".join(map(show, value))
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def show_all(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={show(value)}" for key, value in values.items())


def _replace(options: Any, values: Mapping[str, Any], kind: str, prefix: str) -> Any:
    new = {}
    for field in dataclasses.fields(options):
        key, current = prefix + field.name, getattr(options, field.name)
        if dataclasses.is_dataclass(current):
            new[field.name] = _replace(current, values, kind, f"{key}.")
        elif key in values:
            hint = _hints(options.__class__)[field.name]
            try:
                new[field.name] = _convert(values[key], hint, field.metadata)
            except ValueError:
                expected = _expected(options, field)
                raise UserError(f"The {kind} '{key}' must be {expected}, not '{show(values[key])}'.") from None
    try:
        return dataclasses.replace(options, **new)
    except ValueError as error:  # from the dataclass's own __post_init__
        raise UserError(f"Bad {kind}: {error}") from None


@cache
def _hints(options: type) -> dict[str, Any]:
    return get_type_hints(options)


def _convert(value: Any, hint: Any, metadata: Mapping[str, Any]) -> Any:
    if "parse" in metadata:
        value = metadata["parse"](value)
    if isinstance(value, str):
        value = value.strip()
        if NoneType in get_args(hint) and value.lower() == "none":
            value = None
        elif get_origin(hint) is tuple:
            value = [_spelled_as_json(part.strip(), get_args(hint)[0]) for part in value.split(",") if part]
        else:
            value = _spelled_as_json(value, hint)
    try:
        value = msgspec.convert(value, hint, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(error) from None
    for number in value if isinstance(value, tuple) else [value]:
        if isinstance(number, int | float) and not _within(number, metadata.get("bounds", {})):
            raise ValueError(number)
    return value


def _spelled_as_json(text: str, hint: Any) -> Any:
    """msgspec reads numbers in JSON's grammar only, and people also type `.5`."""
    if hint is float or float in get_args(hint):
        with suppress(ValueError):
            return float(text)
    return text


def _within(number: float, bounds: Mapping[str, float]) -> bool:
    return bounds.get("at least", -math.inf) <= number <= bounds.get("at most", math.inf) and bounds.get(
        "above", -math.inf
    ) < number < bounds.get("below", math.inf)


def _describe(hint: Any, bounds: Mapping[str, float]) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return f"one of {', '.join(map(show, arguments))}"
    if origin in (Union, UnionType):
        return " or ".join(_describe(argument, bounds) for argument in arguments)
    if origin is tuple:
        return f"a list with commas, each {_describe(arguments[0], bounds)}"
    words = {bool: "true or false", int: "a whole number", float: "a number", str: "text", NoneType: "none"}
    limits = " and ".join(f"{word} {show(bound)}" for word, bound in bounds.items())
    return words.get(hint, str(hint)) + (f" that is {limits}" if limits and hint in (int, float) else "")
