"""Scores against scikit-learn, SciPy and sacrebleu."""

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from seqtune import metrics
from seqtune.metrics import text, weighted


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


def test_decisions_change_agreement_and_leave_ranking_alone(rng):
    truth = rng.integers(2, size=200)
    chance = 0.2 * truth + 0.4 * rng.random(200)
    decisions, chances = (chance > 0.3).astype(int), np.stack([1 - chance, chance], axis=1)
    for scores in metrics.classification(truth, chances, decisions), metrics.binary(truth, chance, decisions):
        assert scores["mcc"] == pytest.approx(reference.matthews_corrcoef(truth, decisions))
        assert scores["auroc"] == pytest.approx(reference.roc_auc_score(truth, chance))


@pytest.mark.parametrize("kind", ["regression", "classification", "binary", "texts"])
def test_a_weight_counts_as_that_many_copies_of_the_row(rng, kind):
    words = [[" ".join(rng.choice(list("abc"), rng.integers(3, 9))) for _ in range(12)] for _ in range(2)]
    truth, outputs = {
        "regression": (rng.integers(3, size=12) / 10, rng.integers(3, size=12) / 10),
        "classification": (rng.integers(4, size=12), rng.dirichlet(np.ones(3), size=12).round(1)),
        "binary": (rng.integers(2, size=12), rng.random(12).round(1)),
        "texts": np.array(words, dtype=object),
    }[kind]
    weights = rng.multinomial(4, np.ones(12) / 12, size=40)  # so few that some draws leave a score undefined
    draws = getattr(text if kind == "texts" else weighted, kind)(truth, outputs)(weights.astype(float))
    for draw, counts in enumerate(weights):
        expected = getattr(metrics, kind)(truth.repeat(counts), outputs.repeat(counts, axis=0))
        found = {metric: None if np.isnan(values[draw]) else values[draw] for metric, values in draws.items()}
        assert found == pytest.approx(expected, abs=1e-9)


def test_texts():
    truth = ["the cat sat on the mat.", "a dog ran", "x = f(y)", "good book"]
    predicted = ["the cat sat on a mat.", " a dog  ran", "", "a very good book"]
    assert metrics.texts(truth, predicted) == pytest.approx(
        {
            "exact_match": 1 / 4,
            "token_error_rate": (1 + 0 + 3 + 2) / (6 + 3 + 3 + 2),
            "bleu": sacrebleu.corpus_bleu(predicted, [truth]).score,
            "chrf": sacrebleu.corpus_chrf(predicted, [truth]).score,
        }
    )


def test_unspaced_references_are_scored_by_letter():
    scores = metrics.texts(["ACGTACGT", "MKTA"], ["ACGTCGT", "M K T A"])
    assert (scores["exact_match"], scores["token_error_rate"]) == (0.5, 1 / 12)
    assert metrics.texts(["ACGTACGT"], ["ACGTACGT"])["bleu"] == 100


@given(st.text("abc", max_size=80), st.text("abc", max_size=80))
def test_edit_distance_equals_the_full_table(first, second):
    row = list(range(len(second) + 1))
    for i, letter in enumerate(first, 1):
        above, row = row, [i]
        for j, other in enumerate(second):
            row.append(min(above[j] + (letter != other), above[j + 1] + 1, row[j] + 1))
    assert text.edit_distance(first, second) == row[-1]
