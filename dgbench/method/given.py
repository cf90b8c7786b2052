"""What a method is given: its task, each batch, and the engine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor

from dgbench.errors import Unsupported


@dataclass(frozen=True)
class Task:
    """What a method knows of its run. It holds nothing about the target.

    Attributes:
        sources: The source domains' names, in the order of a batch's blocks.
        num_classes: How many logits `predict` must give.
        train_images: How many training images each source has.
        image_size: (height, width).
        batch_size: Per source.
        steps: The protocol's length.
        seed: The run's. The engine has already seeded torch with it.
        forbids: Augmentations that the data set rules out, such as "flip". This binds a method's own augmentation too.
        scoring: The precision in which the engine calls `predict` and `validate`: "fp32", or "bf16" under autocast.
    """

    sources: tuple[str, ...]
    num_classes: int
    train_images: tuple[int, ...]
    image_size: tuple[int, int]
    batch_size: int
    steps: int
    seed: int = 0
    forbids: frozenset[str] = frozenset()
    scoring: str = "fp32"

    @property
    def num_sources(self) -> int:
        return len(self.sources)

    def require_sources(self, count: int) -> None:
        """Raise `Unsupported` if there are fewer than `count` sources. Call it in `setup`."""
        if self.num_sources < count:
            raise Unsupported(
                f"needs at least {count} sources, but has only {', '.join(self.sources)}. Add to --source."
            )


@dataclass(frozen=True)
class Batch:
    """All sources' training images, one source after another in equal blocks.

    Attributes:
        images: Augmented and normalised. On fixed features these are the features, which the backbone passes through.
        labels: Each image's class, from 0.
        domains: Each image's source, as a position in `task.sources`.
        indices: Each image's position among all the training images, source after source.
        num_domains: The number of blocks.
        raw: The augmented images before normalisation, in [0, 1]. `backbone.normalise` gives `images`.
        view: Each call gives the same images, augmented anew and normalised.
        unlabelled: One block of the target's images, for a method that declares `adapts`.
    """

    images: Tensor
    labels: Tensor
    domains: Tensor
    indices: Tensor
    num_domains: int
    raw: Tensor
    view: Callable[[], Tensor] = field(repr=False)
    unlabelled: Tensor | None = None

    def per_domain(self, tensor: Tensor) -> tuple[Tensor, ...]:
        """Split a tensor that has a row for each image into one view for each source.

        Example:
            means = [features.mean(0) for features in batch.per_domain(self.backbone(batch.images))]
        """
        return tensor.chunk(self.num_domains)


class Trainer(Protocol):
    """The engine, as a method sees it in `self.trainer`.

    `optimizer` is always one of the names that `Method.optimizers` returns. `step` counts from 0, up to `steps`.

    Example:
        def step(self, batch):
            self.trainer.update(self.critic_loss(batch), "critic")
            loss = self.loss(batch)
            self.trainer.update(loss)
            return loss
    """

    step: int
    steps: int

    @property
    def progress(self) -> float:
        """step / steps. Give every milestone as a fraction of the run, so that `--steps` scales it."""

    def update(self, loss: Tensor, optimizer: str = "main", *, retain_graph: bool = False) -> None:
        """`backward`, then `apply`."""

    def backward(self, loss: Tensor, optimizer: str = "main", *, retain_graph: bool = False) -> None:
        """Add the gradient of a mean loss to this optimiser's parameters, and to no others."""

    def apply(self, optimizer: str = "main") -> None:
        """Step this optimiser at its scheduled rate, and clear its gradients."""

    def rate(self, parameter: Tensor, optimizer: str = "main") -> float:
        """The parameter's learning rate at this step."""

    def reset(self, optimizer: str = "main") -> None:
        """Forget this optimiser's momentum and other state."""

    def draw(self) -> Batch:
        """A further training batch, independent of the step's."""

    def scan(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """All training images without augmentation, in the order of `Batch.indices`: (images, labels, domains)."""

    def validation_loss(self) -> float:
        """The current weights' mean cross-entropy over the sources' validation splits."""
