"""The port in docs/domainbed.md, against the algorithm beside it."""

import re
from copy import deepcopy

import pytest
import torch

from dgbench import Task, Workspace
from plain_trainer import PlainTrainer
from support import ROOT, TINY_FLAGS, make_backbone, make_batch

PAGE = (ROOT / "docs" / "domainbed.md").read_text(encoding="utf-8")
ALGORITHM, PORT = re.findall(r"^```python.*?\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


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


def test_the_engine_trains_the_port(cli, file):
    trained = cli("train", "RiskGap", *TINY_FLAGS, "--target", "ink", "--plugin", file, "--json").json
    assert (trained["method"], trained["status"]) == ("risk-gap", "finished")
