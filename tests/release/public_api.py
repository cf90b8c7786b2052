"""What scripts and plugins may rely on, as one fact a line. Run this file to add new facts to public_api.txt."""

import ast
import csv
import inspect
import io
import json
import re
import shlex
import shutil
import sys
import tempfile
import tomllib
from contextlib import redirect_stderr, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from types import UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

import typer.main
from PIL import Image

from dgbench import Workspace, options, protocols
from dgbench.cli import create_app, main

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_suffix(".txt")
FIXTURE = ROOT / "tests" / "fixtures" / "0.1.0"
HEADING = "# What every later release keeps. `python tests/release/public_api.py` adds to it; never remove a line."

PACKAGES = ("dgbench", "dgbench.nn", "dgbench.sweep", "dgbench.data.download")
"""All that is in their `__all__`."""
DOCUMENTED = (
    "dgbench.cleaning.Leftovers",
    "dgbench.data.digits.CLASSES",
    "dgbench.data.digits.Digits",
    "dgbench.data.digits.Format",
    "dgbench.data.digits.content",
    "dgbench.data.digits.dassl",
    "dgbench.data.digits.load",
    "dgbench.data.digits.read_libsvm",
    "dgbench.data.digits.read_listed",
    "dgbench.data.digits.read_mat",
    "dgbench.data.digits.read_parquet",
    "dgbench.data.digits.read_tensors",
    "dgbench.data.mnist.ANGLES",
    "dgbench.data.mnist.FORMATS",
    "dgbench.data.mnist.FromMNIST",
    "dgbench.data.mnist.SOURCES",
    "dgbench.data.mnist.rotate",
    "dgbench.method.Trainer",
    "dgbench.nn.autoencoder.Autoencoder",
    "dgbench.nn.averaging.Averaging",
    "dgbench.nn.averaging.WeightAverage",
    "dgbench.nn.averaging.pass_through",
    "dgbench.nn.episodes.call_at",
    "dgbench.nn.episodes.draw_pair",
    "dgbench.nn.episodes.gather",
    "dgbench.nn.episodes.gradient",
    "dgbench.nn.episodes.hold_out",
    "dgbench.nn.episodes.require_batch_statistics",
    "dgbench.nn.episodes.trainable",
    "dgbench.nn.episodes.twice_differentiable",
    "dgbench.nn.episodes.with_gradient",
    "dgbench.nn.fitted.Fitted",
    "dgbench.nn.fitted.sample_rows",
    "dgbench.nn.fitted.training_set",
    "dgbench.nn.phased.Phased",
    "dgbench.results.domainbed.importer.Summary",  # what `import --json` prints
    "dgbench.results.outcome.Change",
    "dgbench.results.outcome.Outcome",
    "dgbench.results.query.tables_of",
    "dgbench.results.render.render",
    "dgbench.results.table.Cell",
    "dgbench.results.table.Row",
    "dgbench.results.table.Table",
    "dgbench.studies.compare.Comparison",
    "dgbench.studies.compare.Line",
    "dgbench.studies.compare.Value",
    "dgbench.studies.render.render",
    "dgbench.studies.running.Reproduced",
    "dgbench.wrapper.innermost",
)
RETURNED = {"Cell", "Classifier", "Failure", "Outcome", "Prediction", "Row", "Summary", "Survey", "Table"}
RETURNED |= {"Change", "Comparison", "Leftovers", "Line", "ModelOutcome", "Reproduced", "Value"}
"""Classes that only dgbench constructs, so that their fields may be added in any place."""
INTERNAL = re.compile(
    r"\.(Runtime\.(open|torch_device)|Workspace\.(cache|registry|said)|(Local|Ray|Slurm)\.(check|run)|Cell\.of"
    r"|Dataset\.(curated|registered_name|fit_options|layout_flaws|require_usable|ready_index)"
    r"|Survey\.(caches|fill_caches|pending)|reading_once)\b"
)
"""Members of public classes that only dgbench itself uses."""
BASES = {"Backbone", "Dataset", "DgbenchError", "Exception", "Method", "Module", "UserError"}
OUTPUTS = {
    "train --json": "{train}",
    "eval --json": "{run}",
    "show --json": "{run}",
    "table --format csv": "demo",
    "table --format json": "demo",
    "table --worst --baseline bn --format json": "demo",
    "table --settings --format json": "demo",
    "table --explain bn --format json": "demo",
    "predict --format csv": "{run} {image}",
    "predict --format json": "{run} {image}",
    "list methods --json": "",
    "list adaptations --json": "",
    "list datasets --json": "",
    "list protocols --json": "",
    "list runs --json": "",
    "list studies --json": "",
    "reproduce --dry-run --json": "dson-table1",
    "inspect --json": "demo",
    "sweep --dry-run --json": "demo --methods bn",
}
"""The commands whose fields are pinned, with arguments that work on the fixture."""


