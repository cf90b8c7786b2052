"""The method contract: what a file in `methods/` may override."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgbench.errors import Unsupported
from dgbench.method.given import Batch as Batch
from dgbench.method.given import Task as Task
from dgbench.method.given import Trainer as Trainer
from dgbench.method.logs import Logs
from dgbench.nn.networks import Backbone
from dgbench.nn.surgery import set_mode
from dgbench.shares import Shares


@dataclass(frozen=True)
class Rate:
    """An exception to how the protocol's optimiser treats some parameters.

    Args:
        parameters: A module, a tensor, or several tensors.
        factor: Multiplies the protocol's rate.
        decay: Whether weight decay applies.
        pretrained: Whether the protocol's factor for pretrained parameters applies as well.

    Example:
        def rates(self):
            yield Rate(self.gates, factor=10, decay=False)
    """

    parameters: nn.Module | Iterable[Tensor] | Tensor
    factor: float = 1.0
    decay: bool = True
    pretrained: bool = False


@dataclass(frozen=True)
class Optimized:
    """The parameters of one optimiser.

    Args:
        parameters: A module, a tensor, or several tensors.
        span: The fractions of the run between which its schedule runs, for a method with phases.
        make: Builds, from parameter groups, an optimiser in place of the protocol's. Declare that in `notes`.
        factor: Multiplies all its rates. A later phase at another rate is a second optimiser of the same parameters.

    Example:
        def optimizers(self):
            return {"main": Optimized(self.backbone), "critic": Optimized(self.critic)}
    """

    parameters: nn.Module | Iterable[Tensor] | Tensor
    span: tuple[float, float] = (0.0, 1.0)
    make: Callable[[list[dict[str, Any]]], torch.optim.Optimizer] | None = None
    factor: float = 1.0


class Method(Logs):
    """A way to train a classifier on several domains. As it stands it is plain empirical risk minimisation.

    Keep all that changes in training in parameters and buffers: that is what a checkpoint holds. The engine seeds
    torch before `setup` and before every step, so torch's random functions repeat exactly when a run resumes.

    Subclass it, override `loss` or other hooks, and register it. The engine constructs it.

    Attributes:
        task: The sources, classes and sizes of the run.
        options: An instance of the class's `Options`, a frozen dataclass whose fields `--set` reaches.
        backbone: From normalised images to pooled features.
        head: A linear layer from those features to the classes.
        trainer: The engine, during training only.

    A subclass may set these to True:
        fixed_features: It trains on features computed once: the pretrained backbone's, or without one the pixels.
        adapts: It reads the target's images without labels, in `batch.unlabelled`. Its runs get tables of their own.
        adapts_in_predict: Its answer for one test image depends on the others, by their batch or by what it keeps.
            Its scores get tables of their own, as do those of any method that scoring finds to adapt. Each batch that
            it predicts is a seeded, shuffled draw from one domain, of at most `test_batch_size` images.
        from_memory: It follows its paper, at least in part, without the text or the authors' code to confirm it.
            Tables say so in a footnote. Say in the docstring which parts are unconfirmed.
        compiles: Its `loss` reads only tensors and constants, never `trainer`, so `torch.compile` makes one graph.
            A wrapped method is compiled only if its wrappers declare this too.
        descends_loss: It has a `step` of its own, but that makes just one update, from `loss`. So +sam can wrap it.

    Example:
        @register("small-features")
        class SmallFeatures(Method):
            def loss(self, batch):
                features = self.backbone(batch.images)
                return cross_entropy(self.head(features), batch.labels) + 0.01 * features.square().mean()
    """

    @dataclass(frozen=True)
    class Options:
        pass

    name: ClassVar[str]
    """Set by `register`."""
    fixed_features: ClassVar[bool] = False
    adapts: ClassVar[bool] = False
    adapts_in_predict: ClassVar[bool] = False
    from_memory: ClassVar[bool] = False
    compiles: ClassVar[bool] = False
    descends_loss: bool = False
    test_batch_size: int = 64
    """For a method that declares `adapts_in_predict`. It may be set in `setup`."""
    reported_shares: ClassVar[tuple[Shares, ...]] = ()
    """The diagnostics and observations that a report draws, by target and source."""

    trainer: Trainer

    def __init__(self, task: Task, options: Any, backbone: Backbone) -> None:
        super().__init__()
        self.task = task
        self.options = options
        self.backbone = backbone
        self.head: nn.Module = backbone.new_head(task.num_classes)
        self.observations = {}
        self.setup()

    def setup(self) -> None:
        """Add modules or alter the backbone. Raise `Unsupported` for a task or backbone that cannot work."""

    def train(self, mode: bool = True) -> Self:
        """Set the mode as `nn.Module.train` does, but leave frozen layers in eval mode."""
        set_mode(self, mode)
        return self

    # Training

    def loss(self, batch: Batch) -> Tensor:
        """The mean loss of one batch."""
        return cross_entropy(self.head(self.backbone(batch.images)), batch.labels)

    def step(self, batch: Batch) -> Tensor:
        """One training step. Returns the loss to report, which must stay finite."""
        loss = self.loss(batch)
        self.trainer.update(loss)
        return loss

    def after_step(self) -> None:
        """Runs without gradients after every step: clip a parameter, or average a teacher."""

    def finish(self) -> None:
        """Runs without gradients after the last step, before the last validation."""

    def optimizers(self) -> dict[str, Optimized]:
        """The optimisers, by name. Frozen parameters are left out, and one parameter may be in several."""
        return {"main": Optimized(self)}

    def rates(self) -> Iterable[Rate]:
        """By default all parameters decay, and those of a pretrained backbone take the protocol's factor."""
        return ()

    def length(self) -> int:
        """The number of steps. A method that departs from the protocol's says so in `notes`."""
        return self.task.steps

    def selectable(self) -> bool:
        """Whether the weights after this step may be selected. Those after the last step always may."""
        return True

    def idea_starts(self) -> float:
        """The fraction of the run before which validation says nothing of the method, as in a warm-up.

        `sweep --halving` does not judge it until then. The default is 0, or 1 if it overrides `selectable`.
        """
        return 0.0 if type(self).selectable is Method.selectable else 1.0

    # Prediction

    def predict(self, images: Tensor) -> Tensor:
        """Logits for normalised images of an unknown domain."""
        return self.head(self.backbone(images))

    def validate(self, images: Tensor, source: int) -> Tensor:
        """Logits for the validation images of `task.sources[source]`."""
        return self.predict(images)

    def predict_branch(self, images: Tensor, branch: int) -> Tensor:
        """Logits from the branch of `task.sources[branch]` alone."""
        raise Unsupported("has no branch for each source. Leave out --branch.")

    # Reporting

    def observe(self, name: str, values: Tensor) -> None:
        """Report values with a row for each image.

        From `predict`, the evaluation stores the rows' mean. From `loss` or another part of a step, each validation
        stores among its diagnostics their mean since the one before. For a curve of one number, call `log`.
        """
        self.observations[name] = values.detach()

    def diagnostics(self) -> dict[str, Any]:
        """Named tensors or JSON values, stored at each validation and with the finished run. Scalars become curves."""
        return {}

    def notes(self) -> Iterable[str]:
        """Departures from the protocol. A table prints them as footnotes."""
        return ()
