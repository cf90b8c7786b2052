"""The distance between two samples' distributions."""

from collections.abc import Iterable

import torch
from torch import Tensor

from dgbench.nn.precision import in_float32


@in_float32
def squared_mmd(x: Tensor, y: Tensor, gammas: Iterable[float]) -> Tensor:
    """The biased estimate of the squared maximum mean discrepancy between the rows of `x` and those of `y`.

    The kernel is the sum of exp(−γ‖a − b‖²) over `gammas`.

    Example:
        first, second, *_ = batch.per_domain(features)
        penalty = squared_mmd(first, second, gammas=(0.01, 0.1, 1))
    """
    rows = torch.cat([x, y])
    rows = rows - rows.mean(0)
    products = rows @ rows.T
    # Lengths from the same product make a row's distance to itself exactly 0. A large γ would magnify any rounding.
    lengths = products.diagonal()
    distances = (lengths[:, None] + lengths - 2 * products).clamp(min=0)
    kernel, n = torch.stack([(-gamma * distances).exp() for gamma in gammas]).sum(0), len(x)
    return kernel[:n, :n].mean() + kernel[n:, n:].mean() - 2 * kernel[:n, n:].mean()
