"""A run's description, as `show` prints it."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from tabulate import tabulate

from dgbench.metrics import METRICS
from dgbench.options import show, show_all
from dgbench.plumbing import screen
from dgbench.plumbing.progress import duration
from dgbench.plumbing.words import count, some
from dgbench.tabulation.render.escape import one_line
from dgbench.tabulation.select.commands import show_setting

Description = dict[str, Any]
_MOST_VALIDATIONS = 20
_BAR = 20
_INDENT = "  "
_HEIGHTS = "▁▂▃▄▅▆▇█"


def run_text(run: Description) -> str:
    environment = run["environment"]
    parts = {
        "Run": _pairs(_facts(run)),
        "Made from": "\n".join(_ancestry(run)),
        "Conditions": _pairs(_conditions(run["conditions"])),
        "Environment": _pairs(environment | {"versions": ", ".join(map(" ".join, environment["versions"].items()))}),
        "Curve": _curve(run) if run["trains"] else "",
        "Logged": _logged(run["validations"] or []),
        "Scores": _scores(run),
        "Diagnostics": _pairs({name: _rounded(value) for name, value in run["diagnostics"].items()}),
        "To resume it" if run["status"] in ("unfinished", "stopped") else "To repeat it": one_line(run["command"]),
    }
    return "\n\n".join(f"{title}\n{textwrap.indent(text, _INDENT)}" for title, text in parts.items() if text)


def _facts(run: Description) -> dict[str, Any]:
    def changed(name: str, settings: dict[str, Any]) -> str:
        typed = {key: show_setting(key, value) for key, value in settings.items()}
        return name + (f", with {show_all(typed)}" if settings else "")

    rate, seconds = run["train_images_per_second"], run["train_seconds"]
    trained = seconds is not None and duration(seconds) + (f" at {rate:,.1f} images/s" if rate else "")
    end = run["diverged_at"] or run["stopped_at"]
    removed = "" if run["has_weights"] else "; its weights are not in the folder"
    return {
        "id": run["run"],
        "status": run["status"] + (f" at step {end}" if end else "") + (", by halving" if run["stopped_at"] else ""),
        "method": changed(f"{run['method']} (version {run['version']})", run["variant"]),
        "data set": changed(run["dataset"], run["data_options"]),
        "options": show_all(run["options"]),
        "code": "; ".join(
            each["file"]
            + (f" on commit {each['commit'][:12]}" if each["commit"] else "")
            + f", kept in {each['stored']}"
            for each in run["code"]
        ),
        "sources": ", ".join(run["sources"]),
        "adapted to": run["unlabelled"] and f"{run['unlabelled']}, whose images it read without their labels",
        "read": run["site"] and _site(run["site"]),
        "temperature": run["temperature"] and f"{run['temperature']:.3f}",
        "classes": some(run["classes"], 10),
        "protocol": changed(f"{run['protocol']} (version {run['protocol_version']})", run["overrides"]),
        "seed": str(run["seed"]),
        "trial": run["trial"] and changed(str(run["trial"]), run["searched"]),
        "role": run["role"] == "helper" and "a helper of leave-one-out selection",
        "selected": run["val_accuracy"] is not None
        and f"step {run['selected_step']} of {run['steps']}, with {run['val_accuracy']:.2f}% on validation{removed}",
        "training" if run["trains"] else "made in": trained,
        "notes": " ".join(run["notes"]),
        "written": run["written"],
        "folder": run["folder"],
    }


def _ancestry(run: Description, depth: int = 0) -> Iterator[str]:
    for parent in run["ancestry"]:
        sources = f"{parent['dataset']} ({', '.join(parent['sources'])})"
        trial = f", trial {parent['trial']}" if parent["trial"] else ""
        read = f", which read {_site(parent['site'])}" if parent["site"] else ""
        line = f"{parent['run']}  {parent['method']} on {sources}, seed {parent['seed']}{trial}{read}"
        yield "  " * depth + one_line(line)
        yield from _ancestry(parent, depth + 1)


def _site(site: Description) -> str:
    return f"{count(site['images'], 'image')} of {site['name']}, and the labels of {site['labels_read'] or 'none'}"


def _conditions(conditions: dict[str, Any]) -> dict[str, str]:
    """A section of the protocol takes one line."""
    lines: dict[str, list[str]] = {}
    for key, value in conditions.items():
        section, _, name = key.partition(".")
        lines.setdefault(section, []).append(f"{name}={show(value)}" if name else show_setting(key, value))
    return {section: ", ".join(values) for section, values in lines.items()}


def _curve(run: Description) -> str:
    losses, validations = run["losses"], run["validations"]
    if losses is None:
        return "It is stored when the run ends." if run["status"] == "unfinished" else "Its file cannot be read."
    stride = math.ceil(len(validations) / _MOST_VALIDATIONS)
    kept = (run["selected_step"], run["steps"])
    shown = [found for place, found in enumerate(validations, 1) if place % stride == 0 or found["step"] in kept]
    rows, since, domains = [], 0, list(shown[0]["sources"]) if shown else []
    length = _BAR // 2 if (width := _width()) and width < 100 else _BAR
    for found in shown:
        step, bar = found["step"], "#" * round(length * found["accuracy"] / 100)
        scores = [f"{value:.1f}" for value in (*map(found["sources"].get, domains), found["accuracy"])]
        mark = f"{bar:.<{length}}" + (" selected" if step == run["selected_step"] else "")
        rows.append([str(step), f"{fmean(losses[since:step]):.4g}", f"{found['loss']:.4g}", *scores, mark])
        since = step
    header = ["step", "train loss", "val loss", *domains, "mean", "validation accuracy (%)"]
    lines = [_table(header, rows, ["right"] * (len(header) - 1) + ["left"])] if rows else []
    if len(shown) < len(validations):
        lines.append(f"{len(shown)} of {len(validations)} validations; --json has all.")
    if run["diverged_at"]:
        before = f" The last finite training losses: {', '.join(f'{loss:.4g}' for loss in losses[-5:])}."
        lines.append(screen.filled(f"It diverged at step {run['diverged_at']}.{before if losses else ''}", _width()))
    return "\n".join(lines)


def _logged(validations: list[dict[str, Any]]) -> str:
    """What the method logged, and its scalar diagnostics."""
    rows = []
    for name in dict.fromkeys(name for found in validations for name in found["logged"]):
        values = [found["logged"][name] for found in validations if name in found["logged"]]
        low, high, stride = min(values), max(values), math.ceil(len(values) / _MOST_VALIDATIONS)
        means = (fmean(values[start : start + stride]) for start in range(0, len(values), stride))
        course = "".join(_HEIGHTS[round(7 * (mean - low) / (high - low)) if high > low else 0] for mean in means)
        rows.append([name, *(f"{value:.4g}" for value in (values[0], values[-1], low, high)), course])
    header = ["name", "first", "last", "lowest", "highest", "course"]
    return _table(header, rows, ["left", *["right"] * 4, "left"]) if rows else ""


def _scores(run: Description) -> str:
    rows = []
    for found in sorted(run["evaluations"], key=lambda found: found["weights"] != "selected"):
        how = [
            "" if found["dataset"] in (run["dataset"], found["target"]) else f"of {found['dataset']}",
            found["branch"] and f"by the {found['branch']} branch",
            found["adaptation"] and f"adapted by {found['adaptation']}",
        ]
        scores = ["-" if found[m.key] is None else f"{found[m.key]:.{m.decimals + 1}f}" for m in METRICS.values()]
        domain = ", ".join(filter(None, [found["target"], *how]))
        rows.append([domain, found["split"], found["weights"], f"{found['images']:,}", *scores])
    header = ["domain", "split", "weights", "images", *(metric.title for metric in METRICS.values())]
    return _table(header, rows, ["left"] * 3 + ["right"] * (len(header) - 3), keys=3) if rows else ""


def _rounded(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={_rounded(inner)}" for name, inner in value.items())
    if isinstance(value, list):
        return f"[{' '.join(map(_rounded, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else show(value)


def _pairs(values: dict[str, Any]) -> str:
    rows = [[one_line(name), one_line(str(value))] for name, value in values.items() if value]
    if rows and (width := _width()):
        longest = max(len(name) for name, _ in rows)
        return "\n".join(screen.filled(value, width, f"{name:{longest}}  ") for name, value in rows)
    return tabulate(rows, tablefmt="plain", disable_numparse=True) if rows else ""


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], alignment: list[str], keys: int = 1) -> str:
    titles, *lines = ([one_line(text) for text in row] for row in (header, *rows))
    if width := _width():
        return screen.table(titles, lines, "".join(side[0] for side in alignment), width, keys)
    return tabulate(lines, titles, disable_numparse=True, colalign=alignment)


def _width() -> int | None:
    return (width := screen.columns()) and width - len(_INDENT)
