from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Categorical

from dgbench import Runtime, UserError, Workspace, evaluate, run
from dgbench.data.feed.samples import Samples
from dgbench.engine.adapt import Chosen, predict_adapted
from dgbench.engine.embed import features_of
from dgbench.engine.evaluate import _Question
from dgbench.plumbing.files import digest
from dgbench.results.store import Store
from support import make_method, tiny, write_images

ROWS = np.arange(130)


def adapt(adaptation, method):
    """The logits, all the images, and the batches in the order in which they were shown."""
    pixels = np.random.default_rng(0).integers(0, 100, (len(ROWS), 16, 16, 3)) + ROWS.reshape(-1, 1, 1, 1)
    store, shown = Samples(pixels.astype(np.uint8), torch.device("cpu")), []
    chosen, device = Chosen.named(adaptation, Workspace().registry), Runtime("cpu").open()
    logits, _ = predict_adapted(
        chosen, method.eval(), lambda x: shown.append(x) or method.predict(x), store, ROWS, device
    )
    return logits, torch.cat(list(store.plain(ROWS, (16, 16), method.backbone.normalise))), shown


@pytest.mark.parametrize(("name", "options"), [("bn", {"freeze": "all"}), ("dsbn", {}), ("sn", {}), ("dson", {})])
def test_adabn_gives_every_branch_the_targets_statistics_and_keeps_the_weights(name, options):
    method = make_method(name, size=16, **options)
    before = deepcopy(dict(method.named_parameters()))
    logits, images, _ = adapt("adabn", method)
    var, mean = torch.var_mean(method.backbone.conv1(images), (0, 2, 3))
    first = method.backbone.bn1
    torch.testing.assert_close(first.running_mean, mean.expand_as(first.running_mean), rtol=0.02, atol=0.005)
    torch.testing.assert_close(first.running_var, var.expand_as(first.running_var), rtol=0.02, atol=0)
    torch.testing.assert_close(dict(method.named_parameters()), before, rtol=0, atol=0)
    torch.testing.assert_close(logits[:1], method.predict(images[:1]), rtol=1e-3, atol=1e-4)


def test_tent_predicts_each_shuffled_batch_before_learning_from_it():
    method = make_method("bn", size=16, freeze="all")
    plain = make_method("bn", size=16).train()
    logits, images, shown = adapt("tent", method)
    layers = [layer for layer in plain.modules() if isinstance(layer, nn.BatchNorm2d)]
    optimizer = torch.optim.Adam([p for layer in layers for p in layer.parameters()], 1e-3)
    assert [len(batch) for batch in shown] == [44, 43, 43]
    for batch in shown:
        rows = torch.cdist(batch.flatten(1), images.flatten(1)).argmin(1)
        assert rows.max() - rows.min() > 100
        expected = plain.predict(batch)
        torch.testing.assert_close(logits[rows], expected, rtol=1e-4, atol=1e-4)
        optimizer.zero_grad()
        Categorical(logits=expected).entropy().mean().backward()
        optimizer.step()


@pytest.mark.parametrize("name", ["dsbn", "sn", "dson"])
def test_tent_trains_gamma_and_beta_of_every_branch_and_nothing_else(name):
    method = make_method(name, size=16)
    before = deepcopy(dict(method.named_parameters()))
    adapt("tent", method)
    for key, parameter in method.named_parameters():
        affine = parameter.dim() == 3 and key.endswith(("weight", "bias"))
        moved = parameter != before[key]
        assert moved.flatten(1).any(1).all() if affine else not moved.any(), key


