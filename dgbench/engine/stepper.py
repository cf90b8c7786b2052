"""Taking one step, or one validation. `loop` decides when."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgbench.data.feed.batches import Pool
from dgbench.data.feed.randomness import derive_seed
from dgbench.engine.compiled import CompiledStep, CompileFailed, should_compile
from dgbench.engine.device import Device, cuda_settings
from dgbench.engine.inputs import Inputs
from dgbench.engine.optimise import create_optimizers
from dgbench.engine.predict import leaving_no_trace, plain_values, predict_rows
from dgbench.method import Batch, Method
from dgbench.plumbing.tensors import Tensors, restore, snapshot
from dgbench.results.records import Environment, Scores, Validation
from dgbench.spec import RunSpec

log = logging.getLogger(__name__)


class Stepper:
    """A method sees it as `self.trainer`, and may call what `dgbench.method.Trainer` lists."""

    def __init__(self, method: Method, spec: RunSpec, inputs: Inputs, device: Device) -> None:
        self.method = method
        self.step = 0
        self.steps = method.length()
        self.optimizers = create_optimizers(method, spec.conditions)
        self._spec, self._inputs, self._device = spec, inputs, device
        self._loss_scale = len(spec.sources) if spec.conditions.reduction == "sum" else 1
        self._draws = 0
        self._compiled = CompiledStep(method, device) if should_compile(method, device) else None
        self._compile_failure: str | None = None
        self.was_compiling = False
        """Whether the last step's time was mostly the compiler's."""
        self.observed_in_prediction: set[str] = set()
        for module in method.modules():
            if isinstance(module, Method):
                module.trainer = self

    def reading_ahead(self) -> AbstractContextManager[None]:
        return self._inputs.feed.reading_ahead()

    def advance(self) -> Tensor:
        """Take the next step. Its loss stays on the device."""
        self.was_compiling = bool(self._compiled and self._compiled.preparing)
        try:
            return self._take(self._compiled or self.method.step)
        except CompileFailed as failure:
            self.was_compiling = True
            self.stop_compiling(str(failure))
        return self._take(self.method.step)

    def stop_compiling(self, failure: str) -> None:
        if self._compiled and self._device.compile == "auto":
            log.warning("torch.compile failed, so the run goes on uncompiled: %s", failure)
            self._compiled, self._compile_failure = None, failure

    def environment(self) -> Environment:
        compiled = self._compiled is not None
        return replace(self._device.environment(), compiled=compiled, compile_failure=self._compile_failure)

    @cuda_settings()
    def _take(self, step: Callable[[Batch], Tensor]) -> Tensor:
        self._device.seed(derive_seed(self._spec.seed, "step", self.step))
        self._draws = 0
        batch = self._inputs.feed.batch(self.step)
        with self._device.autocast():
            loss = step(batch).detach().float()
            with torch.no_grad():
                self.method.after_step()
                if self.step + 1 == self.steps:
                    self.method.finish()
        # A checkpoint holds no gradients, so none may outlive the step.
        for optimizer in self.optimizers.values():
            for parameter in optimizer.parameters:
                parameter.grad = None
        self.step += 1
        return loss.reshape(())

    def validate(self) -> Validation:
        self.method.eval()
        validation, observed = validate(self.method, self._inputs, self._spec, self.step)
        self.observed_in_prediction.update(observed)
        self.method.train()
        return validation

    def validated_weights(self) -> Tensors:
        """A copy of those that `validate` judges. In eval mode a `WeightAverage` has put its mean in place."""
        weights = snapshot(self.method.eval().state_dict())
        self.method.train()
        return weights

    def state(self) -> dict[str, Tensors]:
        optimizers = {f"optimizer {name}": optimizer.state() for name, optimizer in self.optimizers.items()}
        return {"model": self.method.state_dict()} | optimizers

    def restore(self, state: dict[str, Tensors], step: int) -> None:
        self.step = step
        restore(self.method, state["model"])
        for name, optimizer in self.optimizers.items():
            optimizer.restore(state.get(f"optimizer {name}", {}))

    # What methods call

    @property
    def progress(self) -> float:
        return self.step / self.steps

    def update(self, loss: Tensor, optimizer: str = "main", *, retain_graph: bool = False) -> None:
        self.backward(loss, optimizer, retain_graph=retain_graph)
        self.apply(optimizer)

    def backward(self, loss: Tensor, optimizer: str = "main", *, retain_graph: bool = False) -> None:
        with self._device.autocast(enabled=False):
            (loss * self._loss_scale).backward(inputs=self.optimizers[optimizer].parameters, retain_graph=retain_graph)

    def apply(self, optimizer: str = "main") -> None:
        self.optimizers[optimizer].apply(self.step, self.steps)

    def rate(self, parameter: Tensor, optimizer: str = "main") -> float:
        return self.optimizers[optimizer].rate(parameter, self.step, self.steps)

    def reset(self, optimizer: str = "main") -> None:
        self.optimizers[optimizer].reset()

    def draw(self) -> Batch:
        self._draws += 1
        return self._inputs.feed.batch(self.step, self._draws)

    def scan(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        # Resizing is a matrix product. The caller's own work between two batches stays under the step's autocast.
        batches = self._inputs.feed.scan()
        while True:
            with self._device.autocast(enabled=False):
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    def validation_loss(self) -> float:
        return self.validate().loss


def validate(method: Method, inputs: Inputs, spec: RunSpec, step: int = 0) -> tuple[Validation, set[str]]:
    """The scores of a method in eval mode on each source's validation split, and the names that it observed."""
    losses, sources, names = [], {}, set[str]()
    for name, pool, logits, observed in validation_logits(method, inputs, spec):
        names.update(observed)
        losses.append(cross_entropy(logits, torch.from_numpy(pool.labels)).item())
        sources[name] = replace(Scores.of(logits.numpy(), pool.labels, spec.classes, pool.subgroups), recall={})
    with torch.no_grad():
        diagnostics = plain_values(method.diagnostics())
    return Validation(step, sum(losses) / len(losses), sources, diagnostics), names


def validation_logits(method: Method, inputs: Inputs, spec: RunSpec) -> Iterator[tuple[str, Pool, Tensor, Tensors]]:
    """For each domain that validates: its name, its images, their logits, and what the method observed of them."""
    for source, (name, pool) in enumerate(inputs.validation.items()):
        forward = method.predict if spec.validation else partial(method.validate, source=source)
        with leaving_no_trace(method):
            logits, observed = predict_rows(method, forward, pool.samples, pool.rows)
        yield name, pool, logits, observed
