from functools import partial

import torch

from five_steps import RATE, Case


def with_penalty(logged):
    """These algorithms log their penalty apart from their loss."""
    return logged["loss"] + 3 * logged["penalty"]


DANN = {"lambda": 0.7, "mlp_width": 8, "mlp_depth": 3, "mlp_dropout": 0, "d_steps_per_g_step": 1, "grad_penalty": 0}
DANN |= {"lr_d": RATE, "lr_g": RATE, "weight_decay_d": 0, "weight_decay_g": 0, "beta1": 0.5}

CASES = {
    "coral": Case({"weight": 3.0}, "CORAL", {"mmd_gamma": 3.0}, with_penalty),
    "dann": Case(
        {"weight": 0.7, "width": 8, "alternate": True},
        "DANN",
        DANN,
        optimizer=partial(torch.optim.Adam, lr=RATE, betas=(0.5, 0.9)),
        # The class embeddings, which come last, are CDANN's.
        their_weights=lambda model: list(model.parameters())[:-1],
    ),
}
