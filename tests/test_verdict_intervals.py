"""Intervals and the paired test, against formulas and simulations."""

import numpy as np
import pytest
from scipy import stats

from seqtune.data.labels.classes import Classes
from seqtune.data.labels.numbers import Numbers
from seqtune.verdict import intervals
from seqtune.verdict.scoring import Predictions, score

NUMBER = Numbers(["y"], ["y"], [0.0], [1.0])
CLASSES = Classes(["y"], ["a", "b"])


def test_clusters_cover_the_true_score_and_rows_do_not():
    rng, groups, covered = np.random.default_rng(0), np.repeat(np.arange(25), 6), np.zeros((2, 2))
    true = {"pearson": 0.5**0.5, "mse": 1.09}
    for trial in range(100):
        truth, error = rng.normal(size=(2, 25, 1))[:, groups] + 0.3 * rng.normal(size=(2, 150, 1))
        for unit, numbers in enumerate((groups, np.arange(150))):
            found = intervals.bootstrap("regression", NUMBER, truth, truth + error, None, numbers, trial)
            covered[unit] += [found[metric][0] <= value <= found[metric][1] for metric, value in true.items()]
    assert covered[0].min() >= 88
    assert covered[1].max() <= 72


@pytest.mark.parametrize("clusters", [8, 300])
def test_a_mean_gets_students_interval_over_its_clusters(clusters):
    means, groups = np.random.default_rng(0).normal(5, size=clusters), np.repeat(np.arange(clusters), 3)
    found = intervals.mean_interval(10 * means[groups], np.full(len(groups), 10), groups, 0)
    low, high = stats.ttest_1samp(means, 0).confidence_interval()
    assert found == pytest.approx([low, high], abs=0.08 * (high - low))
    assert found == intervals.mean_interval(10 * means[groups], np.full(len(groups), 10), groups, 0)


def test_a_sample_of_the_clusters_gives_the_interval_of_all(monkeypatch):
    monkeypatch.setattr(intervals, "_MOST_CELLS", 100)
    values = np.random.default_rng(0).normal(5, size=30_000)
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    found = intervals.mean_interval(values, np.ones(30_000), np.arange(30_000), 0)
    assert found == pytest.approx([low, high], abs=0.08 * (high - low))


def test_the_paired_test_is_students_for_a_mean():
    rng = np.random.default_rng(3)
    shared, groups = rng.uniform(1, 9, size=(40, 1)), np.arange(40)
    errors = [shared + rng.normal(mean, 0.2, size=(40, 1)) for mean in (0.1, 0)]
    first, second = (Predictions.of("regression", NUMBER, shared, shared + error, None) for error in errors)
    found, expected = intervals.difference(first, second, "mae", groups, 0), stats.ttest_rel(*np.squeeze(errors))
    assert found.interval == pytest.approx(list(expected.confidence_interval()), abs=0.006)
    assert stats.norm.isf(found.p / 2) == pytest.approx(stats.norm.isf(expected.pvalue / 2), rel=0.06)


def test_every_score_of_several_targets_with_gaps_lies_in_its_interval():
    rng, label_map = np.random.default_rng(0), Numbers(["a", "b"], ["a", "b"], [0, 0], [1, 1])
    truth = rng.normal(size=(60, 2))
    outputs = np.stack([truth[:, 0] + rng.normal(size=60), np.full(60, 0.1)], axis=1)
    truth[rng.random(truth.shape) < 0.4] = np.nan
    scores = score("regression", label_map, truth, outputs, None)
    found = intervals.bootstrap("regression", label_map, truth, outputs, None, np.arange(60), 0)
    assert found.keys() == scores.keys()
    assert scores["pearson/b"] is None
    for metric, value in scores.items():
        assert found[metric] is None if value is None else found[metric][0] < value < found[metric][1]


def test_a_perfect_accuracy_is_not_certain():
    truth = np.arange(20) % 2
    found = intervals.bootstrap("classification", CLASSES, truth[:, None], np.eye(2)[truth], None, np.arange(20), 0)
    assert found["accuracy"] == pytest.approx(list(stats.binomtest(20, 20).proportion_ci()))


def test_one_cluster_falls_back_on_rows_and_says_so_and_two_rows_have_no_interval():
    values, ones = np.random.default_rng(0).random(50), np.ones(50)
    assert intervals.mean_interval(values, ones, ones, 0) == intervals.mean_interval(values, ones, np.arange(50), 0)
    assert [notice.code for notice in intervals.cluster_notices(ones)] == ["few-clusters"]
    assert intervals.cluster_notices(np.arange(50) // 5) == []
    assert intervals.mean_interval(values[:2], ones[:2], np.arange(2), 0) is None
    assert intervals.mean_interval(values, 0 * ones, np.arange(50), 0) is None
