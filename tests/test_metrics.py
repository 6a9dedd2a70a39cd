"""Scores against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from seqtune import metrics


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


def test_regression(rng):
    truth = rng.normal(size=200).round(1)  # rounding makes ties
    predicted = (truth + rng.normal(size=200)).round(1)
    pearson = stats.pearsonr(truth, predicted).statistic
    assert metrics.regression(truth, predicted) == pytest.approx(
        {
            "pearson": pearson,
            "spearman": stats.spearmanr(truth, predicted).statistic,
            "pearson_r2": pearson**2,
            "r2": reference.r2_score(truth, predicted),
            "mse": reference.mean_squared_error(truth, predicted),
            "mae": reference.mean_absolute_error(truth, predicted),
        }
    )


@pytest.mark.parametrize("classes", [2, 5])
def test_classification(rng, classes):
    truth = rng.integers(classes, size=300)
    weights = rng.integers(1, 6, size=(300, classes)) + 2.0 * np.eye(classes)[truth]
    chances = weights / weights.sum(axis=1, keepdims=True)
    predicted = chances.argmax(axis=1)
    ranked = (truth, chances[:, 1]) if classes == 2 else (np.eye(classes)[truth], chances)
    assert metrics.classification(truth, chances) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(truth, predicted),
            "mcc": reference.matthews_corrcoef(truth, predicted),
            "f1_macro": reference.f1_score(truth, predicted, average="macro"),
            "auroc": reference.roc_auc_score(*ranked),
            "auprc": reference.average_precision_score(*ranked),
        }
    )


def test_multilabel(rng):
    truth = (rng.random((200, 3)) < 0.3).astype(float)
    chances = (0.3 * truth + 0.7 * rng.random((200, 3))).round(2)
    predicted = chances >= 0.5
    assert metrics.by_column(metrics.binary, None, truth, chances) == pytest.approx(
        {
            "accuracy": 1 - reference.hamming_loss(truth, predicted),
            "mcc": np.mean([reference.matthews_corrcoef(truth[:, c], predicted[:, c]) for c in range(3)]),
            "f1_macro": reference.f1_score(truth, predicted, average="macro"),
            "auroc": reference.roc_auc_score(truth, chances),
            "auprc": reference.average_precision_score(truth, chances),
        }
    )


def test_a_label_with_no_positives_does_not_lower_a_perfect_score():
    truth = np.array([[1.0, 0], [0, 0]])
    assert set(metrics.by_column(metrics.binary, None, truth, truth).values()) == {1}


def test_missing_targets_are_left_out_column_by_column():
    truth = np.array([[1, np.nan], [2, 10], [np.nan, 20]])
    scores = metrics.by_column(metrics.regression, ["a", "b"], truth, np.array([[2.0, 999], [3, 13], [999, 23]]))
    assert (scores["mae/a"], scores["mae/b"], scores["mae"]) == (1, 3, 2)


def test_undefined_scores_are_none_and_one_class_has_no_mcc():
    assert metrics.regression(np.array([1.0, 2.0]), np.array([0.1, 0.1]))["pearson"] is None
    assert metrics.classification(np.array([1, 1]), np.array([[0.2, 0.8]] * 2))["auroc"] is None
    assert metrics.classification(np.array([0, 1]), np.array([[0.2, 0.8]] * 2))["mcc"] == 0
