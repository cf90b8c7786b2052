"""dgbench on the stand-in GPUs. test_standin.py runs this file in a process of its own, and so may you, with pytest."""

import signal
from functools import partial

import pytest
import torch
import torchvision

from dgbench import Request, Runtime, Workspace, Wrapper, adapt, average, calibrate, embed, evaluate, load, predict, run
from dgbench.data.catalogue import open_dataset
from dgbench.engine import loop
from dgbench.engine.stepper import Stepper
from dgbench.nn import backbones
from miniatures import pictures, write
from standin.card import Cuda, Launches, Mps, Refused
from support import history, make_backbone, shallow, stepper_of, write_images, write_plugin

PROFILES = {"cuda": Cuda, "mps": Mps}
METHODS = [
    f"bn+{plugin.name}" if issubclass(plugin.cls, Wrapper) else plugin.name
    for plugin in Workspace().registry.all("methods")
    if plugin.built_in
]
MAY_WAIT = {"mtae": {"mtae.py"}}  # it counts the classes' images once, and again on resuming
"""The methods whose second step waits for a CUDA card, and the files in which it does."""
SETTINGS = {"backbone": "small", "weights": "none", "image_size": 16, "steps": 2, "batch_size": 4}


@pytest.fixture(params=PROFILES)
def card(request):
    with PROFILES[request.param]().plugged_in() as card:
        yield card


def only(profile):
    return pytest.mark.parametrize("card", [profile], indirect=True)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("images"), ("east", "north", "south", "west"), count=6)


@pytest.fixture
def small(images):
    """Makes a request for a short run on a few small images."""

    def request(method, options=(), **protocol):
        settings = {f"protocol.{key}": value for key, value in (SETTINGS | protocol).items()} | dict(options)
        return Request(method, str(images), target="west", settings=settings)

    return request


@pytest.mark.parametrize("name", METHODS)
def test_a_method_trains_resumes_scores_and_predicts(name, card, small, images, monkeypatch):
    monkeypatch.setitem(backbones._BUILDERS, "small", shallow)  # the card takes its time over each operator
    advance, waits = Stepper.advance, {}

    def watched(stepper):
        card.waits.clear()
        loss = advance(stepper)
        waits[stepper.step] = set(card.waits)
        assert loss.device == card.device
        if stepper.step == 1:
            signal.raise_signal(signal.SIGINT)
        return loss

    monkeypatch.setattr(Stepper, "advance", watched)
    with pytest.raises(KeyboardInterrupt):
        run(small(name, steps=3))
    (outcome,) = run(small(name, steps=3))
    record = outcome.record
    assert (record.status, record.environment.device, outcome.resumed_from) == ("finished", card.device.type, 1)
    if isinstance(card, Cuda):
        assert waits.get(2, set()) <= MAY_WAIT.get(name, set())

    right = [found.label == found.path.parent.name for found in predict(outcome.run, images / "west")]
    assert outcome.as_dict()["target_accuracy"] == pytest.approx(100 * sum(right) / 12)


@pytest.mark.parametrize("name", ["bn", "dson"])
def test_a_card_trains_and_adapts_as_the_cpu_does(name, card, small, tmp_path):
    def results(device):
        workspace, runtime = Workspace(results=tmp_path / device), Runtime(device, precision="fp32")
        (outcome,) = run(small(name), workspace, runtime)
        yield from history(outcome, workspace).losses
        for adaptation in ("adabn", "tent"):
            (adapted,) = evaluate(outcome.run, adapt=adaptation, workspace=workspace, runtime=runtime)
            yield adapted.as_dict()["target_accuracy"]

    on_cpu = list(results("cpu"))
    assert not card.operators
    assert list(results(card.device.type)) == pytest.approx(on_cpu, rel=1e-3)
    assert torch.ops.aten.convolution_backward.default in card.operators


