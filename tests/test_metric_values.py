"""Each metric's value, against scikit-learn or a case worked by hand."""

import math

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sk

from dgbench.metrics import METRICS


def value(name, logits, labels):
    return METRICS[name].compute(np.asarray(logits, np.float32), np.asarray(labels))


@pytest.mark.parametrize("seed", range(3))
def test_they_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    labels = random.choice(8, 300, p=np.arange(1, 9) / 36)
    logits = (2 * random.normal(size=(300, 8)) + 3 * np.eye(8)[labels]).astype(np.float32)
    logits[200:] = logits[:100]  # ties between images of different classes
    probabilities = softmax(logits.astype(float), 1)
    expected = {
        "auroc": 100 * sk.roc_auc_score(labels, probabilities, multi_class="ovr"),
        "nll": sk.log_loss(labels, probabilities),
        "top-5": 100 * sk.top_k_accuracy_score(labels, logits, k=5),
        "worst-class": 100 * sk.recall_score(labels, logits.argmax(1), average=None).min(),
    }
    assert {name: value(name, logits, labels) for name in expected} == pytest.approx(expected)


def test_calibration_error_by_hand():
    # Two answers at 0.9, of which one is right; one at 0.7, right; one at 0.62, wrong.
    logits = np.log([[0.9, 0.1], [0.1, 0.9], [0.7, 0.3], [0.38, 0.62]])
    assert value("ece", logits, [0, 0, 0, 0]) == pytest.approx(100 * (2 * 0.4 + 0.3 + 0.62) / 4, abs=1e-4)
    assert value("ece", [[1000, 0], [1000, 0]], [0, 1]) == 50


def test_auroc_ranks_answers_whose_probabilities_round_to_one():
    assert value("auroc", [[0, 60], [0, 50], [0, 55], [0, 45]], [1, 1, 0, 0]) == 75


def test_a_tie_is_no_free_place_among_the_top_five():
    assert value("top-5", np.zeros((10, 10)), range(10)) == 50


def test_a_class_that_the_model_lacks_is_always_wrong():
    logits, labels = 9 * np.eye(6)[[0, 1, 1, 1]], [0, 1, 1, 6]
    assert [value(name, logits, labels) for name in ("top-5", "worst-class")] == [75, 0]
    assert value("auroc", logits, labels) == (100 + 75) / 2


@pytest.mark.parametrize(("name", "labels"), [("auroc", [1, 1]), ("top-5", [0, 1]), ("nll", [0, 5])])
def test_a_metric_that_would_mislead_has_no_value(name, labels):
    assert math.isnan(value(name, np.eye(5)[:2], labels))
