"""The checks of a method or a wrapper.

Three short runs show that it repeats and resumes, and one longer run serves all the other checks.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dgbench.method import Method
from dgbench.plumbing.tensors import Tensors, snapshot, tensors_digest
from dgbench.plumbing.words import count, some
from dgbench.tools.check.bench import Bench, Diverged, private_workspace
from dgbench.tools.check.checklist import Checklist, Unsound, in_turn
from dgbench.tools.check.introspect import lost_state, unregistered_parameters, watching_optimizers
from dgbench.workspace import Workspace
from dgbench.wrapper import Wrapper, declares, innermost

# Milestones are fractions of a run, and an epoch is three steps here, so even this crosses phases and epochs.
_SHORT = {"protocol.steps": 8, "protocol.batch_size": 4, "data.per_class": 2}
_PATIENT = {"protocol.steps": 250, "protocol.optimizer.lr": 0.01}
"""For a method that the brisk recipe does not suit."""
_LEARNT = 60.0
_PROBES = 8


def check_method(name: str, workspace: Workspace | None = None, settings: Mapping[str, Any] | None = None) -> Checklist:
    """Check a registered method, or a wrapper around `bn`. It downloads nothing and leaves nothing behind."""
    workspace = workspace or Workspace()
    plugin = workspace.registry.get("methods", name)
    name = f"bn+{plugin.name}" if issubclass(plugin.cls, Wrapper) else plugin.name
    # A `data.` key is meant for a data set in the same file.
    settings = {key: value for key, value in (settings or {}).items() if not key.startswith("data.")}
    with private_workspace(workspace) as private:
        checks = _MethodChecks(name, settings, private)
        steps = (
            ("runs", checks.runs, None),
            ("learns", checks.learns, "runs"),
            ("trains every parameter", checks.trains_every_parameter, "runs"),
            ("repeats", checks.repeats, "runs"),
            ("resumes", checks.resumes, "repeats"),
            ("saves and loads", checks.saves_and_loads, "runs"),
            ("predicts each image by itself", checks.predicts_each_image_by_itself, "runs"),
        )
        return in_turn(name, steps, plugin.file)


class _Run:
    """A finished run, and what was seen of it."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.trainer = bench, bench.start()
        self.method = self.trainer.method
        self.initial = {name: p.detach().clone() for name, p in self.method.named_parameters()}
        self.accuracy = 0.0
        self.states: list[Tensors] = []

    def train(self, *, keep_states: bool = False) -> "_Run":
        with watching_optimizers() as self.reached:
            for validation in self.bench.steps(self.trainer):
                if validation and (self.trainer.step == self.trainer.steps or self.method.selectable()):
                    self.accuracy = max(self.accuracy, validation.mean())
                if keep_states:
                    self.states.append(snapshot(self.method.state_dict()))
        self.method.eval()
        return self


