"""The compiled step. Inductor runs once, on one layer of each kind; the other tests stop short of generating code."""

import logging
import shutil

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dgbench import Runtime, Workspace, run
from dgbench.engine import compiled
from dgbench.engine.device import Device
from support import CORE, TINY_FLAGS, history, make_method, stepper_of, tiny, write_plugin


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that were captured. They run through AOTAutograd, as they would on their way to Inductor."""
    found, real = [], torch.compile
    torch._dynamo.utils.counters.clear()

    def backend(graph, inputs):
        found.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(torch, "compile", lambda function, options, **more: real(function, backend=backend, **more))
    return found


def both_ways(request, tmp_path, **runtime):
    """The losses and the last validation's loss, uncompiled and compiled."""
    for mode in ("off", "on"):
        workspace = Workspace(results=tmp_path / mode)
        (outcome,) = run(request, workspace, Runtime(compile=mode, **{"device": "cpu", "precision": "fp32"} | runtime))
        assert outcome.record.environment.compiled == (mode == "on")
        found = history(outcome, workspace)
        yield [*found.losses, found.validations[-1].loss]


@pytest.mark.parametrize("name", CORE)
def test_a_core_method_is_one_graph_that_trains_as_it_does_uncompiled(name, graphs, tmp_path):
    settings = {"protocol.steps": 4, "protocol.validate_every": 2, "protocol.optimizer.lr": 0.01}
    eager, ours = both_ways(tiny(name, settings, target=None, source="chalk,ink,neon,pastel"), tmp_path)
    assert not torch._dynamo.utils.counters["graph_break"]
    assert len(graphs) == 1  # and no second compilation after a validation
    assert ours == pytest.approx(eager, rel=1e-3)


def test_a_wrapper_that_only_averages_keeps_the_one_graph(graphs, tmp_path):
    settings = {"protocol.steps": 4, "protocol.validate_every": 2, "protocol.optimizer.lr": 0.01}
    eager, ours = both_ways(tiny("bn+sma", settings | {"protocol.image_size": 16}, target=[]), tmp_path)
    assert len(graphs) == 1
    assert ours == pytest.approx(eager, rel=1e-3)


@pytest.mark.parametrize("name", ["bn+swad", "irm+sma", "bn+tcl+sma", "bn+sma+tcl"])
def test_a_wrapped_method_compiles_only_if_every_part_declares_it(name):
    assert stepper_of(tiny(name), Runtime("cpu", compile="on")).environment().compiled == (name == "bn+swad")


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_inductor_trains_a_branched_layer_with_random_numbers_as_eager_does(tmp_path, monkeypatch):
    plugin = """
        from dgbench.nn import Norm

        @register("small")
        class Small(Method):
            compiles = True

            def setup(self):
                self.norm, self.head = Norm(torch.nn.BatchNorm2d(3), 3), torch.nn.Linear(3, self.task.num_classes)

            def predict(self, images):
                return self.head(images.mean((2, 3)) * self.norm.running_var.sum())

            def loss(self, batch):
                features = self.norm(batch.images).relu().mean((2, 3))
                return torch.nn.functional.cross_entropy(self.head(features * torch.rand(12, 1)), batch.labels)
    """
    monkeypatch.setenv("DGBENCH_PLUGINS", str(write_plugin(tmp_path, plugin)))
    eager, ours = both_ways(tiny("small"), tmp_path)
    assert torch._dynamo.utils.counters["inductor"]
    assert ours == pytest.approx(eager, rel=1e-4)


def test_a_compiler_that_fails_names_the_remedy(monkeypatch, cli):
    def backend(graph, inputs):
        raise RuntimeError("no C++ compiler")

    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, options, **more: real(function, backend=backend, **more))
    train = ["train", "bn", *TINY_FLAGS, "--target", "ink", "--json", "--compile"]
    failed = cli(*train, "on")
    assert failed.code == 1 and "no C++ compiler" in failed.err and "--compile off" in failed.err
    assert cli(*train, "off").json["status"] == "finished"


def test_auto_compiles_only_long_cuda_runs_of_methods_that_allow_it(caplog):
    def decision(name, steps, device, mode="auto"):
        return compiled.should_compile(make_method(name, steps=steps), Device(torch.device(device), False, mode))

    assert decision("dson", 20_000, "cuda")
    assert not decision("dson", 10_000, "cuda")  # it would save 100 s, and may take 120
    assert not decision("bn", 5001, "cuda")  # a trial of a domainbed search
    assert not decision("dson", 200, "cuda")
    assert not decision("dson", 20_000, "cpu")
    assert not decision("dson", 20_000, "cuda", "off")
    assert not decision("irm", 20_000, "cuda")
    with caplog.at_level(logging.WARNING):
        assert not decision("irm", 10_000, "cuda", "on")
    assert "uncompiled" in caplog.text


@pytest.mark.parametrize("name", CORE)
def test_a_step_reads_no_value_back_from_the_device(name):
    """PyTorch tags the operators whose result, or whose result's shape, makes the host wait for a GPU."""
    waits, seen = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}, set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.add(operator)
            return operator(*args, **kwargs or {})

    stepper = stepper_of(tiny(name), Runtime("cpu"))
    with Watch():
        stepper.advance()
    assert torch.ops.aten.convolution_backward.default in seen
    assert not {operator for operator in seen if waits & set(operator.tags)}
