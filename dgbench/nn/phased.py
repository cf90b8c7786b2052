"""Methods whose loss changes at a milestone of the run."""

from collections.abc import Iterable
from typing import Any, ClassVar

from torch import Tensor

from dgbench.method import Batch, Method, Optimized


class Phased(Method):
    """A method whose penalty starts or grows during the run. The optimiser forgets its state at each such milestone.

    Attributes:
        selects_early: Whether weights from before the last milestone may be selected. By default they may not, so that
            a table never shows a plain warm-up's score under the method's name.

    Example:
        class Late(Phased):
            def milestones(self):
                return (0.3,)

            def loss(self, batch):
                return super().loss(batch) + (self.head.weight.norm() if self.reached(0.3) else 0)
    """

    options: Any
    selects_early: ClassVar[bool] = False
    descends_loss = True

    def milestones(self) -> tuple[float, ...]:
        """The fractions of the run at which the loss changes. By default, that is the option `anneal`."""
        return (self.options.anneal,)

    def late_rate(self) -> float:
        """What multiplies the protocol's rate from the last milestone on. A table has a footnote for any but 1."""
        return 1.0

    def reached(self, fraction: float) -> bool:
        """Whether this step is at that fraction of the run, or after it."""
        return self.trainer.step >= self._step_at(fraction)

    def _step_at(self, fraction: float) -> int:
        return round(fraction * self.trainer.steps)

    def optimizers(self) -> dict[str, Optimized]:
        late = {"late": Optimized(self, factor=self.late_rate())} if self.late_rate() != 1 else {}
        return super().optimizers() | late

    def step(self, batch: Batch) -> Tensor:
        if self.trainer.step in map(self._step_at, self.milestones()):
            self.trainer.reset()
        loss = self.loss(batch)
        self.trainer.update(loss, "late" if self.late_rate() != 1 and self.reached(max(self.milestones())) else "main")
        return loss

    def idea_starts(self) -> float:
        return max(self.milestones())

    def selectable(self) -> bool:
        return self.selects_early or self.trainer.step > self._step_at(max(self.milestones()))

    def notes(self) -> Iterable[str]:
        if self.late_rate() != 1:
            yield "Changes the protocol's learning rate for its last phase."
