from itertools import cycle
from unittest.mock import patch

import torch

from five_steps import Case

CYCLE, SHARES = torch.tensor([2, 0, 1]), [0.3, 0.8, 0.55]

CASES = {
    "mixup": Case(
        {},
        "Mixup",
        {"mixup_alpha": 0.2},
        our_patches=lambda: [
            patch("torch.randperm", return_value=CYCLE),
            patch("torch.distributions.Beta.sample", return_value=torch.tensor(SHARES)),
        ],
        their_patches=lambda: [
            patch("torch.randperm", return_value=CYCLE),
            patch("numpy.random.beta", side_effect=cycle(SHARES)),
        ],
    ),
    "rsc": Case({}, "RSC", {"rsc_f_drop_factor": 1 / 3, "rsc_b_drop_factor": 1 / 3}),
}
