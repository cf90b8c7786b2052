"""Reading thousands of runs at once, for tables.

Decoding into the dataclasses of `records.py` would triple the time of a large table. So this decodes into lighter
classes that are derived from them, and decodes what runs have in common, such as the protocol, once. A summary has its
record's methods and attributes, except those in `_UNREAD`, but it is no dataclass.
"""

import os
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache, lru_cache
from inspect import getmembers, isfunction
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Raw

from dgbench.plugins.titles import Title
from dgbench.results.records import DatasetFacts, Evaluation, RunRecord
from dgbench.results.store import DamagedRecord, Store, read_evaluations, read_record
from dgbench.spec import RunSpec

_UNREAD = {"recall", "history", "file", "predictions", "reported_shares", "diagnostics", "observations"}
_UNREAD |= {"hardware", "versions", "code", "interval", "subgroups"}
_DECODED_ONCE: dict[Any, Any] = {RunSpec: dict[str, Raw], DatasetFacts: Raw, Title: Title}
_SPEC_FIELDS = get_type_hints(RunSpec)


@dataclass(frozen=True, kw_only=True)
class Run(RunRecord):
    evaluations: list[Evaluation] = field(default_factory=list)
    """The test scores of the whole model on its own data set. Not those of an attempt that `--force` replaced."""
    elsewhere: list[Evaluation] = field(default_factory=list)
    """Those on other data sets."""
    folder: str = ""


@cache
def _light(hint: Any) -> Any:
    """The type, with a struct that the garbage collector ignores in place of each dataclass."""
    if origin := get_origin(hint):
        generic: Any = Union if origin is UnionType else origin
        return generic[tuple(map(_light, get_args(hint)))]
    if hint in _DECODED_ONCE or not (isinstance(hint, type) and is_dataclass(hint)):
        return _DECODED_ONCE.get(hint, hint)
    hints, kept = get_type_hints(hint, include_extras=True), []
    for each in fields(hint):
        if each.name not in _UNREAD:
            default = {
                key: value for key in ("default", "default_factory") if (value := getattr(each, key)) is not MISSING
            }
            kept.append((each.name, _light(hints[each.name]), msgspec.field(**default)))
    methods = {name: value for name, value in getmembers(hint, isfunction) if not name.startswith("__")}
    return msgspec.defstruct(hint.__name__, kept, namespace=methods, kw_only=True, gc=False)


def read_runs(results: Path) -> list[Run]:
    """Every run, once. A record that cannot be read is named and skipped."""
    return Store(results).read_each(lambda name: _run(f"{results}{os.sep}runs{os.sep}{name}{os.sep}"))


def _run(folder: str) -> Run | None:
    for path in (f"{folder}run.json", f"{folder}started.json"):
        try:
            run = read_record(path, _light(Run))
            spec = {name: _spec_field(name, bytes(raw)) for name, raw in run.spec.items() if name in _SPEC_FIELDS}
            run.spec, run.dataset = RunSpec(**spec), _dataset(bytes(run.dataset))
        except FileNotFoundError:
            continue
        except (msgspec.DecodeError, UnicodeDecodeError, TypeError) as error:
            raise DamagedRecord.at(path, error) from None
        run.folder = folder
        weights = [model.weights_sha256 for model in (run.selected, run.last) if model]
        tests = [
            evaluation
            for evaluation in read_evaluations(f"{folder}evaluations", _light(Evaluation))
            if evaluation.weights_sha256 in weights and evaluation.split == "test"
            if not evaluation.branch
        ]
        run.evaluations, run.elsewhere = [e for e in tests if not e.foreign], [e for e in tests if e.foreign]
        return run
    return None


@lru_cache(maxsize=1024)
def _spec_field(name: str, content: bytes) -> Any:
    return _decoder(name).decode(content)


@lru_cache
def _decoder(name: str) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_SPEC_FIELDS[name])


@lru_cache
def _dataset(content: bytes) -> DatasetFacts:
    return msgspec.json.decode(content, type=DatasetFacts)