def current():
    names = [f"{package}.{name}" for package in PACKAGES for name in import_module(package).__all__]
    places = {name: name.rpartition(".") for name in (*names, *DOCUMENTED)}
    values = {name: getattr(import_module(module), own) for name, (module, _, own) in places.items()}
    facts = [fact for name, value in values.items() for fact in of_object(name, value) if not INTERNAL.search(fact)]
    return sorted({*facts, *_commands(), *_outputs(), *_registered()})


def pinned():
    lines = PINNED.read_text(encoding="utf-8").splitlines() if PINNED.exists() else []
    return [line for line in lines if line and not line.startswith("#")]


def broken(promised, facts):
    """The promised facts that no longer hold. A call still holds if all that it allowed does the same as before."""
    calls = {fact.partition("(")[0]: fact for fact in facts if fact.endswith(")")}
    changed = ((fact, calls.get(fact.partition("(")[0])) for fact in promised if fact not in facts)
    return [fact for fact, now in changed if not (fact.endswith(")") and now and _extends(now, fact))]


def of_object(name, value):
    if not inspect.isclass(value):
        yield _call(name, value) if inspect.isfunction(value) else name
        return
    yield name
    yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:] if base.__name__ in BASES)
    own = [base for base in value.__mro__ if base.__module__ == value.__module__]
    for base in own:
        members = [*vars(base), *inspect.get_annotations(base)]
        if "__init__" in vars(base) and not getattr(base, "_is_protocol", False):
            with suppress(OSError):  # a dataclass's has no source, and its fields are annotated
                members += re.findall(r"self\.(\w+)(?=(?::.+?)? = |, self\.)", inspect.getsource(base.__init__))
            if value.__name__ not in RETURNED:
                yield _call(name, value)
        for member in (member for member in members if not member.startswith("_")):
            found = getattr(value, member, None)
            is_method = inspect.isfunction(found) or inspect.ismethod(found)
            yield _call(f"{name}.{member}", found) if is_method else f"{name}.{member}"


class _Opaque:
    def __repr__(self):
        return "..."


def _literal(default):
    """The default, or `...` if it cannot be written as a literal."""
    try:
        return ast.literal_eval(repr(default))
    except (SyntaxError, ValueError):
        return _Opaque()


def _call(name, function):
    """Its signature without types."""
    parameters = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else _literal(p.default))
        for p in inspect.signature(function).parameters.values()
    ]
    return f"{name}{inspect.Signature(parameters)}"


def _parameters(call):
    listed = re.sub(r"(?<=, )-[\w-]+", lambda flag: flag[0].replace("-", "_"), call.partition("(")[2])
    exec(f"def f({listed}: pass", names := {})
    return inspect.signature(names["f"]).parameters


def _extends(now, before):
    new, old = _parameters(now), _parameters(before)
    placed = [name for name, parameter in old.items() if parameter.kind < parameter.KEYWORD_ONLY]
    return (
        [name for name, parameter in new.items() if parameter.kind < parameter.KEYWORD_ONLY][: len(placed)] == placed
        and all(name in new and p.default in (p.empty, new[name].default) for name, p in old.items())
        and all(name in old or p.default is not p.empty for name, p in new.items())
    )


