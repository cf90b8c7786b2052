from unittest.mock import patch

import torch

from five_steps import Case

CASES = {
    "mtl without the noise": Case(
        {"batch_weight": 0.6},
        "MTL",
        {"mtl_ema": 0.6},
        lambda logged: logged["loss"] / 3,  # it sums the sources' losses, which Adam cancels
        their_patches=lambda: patch.object(torch.Tensor, "normal_", lambda tensor: tensor),
    ),
}
