"""The mathematics of the methods that train on fixed features."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import torch
from scipy.spatial.distance import cdist, pdist
from scipy.special import expit

from dgbench import Batch, Task, Unsupported, Workspace
from dgbench.nn import Backbone
from dgbench.nn.fitted import sample_rows
from dgbench.nn.fixed import Fixed

WIDTH = 12


def make_data(sizes=(12, 12, 12), classes=3):
    """Features in (0, 1) that tell both the class and the source."""
    torch.manual_seed(0)
    domains = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    labels = torch.cat([torch.arange(size) % classes for size in sizes])
    features = torch.randn(classes, WIDTH)[labels] + torch.randn(len(sizes), WIDTH)[domains]
    return (features + torch.randn_like(features) / 2).sigmoid(), labels, domains


def make(name, data, pretrained=False, classes=3, step=0, **options):
    network = Backbone(WIDTH, WIDTH)
    network.pretrained = pretrained
    sizes = tuple(data[2].bincount().tolist())
    cls = Workspace().registry.get("methods", name).cls
    task = Task(tuple("abcde"[: len(sizes)]), classes, sizes, (2, 2), 4, 10)
    method = cls(task, cls.Options(**options), Fixed(network, (2, 2)))
    method.trainer = SimpleNamespace(step=step, scan=lambda: [data])
    return method


def first_rows(data, count=4):
    features, labels, domains = data
    rows = torch.cat([torch.where(domains == domain)[0][:count] for domain in domains.unique()])
    return Batch(features[rows], labels[rows], domains[rows], rows, len(domains.unique()), features[rows], None)


@pytest.mark.parametrize("pretrained", [False, True])
def test_caes_penalty_is_the_norm_of_the_jacobian(pretrained):
    data = make_data()
    method, batch, losses = make("cae", data, pretrained, hidden=5, contraction=0.7), first_rows(data), []
    for x in batch.images:
        decoded = method.encoder.weight.T @ method.encoder(x).sigmoid() + method.decoder["bias"]
        jacobian = torch.autograd.functional.jacobian(lambda x: method.encoder(x).sigmoid(), x, create_graph=True)
        losses.append(torch.dist(x, decoded if pretrained else decoded.sigmoid()) ** 2 + 0.7 * jacobian.norm() ** 2)
    ours, expected = method.loss(batch), torch.stack(losses).mean()
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, method.encoder.weight) for loss in (ours, expected)))


@pytest.mark.parametrize("step", [0, 1, 5])
def test_mtaes_decoder_redraws_each_object_from_every_source(step):
    data = make_data()
    method, views = make("mtae", data, step=step, hidden=5, aligned=True, eta=0.01), data[0].view(3, 12, WIDTH)
    decoder = method.decoder[step % 3]
    errors = [
        torch.dist(decoder(method.encoder(views[source, i]).sigmoid()).sigmoid(), views[step % 3, i]) ** 2
        for source, i in product(range(3), range(4))
    ]
    penalty = method.encoder.weight.norm() ** 2 + decoder.weight.norm() ** 2
    authors = sum(errors) / (12 * WIDTH) + 0.01 / 256 * penalty  # with the mean over the inputs
    torch.testing.assert_close(method.loss(first_rows(data)), WIDTH * authors)


def test_mtaes_partners_are_any_of_the_class_in_each_source_or_else_the_image_itself():
    _, labels, _ = data = make_data((7, 6, 2))  # the last source lacks class 2
    rows = torch.tensor([7, 9]).repeat(100)
    partners = make("mtae", data, hidden=2).partners(rows, labels[rows], 1)
    assert [set(found.tolist()) for found in partners[:, 0::2]] == [{0, 3, 6}, {7}, {13}]
    assert [set(found.tolist()) for found in partners[:, 1::2]] == [{2, 5}, {9}, {9}]


def test_mtae_refuses_to_pair_by_row_what_is_not_aligned():
    features, labels, domains = make_data()
    with pytest.raises(Unsupported, match="their sizes differ"):
        make("mtae", make_data((6, 9)), aligned=True)
    labels[:12] = labels[:12].roll(1)
    with pytest.raises(Unsupported, match="their labels differ"):
        make("mtae", (features, labels, domains), aligned=True).loss(first_rows((features, labels, domains)))


def test_d_mtae_zeroes_inputs_without_rescaling_and_in_training_only():
    data = make_data((99, 99))
    method, inputs = make("mtae", data, hidden=2, aligned=True, corruption=0.3), []
    method.encoder.register_forward_pre_hook(lambda _, given: inputs.append(given[0].view(-1, WIDTH)))
    method.loss(first_rows(data, 99))
    method.predict(data[0])
    assert (inputs[0] == 0).float().mean() == pytest.approx(0.3, abs=0.03)
    assert torch.equal(inputs[0].where(inputs[0] != 0, data[0]), data[0]) and torch.equal(inputs[1], data[0])


@pytest.mark.parametrize("supervised", [True, False])
def test_dica_matches_the_full_eigenproblem(supervised):
    features, labels, domains = data = make_data((14, 9, 6))
    method, new = make("dica", data, supervised=supervised, components=2), torch.rand(5, WIDTH)
    method.fit(*data)

    x, n, sizes = features.double().numpy(), 29, [14, 9, 6]
    sigma = np.sort(pdist(x))[(n * (n - 1) // 2 - 1) // 2]
    kernel, new_kernel = (np.exp(-(cdist(rows, x) ** 2) / (2 * sigma**2)) for rows in (x, new.numpy()))
    h = np.eye(n) - 1 / n
    g, g_y = h @ kernel @ h, h @ (labels[:, None] == labels).numpy() @ h
    q = [
        [(a == b) / (3 * sizes[a] ** 2) - 1 / (9 * sizes[a] * sizes[b]) for b in domains.tolist()]
        for a in domains.tolist()
    ]
    r = g @ np.array(q) @ g + g + 1e-3 * np.eye(n)
    if supervised:
        gamma, b = np.linalg.eig(np.linalg.solve(r, g_y @ np.linalg.solve(g_y + n * 1e-4 * np.eye(n), g @ g)))
    else:
        gamma, b = scipy.linalg.eigh(g @ g, r)
    largest = np.argsort(-gamma.real)[:2]
    expected = (new_kernel - kernel.mean(0)) @ h @ b[:, largest].real / np.sqrt(gamma.real[largest])
    ours = method.project(new).numpy()
    np.testing.assert_allclose(ours * np.sign((ours * expected).sum(0)), expected, atol=1e-4 * abs(expected).max())


def test_lre_svm_reaches_the_minimum_of_its_objective():
    features, labels, _ = data = make_data((6, 6))
    options = {"c1": 100.0, "lambda1": 20.0, "lambda2": 50.0, "components": 4}
    method, plain = make("lre-svm", data, **options), make("lre-svm", data, **options | {"lambda1": 0.0})
    method.fit(*data)
    x = method.embed(features)
    positives, negatives = x[labels == 0].double().numpy(), x[labels != 0].double().numpy()

    def objective(w, lambda1=20.0):
        """With the best Z for this W, whose singular values are P's less λ₁/2λ₂."""
        w = np.asarray(w, float).reshape(positives.shape)
        total = sum(
            v @ v + 100 * np.logaddexp(0, -v @ own) + np.logaddexp(0, negatives @ v).sum()
            for v, own in zip(w, positives, strict=True)
        )
        p = np.linalg.svd(expit(positives @ w.T), compute_uv=False)
        z = np.maximum(p - lambda1 / 100, 0)
        return total + lambda1 * z.sum() + 50 * ((z - p) ** 2).sum()

    without = plain.fit_class(x[labels == 0], x[labels != 0]).numpy()
    best = [scipy.optimize.minimize(objective, without.ravel(), (weight,)).fun for weight in (0.0, 20.0)]
    assert objective(without, 0.0) == pytest.approx(best[0], rel=1e-3)
    assert objective(method.exemplars[:4].numpy()) - best[1] < 0.1 * (objective(without) - best[1])