class _MethodChecks:
    """Each check returns its evidence, or raises `Unsound`."""

    def __init__(self, name: str, settings: Mapping[str, Any], workspace: Workspace) -> None:
        self._bench = lambda conditions: Bench(name, {**conditions, **settings}, workspace)
        self._short = self._bench(_SHORT)  # a mistake in the settings is the user's, and stops here

    def runs(self) -> str:
        self._reference = self._longest = _Run(self._short).train(keep_states=True)
        logits = _predict(self._reference.method, self._images)
        expected = (_PROBES, len(self._short.spec.classes))
        if logits.shape != expected:
            raise Unsound(f"predict gives the shape {tuple(logits.shape)} for {_PROBES} images. It must be {expected}.")
        return f"{count(self._reference.trainer.steps, 'step')} on three generated sources"

    def learns(self) -> str:
        try:
            self._longest = _Run(self._bench({})).train()
        except Diverged:
            self._longest = self._reference
        if self._longest is self._reference or self._longest.accuracy < _LEARNT:
            self._longest = _Run(self._bench(_PATIENT)).train()
        run, chance = self._longest, 100 / len(self._short.spec.classes)
        steps = count(run.trainer.steps, "step")
        evidence = f"{run.accuracy:.0f}% source validation after {steps}, where chance is {chance:.0f}%"
        if run.accuracy < _LEARNT:
            raise Unsound(
                f"It has {evidence}. A sound method has over {_LEARNT:.0f}%. Check the loss's sign and labels, "
                "the weight of any penalty, and that predict uses what the loss trains."
            )
        return evidence

    def trains_every_parameter(self) -> str:
        run = self._longest
        if hidden := unregistered_parameters(run.method):
            raise Unsound(
                f"No optimiser or checkpoint can see the parameters in {some(hidden)}. "
                "Use nn.Parameter, nn.ModuleList, nn.ModuleDict or nn.ParameterList."
            )
        live = {name: p for name, p in run.method.named_parameters() if p.requires_grad}
        unreached = {name: p for name, p in live.items() if p not in run.reached}
        # A method may also set a parameter itself, by a closed form or as an average.
        idle = {name: p for name, p in unreached.items() if name in run.initial and p.equal(run.initial[name])}
        spare = self._spare_head(run.method)
        if idle := {name: p for name, p in idle.items() if p not in spare}:
            optimized = {p for optimizer in run.trainer.optimizers.values() for p in optimizer.parameters}
            outside = [name for name, p in idle.items() if p not in optimized]
            starved = [name for name, p in idle.items() if p in optimized]
            unheld = f"No optimiser holds {some(outside)}: add them in optimizers(). " if outside else ""
            hint = "look for a detach(), or a layer that the loss does not use"
            unfed = f"No update's gradient reaches {some(starved)}: {hint}. " if starved else ""
            raise Unsound(
                f"{unheld}{unfed}If they are meant to stay as they are, pass their layer to dgbench.nn.freeze."
            )
        frozen = len(run.initial) - len(live)
        aside = f"; {frozen} are frozen" if frozen > 0 else ""
        return f"an optimiser reached {len(live) - len(unreached)} tensors{aside}"

    def repeats(self) -> str:
        again = _Run(self._short).train(keep_states=True)
        for step, (first, second) in enumerate(zip(self._reference.states, again.states, strict=True), 1):
            if differing := _differing(first, second):
                raise Unsound(
                    f"Two runs with one seed differ after step {step}, in {some(differing, 2)}. The engine seeds only "
                    "torch: draw from it, not from random, NumPy or the clock, and keep no state in a class or global."
                )
        return "the same seed gives the same weights"

    def resumes(self) -> str:
        bench, lost = self._short, dict[str, None]()
        stepper = bench.start()
        if stepper.steps == 1:
            return "it takes one step, so there is nothing to resume"
        for expected in self._reference.states:
            if stepper.step:
                stopped, stepper = stepper, bench.resume(stepper)
                lost |= dict.fromkeys(lost_state(stopped.method, stepper.method))
            try:
                bench.advance(stepper)
            except Exception as error:
                if not lost:
                    raise
                raise Unsound(f"It fails once resumed ({type(error).__name__}: {error}). {_remedy(lost)}") from None
            if _differing(expected, stepper.method.state_dict()):
                raise Unsound(f"A resumed run departs from an unbroken one at step {stepper.step}. {_remedy(lost)}")
        return "the same weights when stopped after every step"

    def saves_and_loads(self) -> str:
        method = self._longest.method
        loaded = self._longest.bench.reload(method)
        lost = lost_state(method, loaded)
        before = _predict(method, self._images)
        if gap := _gap(before, _predict(loaded, self._images), 1e-5):
            raise Unsound(f"Its logits change by up to {gap:.2g} once it is saved and loaded. {_remedy(lost)}")
        return "the same predictions from the stored weights"

    def predicts_each_image_by_itself(self) -> str:
        method = self._longest.method
        if declares(method, "adapts_in_predict"):
            return "not checked, since it declares adapts_in_predict"
        images = innermost(method).backbone.normalise(self._images)
        self._is_independent("predict", method.predict, images)
        self._is_independent("validate", partial(method.validate, source=0), images)
        return "the same logits alone as in a batch"

    @staticmethod
    @torch.no_grad()
    def _is_independent(name: str, forward: Callable[[Tensor], Tensor], images: Tensor) -> None:
        together = forward(images)
        if gap := _gap(together, forward(images), 1e-5):
            raise Unsound(
                f"Two calls of {name} on the same images differ by up to {gap:.2g}. "
                "Draw random numbers and update state only while self.training is true."
            )
        if gap := _gap(together, torch.cat([forward(image[None]) for image in images]), 1e-3):
            raise Unsound(
                f"In {name}, an image's logits change by up to {gap:.2g} with the others in its batch, which lets the "
                "target's statistics in. Use batch statistics only while self.training is true."
            )

    @property
    def _images(self) -> Tensor:
        return self._short.unseen_images(_PROBES)

    def _spare_head(self, method: Method) -> set[Tensor]:
        """Every method is given a head, and one that predicts without it need not train it."""
        head, calls = getattr(innermost(method), "head", None), []
        if not isinstance(head, torch.nn.Linear):
            return set()
        with head.register_forward_hook(lambda *_: calls.append(True)):
            _predict(method, self._images)
        return set() if calls else set(head.parameters())


@torch.no_grad()
def _predict(method: Method, raw: Tensor) -> Tensor:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # random predictions are another check's to find
        return method.predict(innermost(method).backbone.normalise(raw))


def _differing(first: Tensors, second: Tensors) -> list[str]:
    if tensors_digest(first) == tensors_digest(second):
        return []
    return [
        name for name in first | second if not (name in first and name in second and first[name].equal(second[name]))
    ]


def _gap(expected: Tensor, actual: Tensor, tolerance: float) -> float:
    """The largest difference, or 0 if it is within rounding for logits of this size."""
    expected, actual = (logits.float().nan_to_num(0, 0, 0) for logits in (expected, actual))
    gap = (expected - actual).abs().max().item()
    return gap if gap > tolerance * max(1.0, expected.abs().max().item()) else 0.0


def _remedy(lost: Mapping[str, None] | list[str]) -> str:
    culprit = f"The saved state lacks {some(lost)}. " if lost else ""
    return f"{culprit}Keep all that changes in parameters and register_buffer, and count steps with self.trainer.step."