@only("cuda")
def test_a_card_makes_runs_from_runs_as_the_cpu_does(card, small, images, tmp_path):
    sheet = tmp_path / "half-wrong.csv"
    sheet.write_text("path,label\n" + "".join(f"{file},cat\n" for file in images.glob("west/*/*")))

    def results(device):
        workspace = Workspace(results=tmp_path / device)
        on = {"workspace": workspace, "runtime": Runtime(device, precision="fp32")}
        runs = [run(small("bn", **{"optimizer.lr": lr}), **on)[0].run for lr in (0.01, 0.02)]
        made = average(runs, greedy=True, **on)[0].run
        for adaptation in ("tent", "t3a", "finetune[steps=1,batch_size=4]"):
            yield adapt(made, images / "west", adaptation, **on).change.after.metric("nll")
        ensemble = average(runs, ensemble=True, **on)[0].run
        yield calibrate(ensemble, sheet, **on).change.before.metric("nll")

    assert list(results(card.device.type)) == pytest.approx(list(results("cpu")), rel=1e-2)


@only("cuda")
@pytest.mark.parametrize("free_bytes", [2**33, 0], ids=["images on the card", "images on the host"])
def test_the_headline_command(card, free_bytes, cli, workspace, tmp_path):
    """Its protocol as it stands, but for the sizes, and with a file in place of the weights that need a download."""
    card.free_bytes, pacs = free_bytes, open_dataset("pacs", workspace)
    for domain in pacs.domains:
        for split, numbers in (("train", "01"), ("crossval", "2")):
            names = [f"{domain.name}/{label}/{number}.png" for label in pacs.classes for number in numbers]
            write(pacs.root / "images", pictures(names))
            listed = "".join(f"{name} 1\n" for name in names).encode()
            write(pacs.root / "splits", {f"{domain.name}_{split}_kfold.txt": listed})
    torch.save(torchvision.models.resnet18().state_dict(), tmp_path / "resnet18.pt")

    sizes = ["--steps", 2, "--batch-size", 2, "--image-size", 64, "--weights", tmp_path / "resnet18.pt"]
    result = cli("train", "dson", "--source", "P,A,C", "--target", "S", "--gpu", 0, *sizes, "--json")
    assert (result.json["status"], result.json["target"], result.json["target_images"]) == ("finished", "sketch", 21)
    assert "on cuda in bf16" in result.err
    assert bool(card.pinned) == (not free_bytes)


@only("cuda")
def test_images_that_are_read_ahead_are_the_same_and_cause_no_wait(card, small):
    resident = stepper_of(small("bn"), Runtime())._inputs.feed
    card.free_bytes = 0
    feed = stepper_of(small("bn"), Runtime())._inputs.feed
    card.waits.clear()
    with feed.reading_ahead():
        batches = [feed.batch(step).images for step in range(3)]
    assert card.pinned and not card.waits
    assert all(images.cpu().equal(resident.batch(step).images.cpu()) for step, images in enumerate(batches))


@only("cuda")
def test_a_step_of_dson_launches_few_operators(card, images):
    sizes = {"protocol.weights": "none", "protocol.image_size": 8, "protocol.batch_size": 4}
    stepper = stepper_of(Request("dson", str(images), target="west", protocol="dson", settings=sizes), Runtime())
    stepper.advance()
    with Launches() as step:
        stepper.advance()
    with Launches() as feed:
        stepper._inputs.feed.batch(1)
    assert step.counts["convolution_backward"] == 20 and feed.counts["bmm"] == 2
    assert step.counts.total() < 1300 and feed.counts.total() < 150


def planted(tmp_path, monkeypatch, term):
    """A method whose loss has a further term."""
    plugin = f"""
        @register("planted")
        class Planted(Method):
            def loss(self, batch):
                return super().loss(batch) + 0 * ({term})
    """
    monkeypatch.setenv("DGBENCH_PLUGINS", str(write_plugin(tmp_path, plugin)))
    return "planted"


@pytest.mark.parametrize(
    "term",
    [
        "(batch.labels * torch.ones(12)).sum()",
        "torch.ones(12)[batch.labels].sum()",
        "torch.zeros(()).add_(batch.images.sum())",
    ],
)
def test_mixed_devices_are_refused(card, term, small, tmp_path, monkeypatch):
    request = small(planted(tmp_path, monkeypatch, term))
    with pytest.raises(Refused, match="one device"):
        run(request)
    assert run(request, runtime=Runtime("cpu"))[0].record.status == "finished"


@only("cuda")
@pytest.mark.parametrize(
    "term",
    [
        "batch.images.sum().item()",
        "batch.labels[batch.labels > 0].sum()",
        "torch.tensor([1.0], device=batch.labels.device).sum()",
        "len(batch.labels.unique())",
    ],
)
def test_a_wait_is_counted(card, term, small, tmp_path, monkeypatch):
    stepper = stepper_of(small(planted(tmp_path, monkeypatch, term)), Runtime())
    card.waits.clear()
    stepper.advance()
    assert len(card.waits) == 1


