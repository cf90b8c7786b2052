"""Training on features that are computed once, and what the methods of the papers' other rows accept and refuse."""

import pytest
import safetensors.torch
import torch

from dgbench import Runtime, UserError, evaluate, run
from dgbench.engine import model
from dgbench.nn import ResNet
from dgbench.nn.fixed import Fixed
from dgbench.plumbing.tensors import tensors_digest
from dgbench.results.records import Validation
from dgbench.results.store import Store
from support import make_backbone, tiny, write_images

SMALL = {"protocol.backbone": "small", "protocol.image_size": 32, "protocol.steps": 2}
SITES = ("a", "b", "c", "d", "e", "unseen")


@pytest.fixture
def pretrained(tmp_path):
    safetensors.torch.save_file(make_backbone().state_dict(), tmp_path / "small.safetensors")
    return SMALL | {"protocol.weights": str(tmp_path / "small.safetensors")}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return str(write_images(tmp_path_factory.mktemp("sites"), SITES, count=6))


def test_without_weights_the_features_are_the_pixels_at_no_more_than_32_a_side():
    raw, fixed = torch.rand(2, 3, 64, 20), Fixed(make_backbone(), (64, 20))
    features = fixed(fixed.normalise(raw))
    torch.testing.assert_close(features, ((raw[:, :, ::2] + raw[:, :, 1::2]) / 2).flatten(1))
    assert fixed.width == 3 * 32 * 20 and fixed(features) is features and not list(fixed.parameters())


def test_each_images_features_are_computed_once_for_all_methods(sites, pretrained, monkeypatch):
    trunk, seen = ResNet.trunk, []
    monkeypatch.setattr(ResNet, "trunk", lambda self, images: seen.append(len(images)) or trunk(self, images))
    for name in ("dica", "cae"):
        (outcome,) = run(tiny(name, pretrained, dataset=sites, source="a,b", target="unseen"))
        assert sum(seen) == 3 * 12
        assert "Trains on small as fixed features, without augmentation." in outcome.record.notes
    run(tiny("dica", pretrained | {"protocol.image_size": 24}, dataset=sites, source="a,b", target="unseen"))
    assert sum(seen) == 6 * 12


@pytest.mark.parametrize("name", ["mtae", "cae", "dica", "lre-svm"])
def test_a_loaded_method_predicts_from_images_what_it_did_from_cached_features(name, sites, pretrained, workspace):
    (outcome,) = run(tiny(name, pretrained, dataset=sites, source="a,b", target="unseen"))
    folder, record = Store(workspace.results).find(outcome.run)
    assert record.steps == (1 if name in ("dica", "lre-svm") else 2)
    method, network = model.load(folder, record, record.selected, workspace.registry), make_backbone().eval()
    images = network.normalise(torch.rand(3, 3, 32, 32))
    torch.testing.assert_close(method.predict(images), method.predict(network(images)))
    again = evaluate(outcome.run, "a,b", split="val")
    assert sum(each.target_accuracy for each in again) / 2 == pytest.approx(outcome.val_accuracy)


def test_a_frozen_backbone_is_stored_once_and_the_last_weights_still_load_whole(pretrained, workspace, monkeypatch):
    monkeypatch.setattr(Validation, "mean", lambda self, metric="accuracy": -self.step)  # the first one is selected
    request = tiny("bn", pretrained | {"protocol.fixed_features": True, "protocol.validate_every": 1})
    folder, record = Store(workspace.results).find(run(request)[0].run)
    selected, last = (safetensors.torch.load(folder.read_file(each.file)) for each in (record.selected, record.last))
    assert set(last) == {"head.weight", "head.bias"} and not last["head.weight"].equal(selected["head.weight"])
    for each in (record.selected, record.last):
        loaded = model.load(folder, record, each, workspace.registry)
        assert tensors_digest(loaded.state_dict()) == each.weights_sha256
    assert len({evaluation.weights_sha256 for evaluation in folder.evaluations()}) == 2

    _, trained = Store(workspace.results).find(run(tiny("bn", pretrained | {"protocol.validate_every": 1}))[0].run)
    assert trained.last.file != trained.selected.file and trained.last.base is None


def test_an_autoencoder_learns_its_code_and_then_its_classifier_with_rmsprop(sites, pretrained, workspace):
    settings = pretrained | {"protocol.schedule.name": "constant", "hidden": 512}
    (outcome,) = run(tiny("cae", settings, dataset=sites, target="unseen"))
    folder, record = Store(workspace.results).find(outcome.run)
    before = model.build(record.spec, record.dataset.train_images, workspace.registry, workspace.data)
    after = model.load(folder, record, record.selected, workspace.registry)
    # Each was stepped once, and RMSprop's first step is rate / √(1 − 0.9). The head's 512 inputs halve its rate.
    for name, rate in (("decoder.bias", 1), ("head.bias", 0.5)):
        moved = (after.get_parameter(name) - before.get_parameter(name)).abs().max().item()
        assert moved == pytest.approx(rate * before.options.rate / 0.1**0.5, rel=0.01)


NAMES = ["ccsa", "tf-cnn", "mtae", "cae", "dica", "lre-svm", "dson+tcl"]
NEED_TWO = ["ccsa", "tf-cnn", "mtae"]


@pytest.mark.parametrize("name", NAMES)
def test_one_source_works_or_is_refused(name, sites, pretrained):
    request = tiny(name, pretrained, dataset=sites, source="a", target="unseen")
    if name in NEED_TWO:
        with pytest.raises(UserError, match=f"{name} needs at least 2 sources"):
            run(request)
    else:
        assert run(request)[0].record.status == "finished"


@pytest.mark.parametrize("name", NAMES)
def test_five_sources_one_oblong_image_each_in_bf16(name, sites):
    settings = SMALL | {"protocol.batch_size": 1, "protocol.image_size": "16x24"}
    (outcome,) = run(tiny(name, settings, dataset=sites, target="unseen"), runtime=Runtime("cpu", precision="bf16"))
    assert outcome.record.status == "finished" and outcome.evaluation.scores.images == 12


@pytest.mark.parametrize(
    ("name", "refused"), [("ccsa", True), ("dson+tcl", True), ("bn+tcl", False), ("tf-cnn", False)]
)
def test_a_protocol_of_fixed_features_works_or_is_refused(name, refused, sites, pretrained):
    request = tiny(name, pretrained | {"protocol.fixed_features": True}, dataset=sites, target="unseen")
    if refused:
        with pytest.raises(UserError, match="Use a protocol that trains the backbone"):
            run(request)
    else:
        assert run(request)[0].record.status == "finished"
