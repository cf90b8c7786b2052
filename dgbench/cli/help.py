"""`--help`: the commands by job, and for each command its examples and then its flags by topic."""

import inspect
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from typer.core import TyperCommand, TyperGroup

JOBS = {
    "Start here": ("download", "train", "eval", "table"),
    "Compare methods": ("demo", "sweep", "reproduce", "import"),
    "Write up the results": ("report", "plot", "embed", "pack"),
    "Use a run at a new site": ("adapt", "average", "calibrate", "predict", "export"),
    "Add your own data or method": ("inspect", "new", "check"),
    "Look after your runs": ("list", "show", "clean"),
}
_ARGUMENTS, _OWN = "Arguments", "Options"
_TOPICS = {
    "Search": "trials grid halving combine",
    "Training conditions": "backbone weights steps image_size batch_size skip_unreadable",
    "Output": "select metric baseline across format decimals bare label bib worst width font as_json",
    "Launching": "launcher workers address slurm keep_weights",
    "Computing": "gpu device precision compile checkpoint_every log",
    "Folders and plugins": "data results plugin stored_source",
}
"""The flags under each heading, by their parameters' names. All others are the command's own."""
_TOPIC_OF = {name: topic for topic, names in _TOPICS.items() for name in names.split()}
_WIDEST_TERM = 26


class Commands(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write_usage(ctx.command_path, "COMMAND [OPTIONS]")
        _write_description(formatter, self.help)
        for job, names in JOBS.items():
            summaries = (" ".join(_paragraphs(self.commands[name].help)[0].split()) for name in names)
            _write_section(formatter, job, zip((name.ljust(9) for name in names), summaries, strict=True))
        flags: Iterable[Any] = self.get_params(ctx)
        _write_section(formatter, _OWN, ((", ".join(flag.opts), flag.help) for flag in flags))


class Command(TyperCommand):
    def format_usage(self, ctx: Any, formatter: Any) -> None:
        entries = self._entries()
        arguments = [each for each in entries if each.topic == _ARGUMENTS]
        usage = [each.term if each.required else f"[{each.term}]" for each in arguments]
        usage += [each.term for each in entries if each.required and each not in arguments]
        formatter.write_usage(ctx.command_path, " ".join([*usage, "[OPTIONS]"]))

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        _write_description(formatter, self.help)
        entries = self._entries()
        for topic in (_ARGUMENTS, _OWN, *_TOPICS):
            _write_section(formatter, topic, ((each.term, each.text) for each in entries if each.topic == topic))

    def _entries(self) -> list["_Entry"]:
        assert self.callback
        declared = inspect.signature(self.callback).parameters
        return [_Entry.of(each, declared[str(each.name)]) for each in self.params]


@dataclass(frozen=True)
class _Entry:
    topic: str
    term: str
    text: str
    required: bool

    @classmethod
    def of(cls, parsed: Any, declared: inspect.Parameter) -> "_Entry":
        """The type, default and text come from our own declaration, since Typer's versions keep them differently."""
        hint, info = get_args(declared.annotation)
        default, text = declared.default, info.help
        choices = next((get_args(each) for each in (hint, *get_args(hint)) if get_origin(each) is Literal), ())
        value, required = parsed.metavar or "|".join(choices) or declared.name.upper(), default is declared.empty
        if not parsed.opts[0].startswith("-"):
            return cls(_ARGUMENTS, value, text, required)
        if hint is not bool and not required and default not in (None, ""):
            text += f" The default is {default}."
        term = ", ".join(parsed.opts) + ("" if hint is bool else f" {value}")
        return cls(_TOPIC_OF.get(declared.name, _OWN), term, text, required)


def _paragraphs(text: str | None) -> list[str]:
    return inspect.cleandoc(text or "").split("\n\n")


def _write_description(formatter: Any, text: str | None) -> None:
    """A paragraph of commands is an example, whose lines must stay whole to be copied."""
    for paragraph in _paragraphs(text):
        formatter.write_paragraph()
        if paragraph.lstrip().startswith("dgbench "):
            formatter.write(textwrap.indent(textwrap.dedent(paragraph), "    ") + "\n")
        else:
            formatter.write_text(" ".join(paragraph.split()))


def _write_section(formatter: Any, heading: str, entries: Iterable[tuple[str, str]]) -> None:
    if not (listed := list(entries)):
        return
    formatter.write(f"\n{heading}:\n")
    column = max((len(term) for term, _ in listed if len(term) <= _WIDEST_TERM), default=0) + 4
    for term, text in listed:
        # Click's own list would break a flag or a value at its hyphens.
        lines = textwrap.wrap(text, max(formatter.width - column, 30), break_on_hyphens=False, break_long_words=False)
        first = f"  {term}".ljust(column) if len(term) + 4 <= column else f"  {term}\n{'':{column}}"
        formatter.write((first + f"\n{'':{column}}".join(lines)).rstrip() + "\n")
