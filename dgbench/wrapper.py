"""A method that goes around any other, as in `dson+swad`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal

from torch import Tensor, nn

from dgbench.errors import Unsupported
from dgbench.method import Batch, Method, Optimized, Rate, Task


class Wrapper(Method):
    """Hands everything to `inner` unless overridden. It has no backbone or head of its own.

    One that overrides `loss` takes the step itself, so it refuses a method that has a step or optimisers of its own.

    One that overrides `predict` is validated through it, and so are its branches. Meanwhile the `predict` of `inner`,
    and of any copy of `inner` that it holds, answers with that method's `validate` or `predict_branch`.

    Its hooks are those of `Method`. Its options take its name as a prefix, as in `--set swad.tolerance=0.2`.

    Attributes:
        inner: The wrapped method, which may be another wrapper. `innermost` finds the one with the backbone.

    Example:
        @register("tempered")  # trained as dson+tempered
        class Tempered(Wrapper):
            def predict(self, images):
                return self.inner.predict(images) / 2
    """

    def __init__(self, task: Task, options: Any, inner: Method) -> None:
        nn.Module.__init__(self)
        self.task = task
        self.options = options
        self.inner = inner
        self.observations = inner.observations
        if type(self).loss is not Wrapper.loss and (self.inner_overrides("step") or self.inner_overrides("optimizers")):
            raise Unsupported(
                f"takes the training step itself, and would drop that of {inner.name}. Put it around a method that "
                "trains by an ordinary step."
            )
        self.setup()

    def inner_overrides(self, hook: str) -> bool:
        """Whether the wrapped method, or a wrapper on the way to it, has its own version of a hook such as `loss`."""
        method = innermost(self)
        return a_wrapper_overrides(self.inner, hook) or getattr(type(method), hook) is not getattr(Method, hook)

    @classmethod
    def inner_task(cls, task: Task) -> Task:
        """The task that the wrapped method is built for."""
        return task

    def loss(self, batch: Batch) -> Tensor:
        return self.inner.loss(batch)

    def step(self, batch: Batch) -> Tensor:
        # An overridden `loss` would never be called if the inner method took the step.
        return self.inner.step(batch) if type(self).loss is Wrapper.loss else super().step(batch)

    def require_one_loss(self) -> None:
        """Raise `Unsupported` unless each step within is one update from `loss`. Call it in `setup`."""
        for part in _parts(self.inner):
            if type(part).step not in (Method.step, Wrapper.step) and not part.descends_loss:
                raise Unsupported(
                    f"needs each step to be one update from one loss, and {part.name} trains in a way of its own. "
                    f"Train it without +{self.name}."
                )

    def step_around_loss(self, batch: Batch, around: Callable[[Callable[[Batch], Tensor], Batch], Tensor]) -> Tensor:
        """The wrapped method's own step, in which `around(loss, batch)` answers for its `loss`.

        Unlike overriding `loss`, this keeps what else that step does, such as clipping. See `require_one_loss`.

        Example:
            def step(self, batch):
                return self.step_around_loss(batch, lambda loss, batch: (loss(batch) - 0.1).abs())
        """
        owner = next(part for part in _parts(self.inner) if type(part).loss is not Wrapper.loss)
        with _replacing(owner, "loss", partial(around, owner.loss)):
            return self.inner.step(batch)

    def after_step(self) -> None:
        self.inner.after_step()

    def finish(self) -> None:
        self.inner.finish()

    def optimizers(self) -> dict[str, Optimized]:
        return self.inner.optimizers() if type(self).loss is Wrapper.loss else super().optimizers()

    def rates(self) -> Iterable[Rate]:
        return self.inner.rates()

    def length(self) -> int:
        return self.inner.length()

    def selectable(self) -> bool:
        return self.inner.selectable()

    def idea_starts(self) -> float:
        return self.inner.idea_starts() if type(self).selectable is Wrapper.selectable else 1.0

    def predict(self, images: Tensor) -> Tensor:
        return self.inner.predict(images)

    def validate(self, images: Tensor, source: int) -> Tensor:
        if type(self).predict is Wrapper.predict:
            return self.inner.validate(images, source)
        return self._predict_by(images, lambda method, given: method.validate(given, source))[0]

    def predict_branch(self, images: Tensor, branch: int) -> Tensor:
        if type(self).predict is Wrapper.predict:
            return self.inner.predict_branch(images, branch)
        logits, asked = self._predict_by(images, lambda method, given: method.predict_branch(given, branch))
        if not asked:
            raise Unsupported(
                f"has no branch to score alone, since {self.name} predicts without the wrapped method's `predict`. "
                "Leave out --branch, or give the wrapper a `predict_branch`."
            )
        return logits

    def _predict_by(self, images: Tensor, hook: Callable[[Method, Tensor], Tensor]) -> tuple[Tensor, bool]:
        """`predict`, with `hook` in place of that of the methods within; and whether it asked any of them."""
        asked = False

        def answer(method: Method, images: Tensor) -> Tensor:
            nonlocal asked
            asked = True
            with _replacing(method, "predict", partial(type(method).predict, method)):  # the hook may call `predict`
                return hook(method, images)

        with ExitStack() as stack:
            for method in _methods_within(self):
                stack.enter_context(_replacing(method, "predict", partial(answer, method)))
            return self.predict(images), asked

    def diagnostics(self) -> dict[str, Any]:
        return self.inner.diagnostics()

    def notes(self) -> Iterable[str]:
        return self.inner.notes()


def innermost(method: Method) -> Method:
    """The method under all wrappers, which owns the backbone.

    Example:
        width = innermost(self).backbone.width
    """
    return innermost(method.inner) if isinstance(method, Wrapper) else method


def declares(method: Method, flag: Literal["adapts_in_predict", "from_memory"]) -> bool:
    """Whether the method or any of its wrappers sets this flag."""
    return any(getattr(part, flag) for part in method.modules() if isinstance(part, Method))


def a_wrapper_overrides(method: Method, hook: str) -> bool:
    """Whether any of the wrappers that `method` is made of has its own version of a hook."""
    if not isinstance(method, Wrapper):
        return False
    return getattr(type(method), hook) is not getattr(Wrapper, hook) or a_wrapper_overrides(method.inner, hook)


def _methods_within(module: nn.Module) -> Iterator[Method]:
    """The outermost ones."""
    for child in module.children():
        yield from [child] if isinstance(child, Method) else _methods_within(child)


def _parts(method: Method) -> list[Method]:
    """Its wrappers from the outside in, and then the method under them."""
    return [method, *_parts(method.inner)] if isinstance(method, Wrapper) else [method]


@contextmanager
def _replacing(method: Method, hook: str, function: Callable[..., Tensor]) -> Iterator[None]:
    own = vars(method)
    earlier = {hook: own[hook]} if hook in own else {}
    own[hook] = function
    try:
        yield
    finally:
        del own[hook]
        own.update(earlier)
