"""arm and mtl, and how a method that reads its test batch is scored and used."""

import json
from copy import deepcopy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

import dgbench
from dgbench import Request, Runtime, Unsupported, Workspace, run
from dgbench.data.feed.samples import Samples
from dgbench.engine.predict import predict_rows
from dgbench.nn import live_layers
from five_steps import OneLayer, fixed_batch, fixed_method
from support import TINY, make_batch, make_method, stepper_of, tiny, write_images


def with_context(method, network, images, groups):
    """ARM's logits, from a network without its hook."""
    maps, channel = method.context(images), torch.zeros(len(images), 1, *images.shape[2:])
    for rows in groups:
        channel[rows] = sum(maps[row] for row in rows) / len(rows)
    return method.head(network(torch.cat([images, channel], 1)))


@pytest.mark.parametrize("backbone", ["small", "lenet"])
def test_arm_trains_on_groups_within_each_source_and_predicts_on_the_whole_batch(backbone):
    method = make_method("arm", sources=2, batch_size=5, size=16, backbone=backbone, support=3, width=4)
    batch, network = make_batch(method), deepcopy(method.backbone)
    groups = [[0, 1, 2], [3, 4], [5, 6, 7], [8, 9]]
    ours, expected = (
        method.loss(batch),
        cross_entropy(with_context(method, network, batch.images, groups), batch.labels),
    )
    torch.testing.assert_close(ours, expected)
    gradients = [torch.autograd.grad(loss, list(method.context.parameters())) for loss in (ours, expected)]
    torch.testing.assert_close(*gradients)
    assert gradients[0][0].any()

    method.eval()
    expected = with_context(method, network.eval(), batch.images[:7], [list(range(7))])
    torch.testing.assert_close(method.predict(batch.images[:7]), expected)


def test_arm_keeps_the_first_layers_weights_and_refuses_a_network_without_one():
    plain, widened = (make_method(name).backbone.conv1.weight for name in ("bn", "arm"))
    assert widened[:, :3].equal(plain) and widened[:, 3].equal(plain[:, 0])
    with pytest.raises(Unsupported, match="has none"):
        fixed_method("arm", OneLayer)


def test_arms_new_layers_stay_live_where_the_protocol_freezes_bn():
    method = stepper_of(tiny("arm", {"protocol.freeze_bn": True, "width": 2}), Runtime("cpu")).method
    assert live_layers(method) == [method.context[1], method.context[4]]


def test_mtl_predicts_with_the_mean_of_the_test_batch():
    method, images = fixed_method("mtl").eval(), fixed_batch(0).images
    features, (own, shared) = method.backbone(images), method.head.weight.chunk(2, 1)
    expected = features @ own.T + shared @ (sum(features) / len(features)) + method.head.bias
    torch.testing.assert_close(method.predict(images), expected)


def test_a_method_that_reads_its_batch_gets_shuffled_ones_and_its_rows_back_in_order():
    method, seen = make_method("arm", size=8, batch_size=32, width=1), []
    samples = Samples(np.arange(50, dtype=np.float32)[:, None], torch.device("cpu"))

    def forward(values):
        seen.append(values[:, 0].tolist())
        method.observe("twice", 2 * values)
        return values

    for _ in range(2):
        logits, observed = predict_rows(method, forward, samples, np.arange(7, 40))
        assert logits[:, 0].tolist() == list(range(7, 40)) and observed["twice"].equal(2 * logits)
    assert seen[:5] == seen[5:] and [len(batch) for batch in seen[:5]] == [7, 7, 7, 6, 6]
    assert all(max(batch) - min(batch) > len(batch) for batch in seen)


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("sites"))


def trained(name, sites, **options):
    settings = TINY | {"protocol.backbone": "small", "protocol.weights": "none", "protocol.image_size": 8}
    return run(Request(name, str(sites), target="west", settings=settings | options))[0]


def test_tables_and_predict_say_that_it_adapts_and_agree(sites, cli, caplog):
    outcome = trained("arm+sma", sites, width=2)
    trained("bn", sites)
    assert outcome.as_dict()["reads_target"]
    table = cli("table", sites).out
    assert table.count("This method adapts to the test images") == 1 and table.count("west") == 2

    stored = load_file(next(Workspace().results.rglob(f"{outcome.evaluation.key}*.safetensors")))
    paths = [sites / name for name in json.loads(stored["ids"].numpy().tobytes())]
    expected = dict(zip(paths, stored["logits"].softmax(1).amax(1).tolist(), strict=True))
    missing, *predictions = dgbench.predict(outcome.run, [sites / "none.png", sites / "west"])
    assert missing.error and [found.path for found in predictions] == sorted(paths)
    assert {found.path: found.confidence for found in predictions} == pytest.approx(expected, abs=1e-6)
    assert "shuffled batches of about 4 images" in caplog.text
    assert dgbench.predict(outcome.run, []) == []


def test_an_exported_model_says_that_it_reads_its_batch(sites, tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(dgbench.export(trained("arm", sites, width=2).run, tmp_path / "model.onnx"))
    assert {entry.key: entry.value for entry in model.metadata_props}["context_size"] == "4"
    assert "depends on the others" in model.doc_string
