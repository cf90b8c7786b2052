"""`evaluate` on a model in memory."""

import copy
import threading

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch import nn
from torch.nn.utils import prune

import dgbench
from dgbench import UserError, evaluate
from support import make_backbone, write_images


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


class Mean(nn.ModuleList):
    def forward(self, images):
        return sum(member(images) for member in self) / len(self)


def brightness(images):
    above = images.view(len(images), -1).mean(1) - 0.5
    return torch.stack([-above, above], 1)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def told(tmp_path):
    """What a hand-built model needs. Cats are dark, and dogs are bright."""
    data = write_images(tmp_path / "pets", ["west"])
    return {"target": "west", "dataset": str(data), "classes": ["Cat", "Dog"], "image_size": 32}


def test_a_loaded_run_scores_as_the_run_does_and_nothing_is_stored(train, scored, sites, workspace):
    run = train("dson", holdout=0.4).run
    model, asked = dgbench.load(run), [{}, {"target": "north", "split": "val"}, {"branch": "so"}]
    before = files(workspace.results)
    found = [evaluate(model, **arguments) for arguments in asked]
    assert files(workspace.results) == before
    for arguments, (ours,) in zip(asked, found, strict=True):
        (stored,) = evaluate(run, **arguments)
        assert [sites / name for name in ours.ids] == list(scored(stored))
        np.testing.assert_allclose(ours.logits, list(scored(stored).values()), atol=1e-5)
        assert ours.as_dict() == pytest.approx({key: stored.as_dict()[key] for key in ours.as_dict()}, abs=1e-3)
        assert run not in f"{ours} {ours.as_dict()}"


def test_every_alteration_counts_and_none_reaches_the_run(train):
    safetensors.torch.save_file(make_backbone().state_dict(), "start.safetensors")
    outcome = train(weights="start.safetensors", fixed_features=True)  # its features are in the cache
    model = dgbench.load(outcome.run)
    (plain,) = evaluate(model)
    (on_source,) = evaluate(model, "north", split="val")

    with model.register_forward_hook(lambda *call: -call[2]):
        np.testing.assert_allclose(evaluate(model, "north", split="val")[0].logits, -on_source.logits)
    model.method.backbone.network.conv1.weight.data.zero_()
    (blind,) = evaluate(model)
    assert np.ptp(blind.logits, 0).max() < 1e-5 < np.ptp(plain.logits, 0).min() and blind.target_accuracy == 50
    assert evaluate(outcome.run)[0].evaluation == outcome.evaluation

    model.method.head = nn.Linear(model.method.head.in_features, 3)
    with pytest.raises(UserError, match=r"2 classes, the model returns a tensor shaped \(24, 3\)"):
        evaluate(model)
    sizes = []
    model.register_forward_pre_hook(lambda _, given: sizes.append(given[0].shape[2:]))
    (wider,) = evaluate(model, classes=["fox", "DÖG", "=cat"], image_size=(16, 20))
    assert set(sizes) == {(16, 20)} and set(wider.labels) == {1, 2}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_pruned_half_and_quantised_models_are_scored(told):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 2))
    (plain,) = evaluate(model, **told)
    for smaller in (copy.deepcopy(model).bfloat16(), torch.ao.quantization.quantize_dynamic(model)):
        assert 0 < abs(evaluate(smaller, **told)[0].logits - plain.logits).max() < 0.05
    prune.l1_unstructured(model[1], "weight", amount=1.0)
    np.testing.assert_allclose(evaluate(model, **told)[0].logits, model[1].bias.detach().expand(20, 2))


def test_the_callers_model_and_random_numbers_stay_as_they_were(train):
    model = dgbench.load(train().run)
    (plain,) = evaluate(model)
    model.train().method.head.eval()
    original = model.method.predict
    model.method.predict = lambda images: original(images)  # a copy still calls the original through this

    def state():
        tensors = {name: (t.stride(), t.tolist()) for name, t in model.state_dict().items()}
        return tensors, [(type(m), m.training) for m in model.modules()], torch.get_rng_state().tolist()

    before = state()
    np.testing.assert_allclose(evaluate(model)[0].logits, plain.logits, atol=1e-5)
    with pytest.raises(UserError, match="shaped"):
        evaluate(model, classes=["=cat"])
    assert state() == before