def test_lre_svms_score_is_the_mean_of_a_classs_best_exemplars():
    features, labels, _ = data = make_data((4, 3))  # three, two and two exemplars
    for top in (2, 5):
        method = make("lre-svm", data, top=top)
        method.fit(*data)
        p = (method.embed(features) @ method.exemplars.T).sigmoid()
        expected = [part.sort(1).values[:, -top:].mean(1) for part in p.split(labels.bincount().tolist(), 1)]
        torch.testing.assert_close(method.predict(features).exp(), torch.stack(expected, 1))


@pytest.mark.parametrize(
    ("name", "options"), [("dica", {}), ("dica", {"supervised": False, "svm_c": 1e3}), ("lre-svm", {"alternations": 1})]
)
def test_a_fit_copes_with_a_sample_a_missing_class_and_identical_images(name, options):
    features, labels, domains = data = make_data((30, 30))
    method = make(name, data, classes=4, samples=24, **options)
    method.fit(*data)
    assert (method.predict(features).argmax(1) == labels).float().mean() > 0.8  # chance is a third
    assert any("24 of the training images" in note for note in method.notes())
    method.fit(torch.ones_like(features), labels, domains)
    assert method.predict(features).isfinite().all()


def test_a_sample_keeps_each_groups_share_and_loses_no_small_group():
    groups = torch.tensor([0] * 600 + [1] * 300 + [2])
    assert groups[sample_rows(groups, 31)].bincount().tolist() == [20, 10, 1]
    assert sample_rows(groups, 1000).tolist() == list(range(901))
