"""What a run keeps of its steps, whether or not it is interrupted."""

import pytest

from dgbench.results.store import Store
from support import TINY_FLAGS, write_plugin

WATCHED = """
    @register("watched")
    class Watched(Method):
        def loss(self, batch):
            step = self.trainer.step
            if str(step) == os.environ.get("STOP"):
                signal.raise_signal(signal.SIGINT)
            self.observe("pairs", torch.tensor([[step, 1.0], [step, 3.0]]))
            if step == 3:
                self.observe("once", torch.tensor(7))
                self.trainer.validation_loss()
            self.observe("both", batch.labels)
            return super().loss(batch)

        def predict(self, images):
            self.observe("both", torch.ones(len(images)))
            return super().predict(images)
"""


@pytest.fixture
def train(cli, tmp_path, monkeypatch):
    def run(*flags, stop=""):
        monkeypatch.setenv("STOP", str(stop))
        plugin = write_plugin(tmp_path, WATCHED)
        return cli("train", "watched", *TINY_FLAGS, "--target", "ink", "--json", "--plugin", plugin, *flags)

    return run


def test_what_the_loss_observes_is_averaged_between_validations(train, workspace):
    assert train(stop=3).code == 130
    found = train().json
    folder, record = Store(workspace.results).find(found["run"])
    diagnostics = [validation.diagnostics for validation in folder.history(record).validations]
    assert diagnostics == [{"pairs": [1, 2]}, {"pairs": [4, 2], "once": 7}]
    assert found["resumed_from"] == 4 and found["diagnostics"]["both"] == 1 and "pairs" in found["diagnostics"]
    assert record.environment.stages() == (record.environment.arithmetic(),)


def test_a_run_that_is_resumed_in_another_precision_is_marked(train, cli):
    cpu = ("--device", "cpu", "--precision")
    assert train(*cpu, "bf16", stop=0).code == train(*cpu, "fp32", stop=2).code == 130
    assert train(*cpu, "fp32").json["resumed_from"] == 3
    assert "trained on cpu in bf16 and then resumed on cpu in fp32." in cli("table", "demo").out
