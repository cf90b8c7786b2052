"""The training loop: steps, validation, selection, checkpoints and progress."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from dgbench.engine.checkpoint import Checkpoints, Journal
from dgbench.engine.interrupts import deferred_interrupts
from dgbench.engine.stepper import Stepper
from dgbench.errors import UserError
from dgbench.method.logs import LOGGED
from dgbench.metrics import METRICS
from dgbench.plumbing import progress
from dgbench.plumbing.tensors import Tensors
from dgbench.results.records import History
from dgbench.spec import RunSpec

log = logging.getLogger(__name__)

_READ_LOSSES_EVERY_SECONDS = 0.25
_CHECKPOINT_EVERY_SECONDS = 60


@dataclass
class _Observed:
    """What the steps since the last validation have observed or logged, by name. The sums stay on the device."""

    sums: Tensors
    rows: Tensors

    def take(self, observations: Tensors) -> None:
        for name, observed in observations.items():
            values = torch.atleast_1d(observed).float()
            total, rows = values.sum(0), torch.tensor(len(values))
            if name in self.sums and self.sums[name].shape == total.shape:
                total, rows = total + self.sums[name].to(total.device), rows + self.rows[name]
            self.sums[name], self.rows[name] = total, rows
        observations.clear()

    def means(self, but: set[str]) -> dict[str, Any]:
        names = sorted(self.sums.keys() - but)
        return {name.removeprefix(LOGGED): (self.sums[name].cpu() / self.rows[name]).tolist() for name in names}


class Loop:
    """Trains from the newest intact checkpoint, or from the start."""

    def __init__(self, stepper: Stepper, spec: RunSpec, checkpoints: Checkpoints) -> None:
        self.journal = Journal(stepper.environment())
        self.best_weights: Tensors = {}
        self.diverged_at: int | None = None
        self._observed = _Observed({}, {})
        self._stepper, self._spec, self._checkpoints = stepper, spec, checkpoints
        if found := checkpoints.newest():
            state, self.journal = found
            self.best_weights = state.get("best", {})
            self._observed = _Observed(state.get("observed sums", {}), state.get("observed rows", {}))
            stepper.restore(state, len(self.journal.history.losses))
            log.info("Resuming run %s from step %d.", spec.id, stepper.step)
            if failure := self.journal.environment.compile_failure:
                stepper.stop_compiling(failure)
            if self.journal.environment != stepper.environment():
                log.warning("It began on other hardware or settings, so it may not match an uninterrupted run exactly.")
                self._note_environment()
        self.resumed_from = stepper.step

    def run(
        self, checkpoint_every: int | None, watch: Callable[[History], None] | None = None, until: int | None = None
    ) -> None:
        """`watch` gets the history whenever it has grown. At the step `until`, it saves a checkpoint and returns."""
        stepper, protocol = self._stepper, self._spec.conditions
        end = min(until or stepper.steps, stepper.steps)
        pending: list[Tensor] = []
        with (
            deferred_interrupts() as interrupted,
            stepper.reading_ahead(),
            progress.task(f"Training {self._spec.name}", end, stepper.step, is_training=True) as update,
        ):
            started = saved = time.perf_counter()
            while stepper.step < end:
                pending.append(stepper.advance())
                self._observed.take(stepper.method.observations)
                step, now, stopping = stepper.step, time.perf_counter(), interrupted()
                last = step == stepper.steps
                validating = last or step % protocol.validate_every == 0
                due = step % checkpoint_every == 0 if checkpoint_every else now - saved > _CHECKPOINT_EVERY_SECONDS
                saving = (due or stopping or step == end) and not last
                # Reading a loss waits for the device, so it happens a few times a second at most.
                if not (validating or saving or stepper.was_compiling or now - started > _READ_LOSSES_EVERY_SECONDS):
                    continue
                self._read_losses(pending, started)
                if validating and self.diverged_at is None:
                    self._validate(last)
                if watch:
                    watch(self.journal.history)
                if self.diverged_at is not None:
                    return
                update(step, self._detail())
                stopping = interrupted()  # a validation takes a while
                if saving or stopping:
                    observed = {"observed sums": self._observed.sums, "observed rows": self._observed.rows}
                    self._checkpoints.save(stepper.state() | {"best": self.best_weights} | observed, self.journal)
                    saved = time.perf_counter()
                    if stopping:
                        log.info("Saved step %d. The same command resumes from there.", step)
                        return
                started = time.perf_counter()

    def _note_environment(self) -> None:
        before, now = self.journal.environment, self._stepper.environment()
        earlier = before.earlier if before.arithmetic() == now.arithmetic() else before.stages()
        self.journal.environment = replace(now, earlier=earlier)

    def _read_losses(self, pending: list[Tensor], started: float) -> None:
        losses = self.journal.history.losses
        values = torch.stack(pending).tolist()
        seconds = time.perf_counter() - started
        pending.clear()
        if self._stepper.was_compiling:
            self.journal.untimed_steps += len(values)
            self._note_environment()
        else:
            self.journal.seconds += seconds
        for value in values:
            if not math.isfinite(value):
                self.diverged_at = len(losses) + 1
                return
            losses.append(value)

    def _validate(self, last: bool) -> None:
        validation, best, metric = self._stepper.validate(), self.journal.best, self._spec.conditions.select
        if not math.isfinite(validation.loss):
            self.diverged_at = validation.step
            return
        # What `predict` observes as well is the evaluation's to store, since it is read as being about the target.
        means = self._observed.means(but=self._stepper.observed_in_prediction)
        validation = replace(validation, diagnostics=means | validation.diagnostics)
        self._observed = _Observed({}, {})
        self.journal.history.validations.append(validation)
        if not last and (metric == "last" or not self._stepper.method.selectable()):
            return
        if metric != "last" and math.isnan(validation.mean(metric)):
            raise UserError(f"The validation images have no {METRICS[metric].title}. Set another protocol.select.")
        if best is None or METRICS[metric].merit(validation.mean(metric) - best.mean(metric)) >= 0:
            self.journal.best = validation
            self.best_weights = self._stepper.validated_weights()

    def _detail(self) -> str:
        history = self.journal.history
        recent = history.losses[-10:]
        validation = f"  val {history.validations[-1].mean():.1f}%" if history.validations else ""
        return f"loss {sum(recent) / len(recent):.3f}{validation}"