def test_the_sources_of_every_run_within_a_model_are_refused(train, sites):
    outcome = train(holdout=0.4)
    model = dgbench.load(outcome.run)
    with pytest.raises(UserError) as of_run:
        evaluate(outcome.run, "north")
    for each in (model, nn.Sequential(model, nn.Identity())):
        with pytest.raises(UserError) as of_model:
            evaluate(each, "north")
        assert str(of_model.value) == str(of_run.value)
        assert [found.target for found in evaluate(each)] == ["west"]

    settings = {"backbone": "small", "image_size": 16, "steps": 1, "batch_size": 2, "holdout": 0.4}
    settings = {f"protocol.{key}": value for key, value in settings.items()}
    alone = dgbench.load(dgbench.run(dgbench.Request("bn", str(sites), "north", seed=1, settings=settings))[0].run)
    both = Mean([alone, model])
    assert [found.target for found in evaluate(both)] == ["west"]
    with pytest.raises(UserError, match=f"south is a source of run {outcome.run}"):
        evaluate(both, "south")
    with pytest.raises(UserError, match=f"Run {outcome.run} trained on images of north"):
        evaluate(both, "north", split="val")
    with pytest.raises(UserError, match="Leave out `seed`"):
        evaluate(model, "north", split="val", seed=1)
    with pytest.raises(UserError, match="Pass the Classifier"):
        evaluate(model.method, "north")
    with pytest.raises(UserError, match="Leave out `image_size`"):
        evaluate(outcome.run, image_size=64)

    (sites / "north").rename(sites / "east")
    with pytest.raises(UserError, match="very images of the source north"):
        evaluate(model, "east")


def test_a_hand_built_model_gets_the_pixels_and_its_own_order_of_classes(told, tmp_path, workspace):
    (found,) = evaluate(Lambda(brightness), **told | {"settings": {"protocol.cache_scale": 1}})
    means = [np.asarray(Image.open(tmp_path / "pets" / name)).mean() / 255 for name in found.ids]
    assert found.logits[:, 1] + 0.5 == pytest.approx(means, abs=1e-5)
    assert (found.target_accuracy, found.scores.images, found.reads_target, found.notes) == (100, 20, False, ())
    assert evaluate(Lambda(brightness), **told | {"classes": ["dog", "cat"]})[0].target_accuracy == 0
    (partly,) = evaluate(Lambda(brightness), **told | {"classes": ["cat", "fox"]})
    assert partly.scores.recall == {"cat": 100, "dog": 0} and "count as errors" in partly.notes[-1]
    assert not workspace.results.exists()


def test_a_hand_built_model_can_be_given_a_runs_conditions(train, scored, sites):
    outcome = train(holdout=0.4, resize="pad")
    model = dgbench.load(outcome.run)
    settings = {"data.range": 4095, "protocol.holdout": 0.4, "protocol.resize": "pad"}
    told = {"dataset": str(sites), "classes": model.classes, "image_size": (24, 32), "settings": settings}
    (found,) = evaluate(Lambda(model.forward), "west", **told)
    np.testing.assert_allclose(found.logits, list(scored(outcome).values()), atol=1e-5)
    assert evaluate(Lambda(model.forward), "west", seed=1, **told)[0].ids != found.ids


def test_a_model_that_reads_the_batch_or_gives_probabilities_is_noticed(told, caplog):
    layer = nn.BatchNorm2d(3, track_running_stats=False)
    (found,) = evaluate(nn.Sequential(layer, Lambda(brightness)), **told)
    assert found.reads_target and found.as_dict()["adaptation"] and "depends on the others" in caplog.text
    (found,) = evaluate(nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(), Lambda(brightness), nn.Softmax(1)), **told)
    assert not found.reads_target and found.target_accuracy == 100 and "probabilities" in found.notes[0]


@pytest.mark.parametrize(
    ("function", "changes", "words"),
    [
        (brightness, {"target": None, "classes": None}, "Pass `target`.*`classes`"),
        (brightness, {"dataset": None, "image_size": None}, "Pass `dataset`, `image_size` or `protocol`"),
        (brightness, {"classes": "cat,dog"}, "Give a list"),
        (brightness, {"classes": {"cat", "dog"}}, "order of the logits"),
        (brightness, {"classes": ["cat", "Cat"]}, "more than once"),
        (brightness, {"classes": [0, 1]}, "Its own are: cat, dog"),
        (brightness, {"image_size": 0}, "from 8 to 2048"),
        (brightness, {"settings": {"range": 4095}}, "starts with neither"),
        (brightness, {"split": "train"}, "Unknown split"),
        (brightness, {"adapt": "tent"}, "Leave out `adapt`"),
        (brightness, {"branch": "west"}, "Leave out `branch`"),
        (lambda images: (brightness(images), images), {}, "returns a tuple"),
        (lambda images: brightness(images)[:, 0], {}, r"shaped \(20,\)"),
        (lambda images: brightness(images).sqrt(), {}, "NaN"),
        (threading.Lock(), {}, "deepcopy"),
    ],
)
def test_what_cannot_be_scored_is_explained(told, function, changes, words):
    with pytest.raises(dgbench.DgbenchError, match=words):
        evaluate(Lambda(function), **told | changes)


def test_a_fine_tuned_run_is_not_scored_on_its_own_images_and_its_threshold_gets_a_warning(train, sites, caplog):
    parent = train().run
    tuned = dgbench.adapt(parent, sites / "west", "finetune[shots=3,steps=1]").run
    (found,) = evaluate(dgbench.load(tuned))
    assert found.reads_target and found.scores.images == 24 - 2 * 3
    with pytest.raises(UserError, match=f"Run {tuned} trained on images of west"):
        evaluate(Mean(map(dgbench.load, (parent, tuned))))
    dgbench.predict(tuned, sites / "west/dög/0.png", coverage=0.9)
    assert "adapted to a new site" in caplog.text
