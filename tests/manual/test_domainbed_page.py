"""The commands of docs/domainbed.md, and its port against the algorithm beside it."""

import json
import re
from copy import deepcopy
from pathlib import Path

import pytest
import torch

from dgbench import Task, Workspace
from miniatures import write
from plain_trainer import PlainTrainer
from support import ROOT, make_backbone, make_batch

PAGE = (ROOT / "docs" / "domainbed.md").read_text(encoding="utf-8")
ALGORITHM, PORT = re.findall(r"^```py.*?\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "risk_gap.py").write_text(PORT, encoding="utf-8")
    return tmp_path / "risk_gap.py"


def test_the_port_takes_the_algorithms_steps_before_and_after_the_penalty_begins(file):
    cls = Workspace(plugins=[file]).registry.get("methods", "RiskGap").cls
    port = cls(Task(tuple("abc"), 5, (20,) * 3, (8, 8), 4, 5001), cls.Options(), make_backbone(size=8)).double()

    class ERM(torch.nn.Module):
        def __init__(self, input_shape, num_classes, num_domains, hparams):
            super().__init__()
            self.hparams, self.network = hparams, deepcopy(torch.nn.Sequential(port.backbone, port.head))
            self.optimizer = torch.optim.SGD(self.parameters(), 0.1)

    names = {"ERM": ERM, "torch": torch, "F": torch.nn.functional}
    exec(ALGORITHM, names)
    theirs, trainer = names["RiskGap"]((3, 8, 8), 5, 3, {"gap_weight": 0.5}), PlainTrainer(port)
    trainer.step = int(theirs.updates.fill_(998))
    for seed in range(4):
        batch = make_batch(port, seed, torch.float64)
        minibatches = list(zip(batch.images.chunk(3), batch.labels.chunk(3), strict=True))
        assert trainer.advance(batch) == pytest.approx(theirs.update(minibatches)["loss"])
    torch.testing.assert_close(list(port.parameters()), list(theirs.parameters()))


def test_the_commands(follow):
    arguments = {"dataset": "VLCS", "algorithm": "ERM", "test_envs": [0], "trial_seed": 0, "hparams_seed": 0}
    arguments |= {"seed": 1, "steps": None, "hparams": None, "holdout_fraction": 0.2, "output_dir": "out"}
    log = {f"env{n}_{split}_acc": 0.625 for n in range(4) for split in ("in", "out")}
    log |= {"step": 5000, "loss": 1.0, "args": arguments, "hparams": {"lr": 0.001}}
    write(Path("sweep/output/run"), {"results.jsonl": json.dumps(log).encode() + b"\n", "done": b"done"})
    printed = follow("domainbed.md")
    assert "62.5" in printed["table vlcs"] and "RiskGap" in printed["--published"]
