from functools import partial
from unittest.mock import patch

import torch

from five_steps import RATE, Case


def with_penalty(logged):
    """These algorithms log their penalty apart from their loss."""
    return logged["loss"] + 3 * logged["penalty"]


def exact_distances(name):
    """Their own formula in float64. In float32, γ = 1000 magnifies the rounding of a row's distance to itself."""
    from domainbed import algorithms

    cls = getattr(algorithms, name)
    plain = cls.my_cdist
    return patch.object(cls, "my_cdist", lambda self, a, b: plain(self, a.double(), b.double()).float())


DANN = {"lambda": 0.7, "mlp_width": 8, "mlp_depth": 3, "mlp_dropout": 0, "d_steps_per_g_step": 1, "grad_penalty": 0}
DANN |= {"lr_d": RATE, "lr_g": RATE, "weight_decay_d": 0, "weight_decay_g": 0, "beta1": 0.5}

CUTS = [[1, 4, 2], [5, 0, 3], [0, 1, 0], [5, 5, 5], [2, 0, 0]]
"""For each step, where CausIRL cuts each source. The third step's first mixture is too small for a penalty."""


def causirl(algorithm):
    return Case(
        {"weight": 3.0},
        algorithm,
        {"mmd_gamma": 3.0},
        with_penalty,
        our_patches=lambda: patch("torch.randint", side_effect=torch.tensor(CUTS)),
        their_patches=lambda: [
            patch("numpy.random.randint", side_effect=[cut for cuts in CUTS for cut in cuts]),
            exact_distances("AbstractCausIRL"),
        ],
    )


def cad(algorithm, unit_length):
    hparams = {"lmbda": 0.5, "temperature": 0.2, "is_normalized": unit_length, "is_project": False, "is_flipped": True}
    options = {"weight": 0.5, "temperature": 0.2, "unit_length": unit_length}
    return Case(options, algorithm, hparams, lambda logged: logged["total_loss"])


CASES = {
    "cad": cad("CAD", False),
    "cad of unit length": cad("CAD", True),
    "causirl-coral": causirl("CausIRL_CORAL"),
    "causirl-mmd": causirl("CausIRL_MMD"),
    "condcad": cad("CondCAD", False),
    "mmd": Case(
        {"weight": 3.0}, "MMD", {"mmd_gamma": 3.0}, with_penalty, their_patches=lambda: exact_distances("AbstractMMD")
    ),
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
