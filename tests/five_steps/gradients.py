from unittest.mock import patch

import torch

from five_steps import RATE, Case

# Adam would hide a mask's rescaling, and the size of a soft mask.
DESCENT = {
    "optimizer": lambda parameters: torch.optim.SGD(parameters, RATE),
    "their_patches": lambda: patch("torch.optim.Adam", lambda parameters, lr, **_: torch.optim.SGD(parameters, lr)),
    "tolerance": 1e-5,
}

CASES = {
    "and-mask": Case({}, "ANDMask", {"tau": 1}),
    "and-mask by descent": Case({}, "ANDMask", {"tau": 1}, **DESCENT),
    "sand-mask": Case({}, "SANDMask", {"tau": 0.5, "k": 10}),
    "sand-mask by descent": Case({"tau": 0.2, "k": 0.01}, "SANDMask", {"tau": 0.2, "k": 0.01}, **DESCENT),
    "iga": Case({"weight": 3.0}, "IGA", {"penalty": 3.0}, lambda logged: logged["loss"] + 3 * logged["penalty"]),
}
