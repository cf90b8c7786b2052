"""JiGen: besides the class, the network learns to tell how an image's tiles were shuffled.

A few images of each batch become 3 × 3 jigsaw puzzles, and a second head names the permutation. Carlucci et al., Domain
Generalization by Solving Jigsaw Puzzles (CVPR 2019).

Departures: the permutations are generated here, so they are not the released set. Where a side is not a multiple of
three, its last one or two pixels stay in place. Shuffled images enter the class loss, as in the released code's
documented command. `ordered_only` leaves them out, as a flag of that code does. The paper is recalled to do so too, but
that is not confirmed.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgbench import Batch, Choice, Method, Uniform, option, register

BIBTEX = """@inproceedings{carlucci2019domain,
  author = {Carlucci, F. M. and D'Innocente, A. and Bucci, S. and Caputo, B. and Tommasi, T.},
  title = {Domain Generalization by Solving Jigsaw Puzzles},
  booktitle = {CVPR}, year = 2019}"""


@cache
def distant_permutations(count: int) -> np.ndarray:
    """The identity and `count` more orders of nine tiles, each as far as can be from the nearest of those before it."""
    every = np.fromiter(itertools.chain.from_iterable(itertools.permutations(range(9))), np.int8).reshape(-1, 9)
    # The shuffle breaks ties. NumPy never changes RandomState's stream.
    candidates = every[np.random.RandomState(0).permutation(len(every))].T.copy()
    chosen, nearest = [every[0]], np.full(len(every), 9, np.int8)
    for _ in range(count):
        nearest = np.minimum(nearest, (candidates != chosen[-1][:, None]).sum(0, dtype=np.int8))
        chosen.append(candidates[:, nearest.argmax()])
    return np.stack(chosen)


def puzzles(raw: Tensor, orders: Tensor, grey: Tensor) -> Tensor:
    """Image n with its tile orders[n, i] at place i, in reading order, and in grey where grey[n, i] is set."""
    from torchvision.transforms.functional import rgb_to_grayscale

    count, _, height, width = raw.shape
    result = raw.clone()
    board = result[:, :, : height // 3 * 3, : width // 3 * 3].unflatten(3, (3, -1)).unflatten(2, (3, -1))
    places = board.permute(0, 2, 4, 1, 3, 5)  # a view: image, row, column, then the tile's channels and pixels
    tiles = places.flatten(1, 2)[torch.arange(count, device=raw.device)[:, None], orders]
    places.copy_(rgb_to_grayscale(tiles).where(grey[..., None, None, None], tiles).unflatten(1, (3, 3)))
    return result


@register("jigen", version=1, title="JiGen", bibtex=BIBTEX, family="regularisation")
class JiGen(Method):
    @dataclass(frozen=True)
    class Options:
        alpha: float = option(0.7, min=0, search=Uniform(0.1, 1))
        """The weight of the puzzle loss."""
        beta: float = option(0.9, min=0, max=1, search=Uniform(0.5, 0.95))
        """The chance that an image is kept ordered. The others draw any permutation, the identity included."""
        permutations: int = option(30, min=1, max=1000, search=Choice((10, 30, 100)))
        tile_greyscale: float = option(0.1, min=0, max=1)
        """The chance that a tile turns grey, so that colour does not give the puzzle away."""
        ordered_only: bool = False
        """Leave shuffled images out of the class loss."""

    options: Options
    orders: Tensor

    def setup(self) -> None:
        self.backbone.require_trainable("shuffles images")
        self.register_buffer("orders", torch.from_numpy(distant_permutations(self.options.permutations)).long())
        self.puzzle_head = self.backbone.new_head(len(self.orders))
        self.tile_greyscale = 0.0 if "greyscale" in self.task.forbids else self.options.tile_greyscale

    def draw_puzzles(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """The images to train on, and the number of each one's permutation."""
        count, device = len(raw), raw.device
        shuffled = torch.rand(count, device=device) >= self.options.beta
        numbers = torch.randint(len(self.orders), (count,), device=device) * shuffled
        grey = torch.rand(count, 9, device=device) < self.tile_greyscale
        return self.backbone.normalise(puzzles(raw, self.orders[numbers], grey)), numbers

    def loss(self, batch: Batch) -> Tensor:
        images, numbers = self.draw_puzzles(batch.raw)
        features = self.backbone(images)
        errors = cross_entropy(self.head(features), batch.labels, reduction="none")
        counted = numbers == 0 if self.options.ordered_only else torch.ones_like(numbers)
        class_loss = (errors * counted).sum() / counted.sum().clamp_min(1)
        return class_loss + self.options.alpha * cross_entropy(self.puzzle_head(features), numbers)

    def notes(self) -> Iterator[str]:
        greying = ", and turns some tiles grey" if self.tile_greyscale else ""
        yield f"Shuffles the tiles of some training images{greying}."
