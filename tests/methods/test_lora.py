"""lora, on random miniatures of the transformers."""

from copy import deepcopy

import numpy as np
import pytest
import torch

import dgbench
from dgbench import Runtime, Unsupported
from dgbench.nn import backbones
from plain_trainer import PlainTrainer
from support import make_batch, make_method, stepper_of, tiny, write_images

pytest.importorskip("timm")
pytest.importorskip("transformers")

CONFIG = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}


def architecture(kind):
    return {"class": kind, "config": CONFIG | {"intermediate_size": 16}, "mean": [0.5] * 3, "std": [0.5] * 3}


def miniature(name):
    return (
        backbones.create("lab/it", (16, 16), architecture(name))
        if "Model" in name
        else backbones.create(name, (16, 16))
    )


@pytest.mark.parametrize(
    ("name", "count"), [("Dinov2Model", 2), ("CLIPVisionModel", 2), ("test_vit", 6), ("small", 10)]
)
def test_it_starts_as_the_backbone_and_trains_only_additions_of_its_rank(name, count):
    like = make_method("lora", size=16, rank=3, alpha=6.0)
    plain = miniature(name)
    method = type(like)(like.task, like.options, deepcopy(plain))
    batch = make_batch(method)
    torch.testing.assert_close(method.backbone(batch.images), plain(batch.images))
    trainer = PlainTrainer(method)
    trainer.advance(batch), trainer.advance(batch)

    changed = []
    for key, before in plain.named_parameters():
        path, _, kind = key.rpartition(".")
        layer = method.backbone.get_submodule(path)
        if not getattr(layer, kind).equal(before):
            changed.append(path.rpartition(".")[2])
            (addition,) = layer.parametrizations.weight
            assert layer.parametrizations.weight.original.equal(before) and len(addition.a) == 3
            before.data += 2 * (addition.b @ addition.a).view(before.shape)
    assert len(changed) == count and (name == "small" or {each[0] for each in changed} <= {"q", "v"})
    torch.testing.assert_close(method.backbone(batch.images), plain(batch.images))


def test_it_refuses_a_network_without_attention():
    with pytest.raises(Unsupported, match="attention layers, and finds none in lenet"):
        make_method("lora", backbone="lenet")


@pytest.fixture
def on_a_transformer(tmp_path, monkeypatch):
    monkeypatch.setattr("dgbench.nn.external.encoders.Encoder.describe", lambda name: architecture("Dinov2Model"))
    network = miniature("Dinov2Model").network
    for weight in network.parameters():
        if weight.dim() > 1:
            weight.data.normal_(0, 0.3)
    network.save_pretrained(tmp_path)
    weights = str(tmp_path / "model.safetensors")
    return {"protocol.backbone": "lab/it", "protocol.weights": weights, "protocol.image_size": 16}


def test_the_additions_are_not_slowed_as_pretrained_weights_are(on_a_transformer):
    rates = {"protocol.optimizer.lr": 0.01, "protocol.optimizer.pretrained_factor": 0.1, "rate": 3}
    settings = on_a_transformer | rates | {"protocol.schedule.name": "constant", "protocol.schedule.warmup": 0}
    stepper = stepper_of(tiny("lora", settings), Runtime("cpu"))
    assert [stepper.rate(each) for each in stepper.optimizers["main"].parameters] == [0.03] * 4 + [0.01] * 2


def test_a_run_is_scored_predicts_and_exports(on_a_transformer, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = pytest.importorskip("onnxruntime")
    images = write_images(tmp_path / "images", count=6)
    (outcome,) = dgbench.run(
        tiny(
            "lora",
            on_a_transformer | {"rate": 10, "protocol.optimizer.name": "adam"},
            dataset=str(images),
            target=None,
            source="north,south",
        )
    )
    (tmp_path / "model.safetensors").unlink()
    right = [found.label == found.path.parent.name for found in dgbench.predict(outcome.run, images / "west")]
    (scored,) = dgbench.evaluate(outcome.run, "west")
    assert scored.as_dict()["target_accuracy"] == pytest.approx(100 * np.mean(right))

    classifier, raw = dgbench.load(outcome.run), torch.rand(2, 3, 16, 16)
    session = onnxruntime.InferenceSession(dgbench.export(outcome.run, tmp_path / "model.onnx"))
    (exported,) = session.run(None, {"images": raw.numpy()})
    with torch.no_grad():
        assert exported == pytest.approx(classifier(raw).numpy(), abs=1e-4)
        for name, weight in classifier.named_parameters():
            if name.endswith(".b"):
                weight.zero_()
        assert exported != pytest.approx(classifier(raw).numpy(), abs=1e-3)
