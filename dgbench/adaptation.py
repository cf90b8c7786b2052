"""The adaptation contract: what a file in `adaptations/` may override."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from torch import Tensor

from dgbench.method import Batch, Method


class Site(Protocol):
    """The images to adapt to, as an adaptation sees them in `self.site`. `len` counts them."""

    def __len__(self) -> int: ...

    def batches(self) -> Iterator[Tensor]:
        """Every image once, normalised and without its label, in shuffled batches of nearly equal size."""

    def draw(self, step: int) -> Batch:
        """A labelled batch with the run's augmentation, for an adaptation that sets `needs_labels`."""


class Adaptation:
    """A way to fit a trained model to the images of a new site, by changing the values of its tensors.

    Subclass it, override `adapt` or `step`, and register it. The engine constructs it, with a copy of the model in eval
    mode. `dgbench adapt` stores the model's tensors afterwards, and nothing else, so all that it learns must end there.

    Attributes:
        method: The trained method.
        options: An instance of the class's `Options`. A field called `batch_size` sets the size of the site's batches,
            which is otherwise 64.
        predict: Gives the method's logits for normalised images.
        site: The images. They are not there yet during `setup`.

    A subclass may set this to True:
        needs_labels: It trains on `site.draw`. A field of its options called `shots` says how many images of each class
            it gets, which is otherwise 10. The other labelled images are kept from it, and measure what it gained.

    Example:
        @register("even-classes")
        class EvenClasses(Adaptation):
            def adapt(self):
                total = sum(self.predict(images).sum(0) for images in self.site.batches())
                innermost(self.method).head.bias -= total / len(self.site)
    """

    @dataclass(frozen=True)
    class Options:
        pass

    name: ClassVar[str]
    """Set by `register`."""
    needs_labels: ClassVar[bool] = False

    site: Site

    def __init__(self, method: Method, options: Any, predict: Callable[[Tensor], Tensor]) -> None:
        self.method = method
        self.options = options
        self.predict = predict
        self.setup()

    def setup(self) -> None:
        """Prepare the model or an optimiser. Raise `Unsupported` for a model that it cannot adapt."""

    def adapt(self) -> None:
        """Change the model. By default every batch goes to `step`. It runs without gradients unless it enables them."""
        for images in self.site.batches():
            self.step(images)

    def step(self, images: Tensor) -> Tensor:
        """Learn from one batch, and return the logits to answer it with.

        An adaptation that overrides this is online: `eval --adapt` scores these answers, and never calls `adapt`. For
        any other, it scores what the model predicts after `adapt`.
        """
        raise NotImplementedError(f"{type(self).__name__} must override adapt or step")
