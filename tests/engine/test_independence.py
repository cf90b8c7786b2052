"""Scoring notices a method that adapts to the test images, and no other."""

import json
import random

import numpy as np
import pytest
import torch

from dgbench import Method, Runtime, Task, Workspace, evaluate, run
from dgbench.data.feed.samples import Samples
from dgbench.engine.independence import Examiner
from dgbench.nn.fixed import Fixed
from support import TINY_FLAGS, make_backbone, make_method, tiny, write_plugin

FEATURES = np.random.default_rng(0).normal(size=(600, 12)).astype(np.float32)


def adapts(load, values=FEATURES):
    samples, rows = Samples(values, torch.device("cpu")), np.arange(len(values))
    examiner = Examiner(load, lambda method: method.predict, samples, rows, Runtime(device="cpu").open())
    return examiner.predict(load(), None)[2]


def with_prediction(alter, **flags):
    """Loads a linear classifier of `FEATURES` whose logits go through `alter`."""
    backbone = Fixed(make_backbone(), (2, 2))

    class Altered(Method):
        def setup(self):
            self.register_buffer("mean", torch.zeros(3))
            self.memory, self.generator, self.unseeded = [], torch.Generator().manual_seed(1), np.random.default_rng()

        def predict(self, images):
            return alter(self, self.head(images))

    def load():
        torch.manual_seed(0)
        task = Task(("a", "b"), 3, (9, 9), (2, 2), 4, 1)
        return type("Declaring", (Altered,), flags)(task, Method.Options(), backbone).eval()

    return load


def remembering(after):
    def alter(self, logits):
        seen = torch.cat(self.memory) if self.memory else logits[:0]
        self.memory.append(logits)
        return logits - seen.mean(0) if len(seen) > after else logits

    return alter


def caching(self, logits):
    self.memory = [logits]
    return logits


ADAPTING = {
    "centres its batch": lambda self, z: z - z.mean(0),
    "a little": lambda self, z: z - 0.02 * z.mean(0),
    "with tiny logits": lambda self, z: 1e-6 * (z - z.mean(0)),
    "only a large batch": lambda self, z: z - z.mean(0) if len(z) > 16 else z,
    "and refuses a small one": lambda self, z: z - z.topk(10, 0).values.mean(0),
    "and adds noise": lambda self, z: z - z.mean(0) + torch.randn_like(z),
    "mixes with a random partner": lambda self, z: z + z[torch.randperm(len(z))],
    "moves a buffer": lambda self, z: z + 0 * self.mean.lerp_(z.mean(0), 0.1),
    "moves a parameter": lambda self, z: z + 0 * self.head.bias.data.sub_(z.mean(0)),
    "remembers in a list": remembering(0),
    "remembers, and uses it late": remembering(500),
}
INNOCENT = {
    "plain": lambda self, z: z,
    "rounds by the batch's size": lambda self, z: z * (1 + 0.004 * (len(z) > 16)),
    "torch's noise": lambda self, z: z + torch.randn_like(z),
    "NumPy's noise": lambda self, z: z + torch.from_numpy(np.random.rand(*z.shape)),
    "Python's coin": lambda self, z: z * random.choice([1, 2]),
    "its own generator": lambda self, z: z + torch.randn(z.shape, generator=self.generator),
    "an unseeded generator": lambda self, z: z + torch.from_numpy(self.unseeded.normal(size=z.shape)),
    "rules a class out": lambda self, z: z.index_fill(1, torch.tensor([0]), -torch.inf),
    "keeps its last answer": caching,
}


@pytest.mark.parametrize("name", [*ADAPTING, *INNOCENT])
def test_what_counts_as_adapting(name):
    assert adapts(with_prediction((ADAPTING | INNOCENT)[name])) == (name in ADAPTING)


@pytest.mark.parametrize("images", [2, 5])
def test_a_small_target_is_examined_too(images):
    assert adapts(with_prediction(ADAPTING["centres its batch"]), FEATURES[:images])
    assert not adapts(with_prediction(INNOCENT["torch's noise"]), FEATURES[:images])


def test_a_method_may_declare_it():
    assert adapts(with_prediction(INNOCENT["plain"], adapts_in_predict=True))


@pytest.mark.parametrize("name", ["bn", "ibn", "sn", "dson", "fusion", "mixstyle", "sagnet", "tf-cnn"])
def test_a_built_in_method_costs_one_small_batch_more(name):
    method, sizes = make_method(name).eval(), []
    method.backbone.register_forward_pre_hook(lambda _, arguments: sizes.append(len(arguments[0])))
    loads = iter([method])  # a second copy would be for the experiment
    assert not adapts(lambda: next(loads), np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8))
    assert set(sizes) <= {20, 8}


DRIFTING = """
    @register("drifting")
    class Drifting(Method):
        def setup(self):
            self.register_buffer("prior", torch.zeros(self.task.num_classes))

        def validate(self, images, source):
            return super().predict(images)

        def predict(self, images):
            logits = super().predict(images)
            return logits - self.prior.lerp_(logits.mean(0), 0.5)
"""


def test_it_is_said_in_json_and_kept_out_of_the_ordinary_table(cli, tmp_path):
    flags = [*TINY_FLAGS, "--target", "ink", "--json", "--plugin", write_plugin(tmp_path, DRIFTING)]
    plain, drifting = (cli("train", name, *flags).json for name in ("bn", "drifting"))
    assert (plain["reads_target"], plain["adaptation"]) == (False, None)
    assert (drifting["reads_target"], drifting["adaptation"]) == (True, "the method itself")
    ordinary, apart = (cell for cell in cli("table", "demo", "--format", "json").json if cell["n"])
    assert (ordinary["method"], apart["method"]) == ("bn", "drifting") and "target's" not in ordinary["conditions"]
    assert "reads the target's images" in apart["conditions"] and apart["mean"] == drifting["target_accuracy"]
    assert "**" not in cli("table", "demo").out


def test_each_target_meets_the_trained_weights_and_an_unexamined_score_is_examined(tmp_path):
    plugins = [write_plugin(tmp_path, DRIFTING)]
    together, alone = (Workspace(results=tmp_path / name, plugins=plugins) for name in ("together", "alone"))
    first, second = run(tiny("drifting", target=None, source="ink"), together)[:2]
    (same,) = run(tiny("drifting", target=second.evaluation.domain.name, source="ink"), alone)
    assert same.evaluation.predictions == second.evaluation.predictions

    for path in together.results.glob("runs/*/evaluations/*.json"):
        path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "adapted_itself"}))
    assert evaluate(first.run, workspace=together)[0].evaluation == first.evaluation and first.reads_target
