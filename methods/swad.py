"""SWAD: average the weights of every step that lies in the valley of the sources' validation loss.

It goes around any method, as in `dson+swad`. Cha et al., SWAD: Domain Generalization by Seeking Flat Minima (NeurIPS
2021).

Departures: the interval (100 of 5,000 steps) and the batches for BN's statistics (500) are fractions of the run.
Unlike the authors' code, it adds no intervals from before the valley, keeps the last ones of a valley that is still
open, and trains on after it has closed. Each branch of a normalisation layer gets its own source's statistics. The
search for the valley starts again when the wrapped method's weights first become selectable, after a preparatory phase.

The defaults are the paper's for PACS, Office-Home and TerraIncognita, and hold for every data set. On VLCS it has
swad.tolerance=0.2 and swad.interval=0.01. On DomainNet it validates every 500 steps, which is swad.interval=0.1 in a
run of 5,000.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dgbench import Uniform, Unsupported, option, register
from dgbench.nn import batch_average
from dgbench.nn.autoencoder import Autoencoder
from dgbench.nn.averaging import Averaging, pass_through
from dgbench.wrapper import innermost

BIBTEX = """@inproceedings{cha2021swad,
  author = {Cha, J. and Chun, S. and Lee, K. and Cho, H.-C. and Park, S. and Lee, Y. and Park, S.},
  title = {{SWAD}: Domain Generalization by Seeking Flat Minima},
  booktitle = {NeurIPS}, year = 2021}"""

OPTIMUM_PATIENCE = 3
"""N_s. It is no option, because `SWAD.end_interval` can divide its averages exactly only for so short a window."""


@dataclass(frozen=True)
class Valley:
    start: int
    stop: int
    """The intervals from `start` to before `stop` are in it. Later ones may still join, unless it is closed."""
    found: bool = False
    """False while a lower loss can still move the start."""
    closed: bool = False


def find_valley(losses: Sequence[float], tolerance: float, patience: int) -> Valley:
    """What the intervals' losses so far say. It starts at none whose loss is infinite."""
    starts = (k for k, loss in enumerate(losses) if math.inf > loss == min(losses[k : k + OPTIMUM_PATIENCE]))
    start = next(starts, len(losses) - 1)
    window, stop = losses[start : start + OPTIMUM_PATIENCE], start + 1
    if len(window) < OPTIMUM_PATIENCE:
        return Valley(start, stop)
    threshold = (1 + tolerance) * sum(window) / len(window)
    for k in range(start + 1, len(losses)):
        if losses[k] <= threshold:
            stop = k + 1
        elif k + 1 - stop == patience:
            return Valley(start, stop, found=True, closed=True)
    return Valley(start, stop, found=True)


@register("swad", version=1, title="SWAD", bibtex=BIBTEX, family="weight averaging and flatness")
class SWAD(Averaging):
    # However long the run, it holds three averages: of the `valley`, of the `tail` after it, and of the `current`
    # interval. They exist only during training, so the stored weights are no larger than the wrapped method's.

    @dataclass(frozen=True)
    class Options:
        tolerance: float = option(0.3, min=0, search=Uniform(0.1, 0.5))
        """A loss leaves the valley by exceeding that at its start by this share. The paper's r is 1 + this."""
        patience: int = option(6, min=1)
        """N_e: so many such losses in a row close the valley."""
        interval: float = option(0.02, above=0, max=1)
        """The fraction of the run between two validations."""
        min_steps: int = option(10, min=1)
        """The shortest interval, which keeps a short run from spending most of its time on validation."""
        statistics: float = option(0.1, above=0, max=1)
        """How many batches BN's statistics are estimated from at the end, as a fraction of the run's steps."""

    options: Options
    prepared: Tensor
    losses: Tensor
    valley: Tensor
    tail: Tensor
    current: Tensor

    def setup(self) -> None:
        super().setup()
        method = innermost(self)
        if isinstance(method, Autoencoder) and method.uses_svm:
            raise Unsupported(
                f"follows the validation loss, and {method.name} has no classifier until it ends. "
                "Pass --set classifier=network, or train it without +swad."
            )
        self.period = max(round(self.options.interval * self.length()), self.options.min_steps)
        self.register_buffer("prepared", torch.tensor(False))
        for name in ("losses", "valley", "tail", "current"):
            self.register_buffer(name, torch.empty(0))

    def find(self) -> Valley:
        return find_valley(self.losses.tolist(), self.options.tolerance, self.options.patience)

    def edge(self, interval: int) -> int:
        """The number of steps before an interval."""
        return min(interval * self.period, self.length())

    def merged(self, first: Tensor, second: Tensor, start: int, middle: int, stop: int) -> Tensor:
        """The mean over the intervals from `start` to `stop`, from the means before and after `middle`."""
        if start == middle:
            return second.clone()
        if middle == stop:
            return first
        return first.lerp(second, (self.edge(stop) - self.edge(middle)) / (self.edge(stop) - self.edge(start)))

    def after_step(self) -> None:
        self.inner.after_step()
        done, weights = self.trainer.step + 1, self.current_weights()
        position = self.trainer.step % self.period
        self.current = self.current.lerp_(weights, 1 / (position + 1)) if position else weights
        if done % self.period == 0 or done == self.trainer.steps:
            self.end_interval()

    def end_interval(self) -> None:
        if self.inner.selectable() and not self.prepared:
            self.prepared.fill_(True)
            self.losses.fill_(math.inf)
        before, k = self.find(), len(self.losses)
        if before.closed:
            return
        self.losses = torch.cat([self.losses, self.losses.new_tensor([self.trainer.validation_loss()])])
        now = self.find()
        if now.start == k:
            self.valley = self.current.clone()
            return
        if now.stop >= k:
            self.valley = self.merged(self.valley, self.tail, now.start, before.stop, k)
        if now.stop > k:
            self.valley = self.merged(self.valley, self.current, now.start, k, k + 1)
        else:
            self.tail = self.merged(self.tail, self.current, now.stop, k, k + 1)

    def finish(self) -> None:
        valley, mean = self.find(), self.current
        if valley.found:
            mean = self.merged(self.valley, self.tail, valley.start, valley.stop, self.chosen()[1])
        self.set_weights(mean)
        self.valley, self.tail, self.current = (mean.new_empty(0) for _ in range(3))
        batches = (self.trainer.draw() for _ in range(math.ceil(self.options.statistics * self.trainer.steps)))
        batch_average(self.inner, partial(pass_through, self.inner), batches)
        self.inner.finish()

    def chosen(self) -> tuple[int, int]:
        """The intervals that would be averaged if training ended now. Without a valley, that is the last one."""
        valley, count = self.find(), len(self.losses)
        return valley.start if valley.found else count - 1, valley.stop if valley.closed else count

    def idea_starts(self) -> float:
        return 1.0  # until `finish`, validation sees the wrapped method's own weights

    def selectable(self) -> bool:
        return False

    def diagnostics(self) -> dict[str, Any]:
        if not len(self.losses):
            return self.inner.diagnostics()
        first, last = map(self.edge, self.chosen())
        return self.inner.diagnostics() | {"averaged_steps": [first + 1, last], "valley_found": self.find().found}

    def notes(self) -> Iterator[str]:
        yield from self.inner.notes()
        yield (
            "Uses its weights averaged over the valley of the validation loss, in place of a checkpoint, or "
            "over the last interval if that loss is still falling."
        )
