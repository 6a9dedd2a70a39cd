"""Features and solvers against scikit-learn."""

import numpy as np
import pytest
from helpers import sentences, sequences
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge

from seqtune.verdict.baselines import features, linear

DNA = sequences(60, shortest=1, longest=30)


@pytest.mark.parametrize(
    ("reader", "options", "texts"),
    [
        (features.kmers(1), {"analyzer": "char"}, DNA),
        (features.kmers(5), {"analyzer": "char", "ngram_range": (5, 5)}, DNA),
        (features.kmers_up_to(3), {"analyzer": "char", "ngram_range": (1, 3)}, DNA),
        (features.words(True), {"token_pattern": r"\w+", "ngram_range": (1, 2)}, sentences(40)),
        (features.characters(3), {"analyzer": "char_wb", "ngram_range": (3, 3)}, ["Été", "étés", "漢字", "a", "tés"]),
        (features.positions, {"analyzer": lambda text: list(enumerate(text))}, DNA),
    ],
)
def test_features_are_tfidf_in_another_order(reader, options, texts):
    vocabulary, counts = features.Vocabulary.fit(reader, texts, 10_000)
    ours, theirs = vocabulary.tfidf(counts), TfidfVectorizer(**options).fit_transform(texts)
    assert (ours @ ours.T).toarray() == pytest.approx((theirs @ theirs.T).toarray())
    assert (vocabulary.counts(texts[:3]) != counts[:3]).nnz == 0


@pytest.mark.parametrize("logistic", [False, True])
def test_each_output_is_fitted_on_its_own_rows_as_scikit_learn_does(logistic, monkeypatch):
    monkeypatch.setattr(linear, "_PENALTIES", [2.0])
    monkeypatch.setattr(linear, "_TOLERANCE", 1e-6)
    rng = np.random.default_rng(0)
    dense = rng.poisson(0.5, size=(300, 12)).astype(float)
    targets = dense @ rng.normal(size=(12, 2)) + rng.normal(size=(300, 2))
    targets = (targets > np.quantile(targets, 0.8, axis=0)).astype(float) if logistic else 50 * targets + 1000
    targets[:100, 1] = np.nan
    matrix = features.Matrix(dense)
    _, model = linear.tune(matrix, targets, matrix, targets, logistic)
    for column, rows in enumerate((slice(None), slice(100, None))):
        x, y, penalty = dense[rows], targets[rows, column], 2 * dense.var(axis=0).sum()
        if logistic:
            share = (y.sum() + 0.5) / (len(y) + 1)
            expected = LogisticRegression(C=1 / (penalty * share * (1 - share)), tol=1e-8).fit(x, y).decision_function
        else:
            expected = Ridge(penalty).fit(x, y).predict
        assert model(matrix)[:, column] == pytest.approx(expected(dense), abs=1e-2)


@pytest.mark.parametrize("noise", [0.01, 1, 10])
def test_the_penalty_is_as_good_as_the_best_of_a_full_search(noise):
    rng = np.random.default_rng(0)
    x = rng.poisson(0.5, size=(600, 80)).astype(float)
    y = x @ rng.normal(size=(80, 1)) + noise * rng.normal(size=(600, 1))
    _, model = linear.tune(features.Matrix(x[:120]), y[:120], features.Matrix(x[120:]), y[120:], logistic=False)
    best = max(Ridge(alpha).fit(x[:120], y[:120]).score(x[120:], y[120:]) for alpha in np.logspace(-3, 4, 15))
    assert 1 - np.mean((model(x[120:]) - y[120:]) ** 2) / y[120:].var() > best - 0.01
