"""Methods with several updates in a step, or with an opponent."""

from dataclasses import replace
from functools import partial
from statistics import fmean
from unittest.mock import patch

import torch
from torch.nn.functional import cross_entropy

from five_steps import CLASSES, RATE, Case, OneLayer, fixed_batch, scattered
from five_steps.alignment import CASES as ALIGNMENT
from five_steps.alignment import DANN

RISKS = []


def recorded_risk(logits, labels):
    risk = cross_entropy(logits, labels)
    RISKS.append(risk.item())
    return risk


class Squashed(OneLayer):
    """DomainBed's URM sets its featurizer's `activation`."""

    def forward(self, images):
        return self.activation(super().forward(images))


def fixed_noise():
    return patch("torch.rand", lambda shape, **_: (scattered(shape, 7) + 1) / 2)


def urm(squash, layers):
    hparams = {"adv_lambda": 0.3, "generator_output": squash, "discriminator_hidden_layers": layers}
    hparams |= {"discriminator_lr": RATE, "discriminator_optimizer": "adam", "discriminator_label_smoothing": 0}
    return Case(
        {"weight": 0.3, "squash": squash, "layers": layers},
        "URM",
        {f"urm_{key}": value for key, value in hparams.items()},
        our_patches=fixed_noise,
        their_patches=lambda: [
            fixed_noise(),
            patch("domainbed.networks.Featurizer", lambda *_: Squashed()),
            patch("domainbed.networks.MLP", Squashed),
        ],
        our_weights=but_the_wide_layers,
        their_weights=but_the_wide_layers,
    )


def but_the_wide_layers(model):
    """Those would fill the JSON file, so they are only fixed here. They act on all that is compared."""
    for number, parameter in enumerate(model.parameters()):
        if parameter.numel() > 100:
            parameter.data = scattered(parameter.shape, number) / 10
    return [parameter for parameter in model.parameters() if parameter.numel() <= 100]


def but_the_rival(model):
    yield from [*model.featurizer.parameters(), *model.classifier.parameters()]
    model.adv_classifier.load_state_dict(model.classifier.state_dict())  # it starts as the head, which is now fixed


def transfer(delta):
    return Case(
        {"weight": 0.7, "delta": delta, "rival_steps": 3, "rival_rate": 0.2},
        "Transfer",
        {"t_lambda": 0.7, "delta": delta, "d_steps_per_g": 3, "lr_d": 0.2, "gda": False},
        their_weights=but_the_rival,
    )


def with_every_class(step):
    """DomainBed divides CDANN's loss by the highest label plus one, which counts the classes only in such a batch."""
    return replace(fixed_batch(step), labels=(torch.arange(18) % 7 + step) % CLASSES)


conditional = partial(
    replace, ALIGNMENT["dann"], algorithm="CDANN", their_weights=torch.nn.Module.parameters, batch=with_every_class
)
FURTHER = {"weight": 0.7, "width": 8, "alternate": True, "depth": 4, "turns": 2, "gradient_penalty": 0.5}
THEIR_FURTHER = DANN | {"mlp_depth": 4, "d_steps_per_g_step": 2, "grad_penalty": 0.5}

CASES = {
    "cdann": conditional(),
    "cdann with a gradient penalty": conditional(options=FURTHER, hparams=THEIR_FURTHER),
    "dann with a gradient penalty": replace(ALIGNMENT["dann"], options=FURTHER, hparams=THEIR_FURTHER),
    "fish": Case(
        {"epsilon": 0.3, "shuffle": False},
        "Fish",
        {"meta_lr": 0.3},
        loss=lambda _: fmean(RISKS[-3:]),  # it logs only the last source's
        their_patches=lambda: patch("torch.nn.functional.cross_entropy", recorded_risk),
        their_weights=lambda model: model.network.parameters(),
    ),
    "transfer": transfer(2.0),
    "transfer at the ball's edge": transfer(0.1),
    "urm": urm("tanh", 1),
    "urm with relu": urm("relu", 2),
}