@only("cuda")
def test_float32_is_not_tf32_and_the_callers_settings_stay(card, small, request):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    with pytest.raises(Refused, match="TF32"):
        make_backbone().to(card.device)(torch.zeros(2, 3, 16, 16, device=card.device))
    (outcome,) = run(small("dson"), runtime=Runtime(precision="fp32"))
    assert outcome.record.environment.precision == "fp32"
    assert (cudnn.allow_tf32, cudnn.benchmark, matmul.fp32_precision) == (True, False, "tf32")


def test_a_model_in_memory_is_scored_on_the_card_and_stays_where_it_was(card, small):
    model = load(run(small("dson"), runtime=Runtime("cpu"))[0].run)
    (on_cpu,) = evaluate(model)
    assert not card.operators
    (on_card,) = evaluate(model, runtime=Runtime())
    assert card.operators and {parameter.device.type for parameter in model.parameters()} == {"cpu"}
    assert on_card.logits == pytest.approx(on_cpu.logits, abs=1e-4)


def test_a_networks_fixed_features(card, small, tmp_path):
    torch.save(make_backbone(size=16).state_dict(), tmp_path / "small.pt")
    (outcome,) = run(small("bn", weights=str(tmp_path / "small.pt"), fixed_features=True))
    assert outcome.record.status == "finished"


@only("cuda")
def test_a_host_without_a_compiler_trains_a_long_run_uncompiled(card, small, monkeypatch, caplog):
    def fail(*args, **kwargs):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(torch, "compile", fail)
    stepper = stepper_of(small("dson", steps=100_000), Runtime(gpu=0))
    assert stepper.environment().compiled
    assert stepper.advance().isfinite()
    assert not stepper.environment().compiled and "C compiler" in caplog.text


@only("mps")
@pytest.mark.parametrize("name", ["mixstyle", "sagnet"])
def test_draws_made_on_the_host_reach_the_card_whole(card, name, small):
    (outcome,) = run(small(name, {"p": 1.0} if name == "mixstyle" else {}))
    assert outcome.record.status == "finished"


@only("mps")
@pytest.mark.parametrize(
    ("name", "protocol"),
    [("dica", {"image_size": 40}), ("bn", {"backbone": "alexnet", "image_size": 160, "batch_size": 1})],
    ids=["pixels", "alexnet"],
)
def test_pooling_to_a_size_that_does_not_divide(card, name, protocol, small):
    def loss(device):
        return stepper_of(small(name, **protocol), Runtime(device, precision="fp32")).advance().item()

    assert loss("mps") == pytest.approx(loss("cpu"), rel=1e-3)


@only("mps")
def test_a_plugins_own_layers_avoid_the_same_faults(card, small, tmp_path, monkeypatch):
    plugin = """
        @register("turned")
        class Turned(Method):
            def setup(self):
                self.more = torch.nn.Sequential(torch.nn.BatchNorm2d(3), torch.nn.AdaptiveMaxPool2d(5))

            def loss(self, batch):
                return super().loss(batch) + self.more(batch.images.mT).mean()
    """
    monkeypatch.setenv("DGBENCH_PLUGINS", str(write_plugin(tmp_path, plugin)))
    assert run(small("turned"))[0].record.status == "finished"


@only("cuda")
def test_logging_does_not_wait(card, small, tmp_path, monkeypatch):
    """Nor do the loop's sums, which lie between one step's start and the next one's."""
    term = "self.log('mean', batch.images) or self.log('step', self.trainer.step) or 0"
    advance, waits = Stepper.advance, {}

    def watched(stepper):
        waits[stepper.step] = set(card.waits)
        card.waits.clear()
        return advance(stepper)

    monkeypatch.setattr(Stepper, "advance", watched)
    monkeypatch.setattr(loop, "_READ_LOSSES_EVERY_SECONDS", 600)
    (outcome,) = run(small(planted(tmp_path, monkeypatch, term), steps=4, validate_every=4))
    assert not waits[2] and not waits[3]
    assert history(outcome, Workspace()).curves().keys() == {"mean", "step"}
    assert embed(outcome.run).features.shape[0] == 48
