"""Methods that depend on the sources, the batch or the backbone either take a step or say why they cannot."""

from contextlib import nullcontext

import pytest
import torch

from dgbench import Task, Unsupported, Workspace
from dgbench.nn import backbones
from dgbench.nn.fixed import Fixed
from noise_trainer import NoiseTrainer
from support import make_batch

NAMES = ["bin", "ssn", "jigen", "d-sam", "epi-fcr", "metareg", "masf", "mmld", "mldg"]
# For each case: what differs from the usual task, the methods that refuse it, and what they say.
CASES = {
    "one source": ({"sources": 1}, {"epi-fcr", "metareg", "masf", "mldg"}, "at least 2 sources"),
    "two sources": ({"sources": 2}, set(), ""),
    "five sources": ({"sources": 5}, set(), ""),
    "batch of one": ({"sources": 2, "batch": 1, "size": (8, 8)}, {"epi-fcr", "masf", "mldg"}, "--batch-size"),
    "oblong": ({"size": (19, 26)}, set(), ""),
    "bf16": ({"bf16": True}, set(), ""),
    "lenet": ({"backbone": "lenet", "batch": 1}, {"bin", "ssn", "d-sam", "mmld"}, "--backbone resnet18"),
    "fixed features": ({"fixed": True}, set(NAMES) - {"metareg", "mldg"}, "raw pixels"),
}


def train_through_every_phase(name, sources=3, batch=2, size=(16, 16), backbone="small", fixed=False, bf16=False):
    torch.manual_seed(0)
    cls, network = Workspace().registry.get("methods", name).cls, backbones.create(backbone, size)
    task = Task(tuple("abcde"[:sources]), 4, (6,) * sources, size, batch, steps=2)
    method = cls(task, cls.Options(), Fixed(network, size) if fixed else network).train()
    trainer, images = NoiseTrainer(method, lr=0.01), make_batch(method).images
    with torch.autocast("cpu", torch.bfloat16, bf16, cache_enabled=False):
        losses = [trainer.advance(make_batch(method, seed)) for seed in range(trainer.steps)]
    assert all(value.isfinite().all() for value in (torch.tensor(losses), *method.state_dict().values()))
    assert method.eval().predict(images).shape == method.validate(images, 0).shape == (sources * batch, 4)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", NAMES)
def test_it_trains_or_refuses(name, case):
    task, refusing, reason = CASES[case]
    with pytest.raises(Unsupported, match=reason) if name in refusing else nullcontext():
        train_through_every_phase(name, **task)


NEEDS = {
    **dict.fromkeys(["mmd", "causirl-mmd", "causirl-coral"], ("one source", "batch of one", "fixed features")),
    **dict.fromkeys(["ib-erm", "ib-irm"], ("batch of one", "fixed features")),
    **dict.fromkeys(["cad", "condcad"], ("one source", "fixed features")),
    **dict.fromkeys(["rdm", "fishr"], ("one source", "batch of one")),
    **dict.fromkeys(["vrex", "eqrm"], ("one source",)),
    "selfreg": ("fixed features",),
    "sd": (),
}
"""For the methods that only change the loss, the cases that each refuses."""


@pytest.mark.parametrize("case", ["one source", "batch of one", "bf16", "fixed features"])
@pytest.mark.parametrize("name", NEEDS)
def test_a_penalty_trains_or_refuses(name, case):
    task, _, reason = CASES[case]
    with pytest.raises(Unsupported, match=reason) if case in NEEDS[name] else nullcontext():
        train_through_every_phase(name, **task)


BY_SOURCE, ADVERSARIAL = {"and-mask", "sand-mask", "iga", "fish"}, {"cdann", "urm", "transfer"}
REFUSING = {
    "one source": BY_SOURCE | {"cdann", "transfer"},
    "batch of one": BY_SOURCE,
    "bf16": set(),
    "fixed features": ADVERSARIAL,
}


@pytest.mark.parametrize("case", REFUSING)
@pytest.mark.parametrize("name", sorted(BY_SOURCE | ADVERSARIAL))
def test_one_with_several_gradients_trains_or_refuses(name, case):
    task, _, reason = CASES[case]
    with pytest.raises(Unsupported, match=reason) if name in REFUSING[case] else nullcontext():
        train_through_every_phase(name, **task | {"size": (8, 8)})