@pytest.mark.parametrize("keep", [3, 0])
@pytest.mark.parametrize("name", ["bn", "dsbn"])
def test_t3a_answers_with_each_classs_surest_features_so_far(name, keep):
    method = make_method(name, size=16).eval().requires_grad_(False)
    logits, images, (_, *shown) = adapt(f"t3a[keep={keep},batch_size=20]", method)
    head, supports = method.head, list(method.head.weight)
    for batch in shown:
        features = features_of(method, batch)
        supports += list(features)
        rows = []
        for label in range(5):
            own = [z for z in supports if head(z).argmax() == label]
            own.sort(key=lambda z: Categorical(logits=head(z).double()).entropy())
            total = sum((z / z.norm() for z in own[: keep or None]), torch.zeros(head.in_features))
            rows.append(total / total.norm().clamp(min=1e-12))
        found = logits[torch.cdist(batch.flatten(1), images.flatten(1)).argmin(1)]
        torch.testing.assert_close(found, features @ torch.stack(rows).T, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("adaptation", ["adabn", "tent", "t3a[keep=5]"])
def test_an_adapted_score_is_labelled_and_stored_apart_and_the_run_is_unchanged(adaptation, cli, workspace):
    (plain,) = run(tiny("dson+swad", {"protocol.image_size": 8, "protocol.steps": 2}))
    folder = Store(workspace.results).folder(plain.run)
    files = {path: path.read_bytes() for path in folder.path.rglob("*") if path.is_file()}
    result = cli("eval", plain.run, "--adapt", adaptation)
    assert f"ink, adapted by {adaptation}: " in result.out
    assert "not a generalisation result" in result.out
    adapted, again = (cli("eval", plain.run, "--json", *flags).json for flags in (["--adapt", adaptation], []))
    assert (adapted["adaptation"], adapted["reads_target"]) == (adaptation, True)
    assert (again["adaptation"], again["reads_target"]) == (None, False)
    assert again["target_accuracy"] == plain.target_accuracy
    assert {path: path.read_bytes() for path in files} == files
    stored = {evaluation.adaptation: evaluation.predictions.sha256 for evaluation in folder.evaluations()}
    assert set(stored) == {None, adaptation}
    assert stored[None] != stored[adaptation]


def test_a_key_without_adaptation_has_not_changed(monkeypatch):
    keys, key = [], _Question.key

    def checked(self, weights):
        images = [self.index.name, self.index.fingerprint, digest([self.scored.tolist(), self.val.tolist()])]
        keys.append(digest([weights.weights_sha256, images, "test", None])[:16])
        return key(self, weights)

    monkeypatch.setattr(_Question, "key", checked)
    assert run(tiny("bn", {"protocol.image_size": 8, "protocol.steps": 1}))[0].evaluation.key == keys[0]


def test_each_target_starts_from_the_trained_weights(tmp_path, workspace):
    data = write_images(tmp_path / "own")
    settings = {"protocol.backbone": "small", "protocol.weights": "none", "protocol.image_size": 16}
    (trained,) = run(tiny("bn", settings, dataset=str(data), source="north", target=[]))
    _, second = evaluate(trained.run, "south,west", adapt="tent")
    for path in (Store(workspace.results).folder(trained.run).path / "evaluations").iterdir():
        path.unlink()
    (alone,) = evaluate(trained.run, "west", adapt="tent")
    assert alone.evaluation == second.evaluation


@pytest.mark.parametrize("settings", [{"protocol.backbone": "lenet"}, {"protocol.fixed_features": True}])
def test_a_run_without_bn_layers_is_refused(settings, cli):
    (trained,) = run(tiny("bn", settings | {"protocol.steps": 1, "protocol.image_size": 16}))
    result = cli("eval", trained.run, "--adapt", "tent")
    assert result.code == 2
    assert "no BN layers for tent to adapt" in result.err


def test_an_unknown_adaptation_is_refused():
    with pytest.raises(UserError, match="Did you mean 'tent'"):
        evaluate("any", adapt="tnet")


def test_an_adaptation_that_needs_labels_cannot_be_scored_on_the_target():
    with pytest.raises(UserError, match="dgbench adapt RUN IMAGES --method finetune"):
        evaluate("any", adapt="finetune")


def test_a_sweep_scores_with_each_adaptation_in_a_table_of_its_own(cli):
    words = ["sweep", "demo", "--methods", "bn", "--targets", "ink", "--workers", 0, "--steps", 2, "--image-size", 8]
    assert "adaptation" not in cli(*words).out
    found = cli(*words, "--adapt", "t3a[keep=20],tent")
    assert "1 to do" in found.err and "by t3a[keep=20], which" in found.out and "by tent, which" in found.out
    assert "0 to do" in cli(*words, "--adapt", "tent,T3A[keep=20.0]").err
    refused = cli(*words, "--adapt", "tent", "--set", "protocol.fixed_features=true")
    assert refused.code == 2 and "no BN layers for tent" in refused.err and "Nothing was trained" in refused.err
