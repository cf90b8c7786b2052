from unittest.mock import patch

import torch
from torch import nn

from five_steps import Case


def heads_from_zero():
    """The sources' heads are no parameters of either model, so they are not fixed with the others."""
    return patch.object(nn.Linear, "reset_parameters", lambda layer: [p.data.zero_() for p in layer.parameters()])


def without_a_card():
    return [patch.object(kind, "cuda", lambda value: value) for kind in (torch.Tensor, nn.Module)]


CASES = {
    # DomainBed's series loses its first term, and its backward pass reads weights that have shifted since the forward.
    "trm without alignment or shifts": Case(
        {"weight": 1.0, "alignment": 0.0, "eta": 0.0, "start": 0.2},
        "TRM",
        {"cos_lambda": 0.0, "groupdro_eta": 0.0, "iters": 1, "class_balanced": False},
        lambda logged: logged["nll"] + logged["trm_loss"],
        our_patches=heads_from_zero,
        their_patches=lambda: [heads_from_zero(), *without_a_card()],
    ),
}
