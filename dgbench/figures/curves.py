"""Learning curves: validation, the training loss, and whatever a method logs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from dgbench.figures import lines, style
from dgbench.figures.evidence import Evidence, Shown
from dgbench.metrics import METRICS, Metric
from dgbench.results.domainbed.records import Runs
from dgbench.tabulation.table import Cell

_LOSS_POINTS = 40


@dataclass(frozen=True)
class Curve:
    """Of one run."""

    seed: int
    scores: dict[int, float]
    """The mean over the sources' validation splits, by step."""
    scored_step: int | None
    losses: dict[int, float] = field(default_factory=dict)
    diverged_at: int | None = None
    logged: dict[str, dict[int, float]] = field(default_factory=dict)


def validated_by(metric: Metric, seeds: Iterable[Shown]) -> Metric:
    """The table's metric, or accuracy if some validation lacks it: a validation keeps no logits."""
    lacking = any(shown.model and math.isnan(shown.model.validation.mean(metric.name)) for shown in seeds)
    return METRICS["accuracy"] if lacking else metric


def of_ours(seeds: list[Shown], evidence: Evidence, metric: str) -> Iterator[Curve]:
    for shown in seeds:
        history, diverged_at = evidence.history(shown), shown.record.diverged_at
        if history and (history.losses or diverged_at):
            scores = {validation.step: validation.mean(metric) for validation in history.validations}
            step = shown.model.validation.step if shown.model else None
            yield Curve(shown.seed, scores, step, smoothed(history.losses), diverged_at, history.curves())


def of_imported(cell: Cell, runs: Runs) -> Iterator[Curve]:
    """An import keeps each checkpoint's accuracies, but no losses."""
    for trial in filter(None, (seed.chosen for seed in cell.seeds.values())):
        run = runs[trial.run]
        sources = [domain for domain in range(run.environments) if domain not in run.test_envs]
        scores = {c.step: 100 * fmean(c.out_split[s] for s in sources) for c in run.checkpoints}
        yield Curve(trial.seed, scores, trial.step)


def smoothed(losses: Sequence[float], points: int = _LOSS_POINTS) -> dict[int, float]:
    """The mean over each of at most `points` stretches, by the step at which it ends."""
    stretches = np.array_split(np.array(losses), min(points, len(losses))) if losses else []
    ends = np.cumsum([len(part) for part in stretches]).tolist()
    return {end: float(part.mean()) for end, part in zip(ends, stretches, strict=True)}


def draw(
    quantities: Mapping[str, Mapping[str, Mapping[int, Cell]]], pens: Mapping[str, style.Pen], width: float
) -> Figure:
    """A panel for each quantity, with each method's mean over the seeds."""
    down, across = style.arranged(len(quantities), width / 1.55)
    key = [(name, style.sample(**pen.line, markeredgewidth=0)) for name, pen in pens.items()]
    figure = style.sheet(width, down * min(1.9, 0.85 * width / across) + 0.12, key)
    grid, spare = figure.add_gridspec(down, across), down * across - len(quantities)
    first = figure.add_subplot(grid[0, : spare + 1])  # it takes the room that would be left empty
    panels = [first, *(figure.add_subplot(grid[place], sharex=first) for place in range(spare + 1, down * across))]
    for place, (panel, (label, methods)) in enumerate(zip(panels, quantities.items(), strict=True)):
        for turn, (name, points) in enumerate(methods.items()):
            lines.band(panel, points, pens[name], turn)
        _scale(panel, [cell.mean for points in methods.values() for cell in points.values() if cell.mean is not None])
        panel.set_title(style.wrapped(label, int(17 * width / across)))
        lowest = place + across >= len(panels)
        panel.set_xlabel("Step" if lowest else "")
        panel.tick_params(labelbottom=lowest or (spare > 0 and panel is first))
    _steps(panels[-1])
    return figure


def inline(curves: Sequence[tuple[str, Curve]], label: str) -> str:
    """As SVG for a page: each run in its colour, with the validation score above the loss and what was logged."""
    with_loss = any(curve.losses or curve.diverged_at for _, curve in curves)
    names = sorted({name for _, curve in curves for name in curve.logged})
    count, crowded = 1 + with_loss + len(names), len(curves) > len(dict(curves))
    height = 0.7 + 1.5 * count
    with style.on_screen():
        figure = Figure(figsize=(2.9, height))
        spacing = {"left": 0.22, "right": 0.95, "bottom": 0.43 / height, "top": 1 - 0.07 / height, "hspace": 0.14}
        panels = list(figure.subplots(count, sharex=True, squeeze=False, gridspec_kw=spacing).flat)
        for colour, curve in curves:
            line: dict[str, Any] = {"color": colour, "linewidth": 1.0 if crowded else 1.4, "alpha": 0.85}
            own = [curve.scores, *([curve.losses] if with_loss else []), *(curve.logged.get(n, {}) for n in names)]
            for panel, points in zip(panels, own, strict=True):
                panel.plot([*points], [*points.values()], marker=_marker(points), **line)
            if (step := curve.scored_step) is not None and step in curve.scores:
                panels[0].plot(step, curve.scores[step], "o", color=colour, markeredgecolor="white", zorder=3)
            if curve.diverged_at:
                top = panels[1].get_xaxis_transform()
                panels[1].plot(curve.diverged_at, 0.96, "x", color=colour, mew=2, transform=top, clip_on=False)
        if with_loss:  # a loss that explodes would flatten all others on any scale
            sound = [loss for _, curve in curves if not curve.diverged_at for loss in curve.losses.values()]
            if sound and (high := max(sound)) > (low := min(sound)):
                logarithmic, room = _scale(panels[1], sound), (high - low) / 20
                panels[1].set_ylim((low / 1.3, high * 1.3) if logarithmic else (low - room, high + room))
        for panel, name in zip(panels, [f"val. {label}", *["training loss"] * with_loss, *names], strict=True):
            panel.set_ylabel(style.wrapped(name, 200))
            panel.yaxis.set_label_coords(-0.23, 0.5)
            panel.yaxis.set_major_formatter(style.short_numbers())
        _steps(panels[-1])
        panels[-1].set_xlabel("step")
        return style.inline_svg(figure)


def _marker(points: Sized) -> str:
    """A line of one point would be invisible."""
    return "." if len(points) == 1 else ""


def _steps(panel: Axes) -> None:
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.set_xlim(0, None)


def _scale(panel: Axes, values: Sequence[float]) -> bool:
    """A penalty that sets in would flatten all else on a linear scale. Returns whether it took a logarithmic one."""
    low, high = min(values), max(values)
    if logarithmic := low > 0 and high > 30 * low:
        panel.set_yscale("log", nonpositive="mask")
        panel.yaxis.set_minor_locator(NullLocator())
        panel.yaxis.set_major_formatter(style.short_numbers())
    else:
        panel.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], min_n_ticks=3))
    return logarithmic