def _commands():
    group = typer.main.get_command(create_app())
    yield from (f"$ dgbench {flag}" for parameter in group.params for flag in parameter.opts)
    for name, command in group.commands.items():
        function = inspect.unwrap(command.callback)
        hints, declared = get_type_hints(function), inspect.signature(function).parameters
        arguments = [parameter for parameter in command.params if not parameter.opts[0].startswith("-")]
        taken = []
        for parameter in command.params:
            default = "" if parameter.required else f"={_literal(declared[parameter.name].default)!r}"
            for flag in [f"argument_{arguments.index(parameter) + 1}"] if parameter in arguments else parameter.opts:
                taken.append(flag + default)
                yield from (f"$ dgbench {name} {flag} {value}" for value in _values(hints[parameter.name]))
        # As a call, so that a new required flag or another default breaks it.
        yield f"$ dgbench {name}({', '.join(['*', *taken])})"


def _values(hint):
    """A flag's choices, and whether it takes several."""
    if get_origin(hint) is Literal:
        return get_args(hint)
    if get_origin(hint) in (Union, UnionType):
        return [value for part in get_args(hint) if part is not type(None) for value in _values(part)]
    if get_origin(hint) is list:
        return ["may be repeated", *_values(*get_args(hint))]
    return []


def _outputs():
    with tempfile.TemporaryDirectory() as folder:
        results, image = shutil.copytree(FIXTURE / "results", f"{folder}/results"), f"{folder}/image.png"
        Image.new("RGB", (8, 8)).save(image)

        def output(words):
            with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err, suppress(SystemExit):
                main([*shlex.split(words), "--data", f"{folder}/data", "--results", results])
            assert out.getvalue(), f"dgbench {words}: {err.getvalue()}"
            return out.getvalue()

        train = json.loads((FIXTURE / "commands.json").read_text())["finished"][0]
        run = json.loads(output(f"{train} --json"))["run"]
        for command, arguments in OUTPUTS.items():
            given = arguments.format(train=train.removeprefix("train "), run=run, image=shlex.quote(image))
            text = output(f"{command} {given}")
            if command.endswith("csv"):
                header = next(csv.reader(io.StringIO(text)))
                yield from (f"> {command}: column {number:02} is {name}" for number, name in enumerate(header, 1))
            else:
                value = json.loads(text)
                where, record = ("each item", value[0]) if isinstance(value, list) else ("the object", value)
                yield from (f"> {command}: {where} has {field}" for field in record)


def _registered():
    registry = Workspace(plugins=[]).registry
    for kind, noun in (("methods", "method"), ("adaptations", "adaptation"), ("datasets", "data set")):
        for plugin in (plugin for plugin in registry.all(kind) if plugin.built_in):
            yield from (f"{noun} {name}" for name in (plugin.name, *plugin.aliases))
            yield from (f"{noun} {plugin.name} option {key}" for key in options.flatten(plugin.cls.Options()))
    scored = (plugin for plugin in registry.all("adaptations") if plugin.built_in and not plugin.cls.needs_labels)
    yield from (f"$ dgbench eval --adapt {plugin.name}" for plugin in scored)  # the registry gives its choices
    yield from (f"protocol {name}" for name in protocols.names())
    yield from (f"protocol key {key}" for key in options.flatten(protocols.Protocol()))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"] if name != "dev")


if __name__ == "__main__":
    facts, promised = current(), pinned()
    if lost := broken(promised, facts):
        sys.exit("\n".join(["Nothing was written, because these no longer hold:", *lost]))
    PINNED.write_text("\n".join([HEADING, *sorted({*promised, *facts}), ""]), encoding="utf-8")
    print(f"Pinned {len(set(facts) - set(promised))} new facts in {PINNED}.")
