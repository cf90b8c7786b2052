"""Five steps of one of our methods and of DomainBed's algorithm, from the same weights, batches and draws.

Every other module here has `CASES`, a dict from a name to a `Case`. The name is the method's, and a further case of one
method adds a remark after a space. The JSON file beside the module holds what DomainBed gave, and
`tests/methods/test_five_steps.py` compares with it. To write `alignment.json` and run one of its cases:

    python tests/from_domainbed.py CHECKOUT alignment
    pytest tests/methods/test_five_steps.py -k coral
"""

import math
import pkgutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import torch
from torch import nn

from dgbench import Batch, Task, Workspace
from dgbench.nn import Backbone
from plain_trainer import PlainTrainer

FOLDER = Path(__file__).parent
GROUPS = [module.name for module in pkgutil.iter_modules([str(FOLDER)])]
REGISTRY = Workspace().registry
STEPS, SIZE, CLASSES, RATE = 5, 6, 4, 0.05


def scattered(shape, phase):
    """Irregular values in [-1, 1] that depend on no random generator."""
    return (torch.arange(math.prod(shape), dtype=torch.float64).square() * 0.37 + phase).sin().float().view(shape)


class OneLayer(Backbone):
    def __init__(self):
        super().__init__(12, 12)
        self.linear = nn.Linear(5, 12)
        self.n_outputs = self.width  # DomainBed's name for it

    def forward(self, images):
        return self.linear(images).tanh()


def fixed_method(name, backbone=OneLayer, **options):
    cls = REGISTRY.get("methods", name).cls
    method = cls(Task(("a", "b", "c"), CLASSES, (SIZE,) * 3, (8, 8), SIZE, STEPS), cls.Options(**options), backbone())
    fix_weights(method.parameters())
    return method


def fix_weights(parameters):
    for number, parameter in enumerate(parameters):
        parameter.data = scattered(parameter.shape, number) / 2


def fixed_batch(step):
    domains, rows = torch.arange(3).repeat_interleave(SIZE), torch.arange(3 * SIZE)
    images = scattered((3 * SIZE, 5), 10 + step) + domains[:, None] / 2
    return Batch(images, (rows * rows // 3 + step) % CLASSES, domains, rows, 3, images, lambda: images)


def logged_loss(logged):
    return next(value for key, value in logged.items() if key.endswith("loss"))


@dataclass(frozen=True)
class Case:
    """
    Attributes:
        options: Our method's.
        algorithm: The name of DomainBed's class.
        hparams: The same options as DomainBed spells them. The rate is `RATE`, and there is no weight decay.
        loss: From the dict that DomainBed's `update` returns, the number that our `step` returns.
        optimizer: Makes each of our optimisers from its parameters.
        our_patches: Gives a context manager or several, such as `patch`es that fix random draws. Called for each run.
        their_patches: The same for DomainBed's run.
        our_weights: From our method, the tensors that are fixed at the start and compared at the end.
        their_weights: From DomainBed's model, their counterparts in the same order.
        backbone: Makes the backbone for both.
        batch: From a step's number, its batch.
        tolerance: Absolute, for the weights. A step of Adam moves a weight by about `RATE`.
    """

    options: dict
    algorithm: str
    hparams: dict
    loss: Callable = logged_loss
    optimizer: Callable = field(default=partial(torch.optim.Adam, lr=RATE))
    our_patches: Callable = list
    their_patches: Callable = list
    our_weights: Callable = nn.Module.parameters
    their_weights: Callable = nn.Module.parameters
    backbone: Callable = OneLayer
    batch: Callable = fixed_batch
    tolerance: float = 1e-4

    def ours(self, name):
        with entered(self.our_patches()):
            method = fixed_method(name.split()[0], self.backbone, **self.options)
            fix_weights(self.our_weights(method))
            trainer = PlainTrainer(method, self.optimizer)
            losses = [trainer.advance(self.batch(step)) for step in range(STEPS)]
        return outcome(losses, self.our_weights(method))

    def theirs(self):
        from domainbed import algorithms

        hparams = {"lr": RATE, "weight_decay": 0, "nonlinear_classifier": False} | self.hparams
        with patch("domainbed.networks.Featurizer", lambda *_: self.backbone()), entered(self.their_patches()):
            model = getattr(algorithms, self.algorithm)(self.batch(0).images.shape[1:], CLASSES, 3, hparams)
            fix_weights(self.their_weights(model))
            losses = [self.loss(model.update(minibatches(self.batch(step)))) for step in range(STEPS)]
        return outcome(losses, self.their_weights(model))


def entered(patches):
    stack = ExitStack()
    for context in patches if isinstance(patches, list | tuple) else [patches]:
        stack.enter_context(context)
    return stack


def minibatches(batch):
    return list(zip(batch.per_domain(batch.images), batch.per_domain(batch.labels), strict=True))


def outcome(losses, weights):
    return {
        "losses": [round(float(loss), 6) for loss in losses],
        "weights": [[round(value, 6) for value in tensor.flatten().tolist()] for tensor in weights],
    }


def cases(group):
    return import_module(f"five_steps.{group}").CASES
