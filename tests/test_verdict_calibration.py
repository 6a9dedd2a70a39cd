"""Calibration and thresholds, on outputs whose true probabilities are known."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from seqtune.data.labels.classes import Classes
from seqtune.data.labels.tags import Tags
from seqtune.verdict.calibration import Calibration
from seqtune.verdict.scoring import score


def two_classes(rng, size, centre=0.0, distort=lambda odds: odds):
    odds = centre + 1.5 * rng.normal(size=size)
    raw = expit(distort(odds))
    return (rng.random(size) < expit(odds)).astype(float)[:, None], np.stack([1 - raw, raw], axis=1)


def test_two_classes_get_platt_scaling_and_keep_their_ranking():
    labels, raw = two_classes(np.random.default_rng(0), 5000, distort=lambda odds: 3 * odds + 2)
    calibration = Calibration.fit("classification", labels, raw, labels)
    odds, calibrated = logit(raw[:, 1:]), calibration.probabilities(raw)
    assert calibrated == pytest.approx(LogisticRegression().fit(odds, labels[:, 0]).predict_proba(odds), abs=0.005)
    assert (np.argsort(calibrated[:, 1]) == np.argsort(raw[:, 1])).all()
    assert (calibration.decisions(calibrated) == calibrated.argmax(axis=1)).all()
    assert Calibration(**json.loads(json.dumps(asdict(calibration)))) == calibration


def test_more_classes_get_a_temperature():
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(5000, 4))
    labels = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)[:, None].astype(float)
    labels[:20], labels[20:40] = 4, np.nan  # a class that training never saw, and no label
    raw = softmax(4 * logs, axis=1)
    calibration = Calibration.fit("classification", labels, raw, labels[40:])
    assert calibration.probabilities(raw) == pytest.approx(softmax(logs, axis=1), abs=0.03)


@pytest.mark.parametrize("size", [2, 5, 20, 60])
def test_few_validation_rows_do_no_harm_to_a_calibrated_model(size):
    rng = np.random.default_rng(size)
    labels, raw = two_classes(rng, 5000)

    def loss(probabilities):
        return -np.log(probabilities[np.arange(len(labels)), labels[:, 0].astype(int)]).mean()

    fits = [Calibration.fit("classification", *two_classes(rng, size), labels) for _ in range(50)]
    assert np.mean([loss(fit.probabilities(raw)) for fit in fits]) < loss(raw) + 0.005


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_a_rare_class_gets_a_threshold_that_helps_on_new_rows(task):
    rng = np.random.default_rng(1)
    (seen, seen_raw), (labels, raw) = (two_classes(rng, size, centre=-4) for size in (2000, 20_000))
    label_map = Classes(["y"], ["no", "yes"])
    if task == "multilabel":
        seen_raw, raw, label_map = seen_raw[:, 1:], raw[:, 1:], Tags(["y"], ["y"], "columns")
    calibration = Calibration.fit(task, seen, seen_raw, seen)
    plain, chosen = (score(task, label_map, labels, raw, each) for each in (None, calibration))
    decisions = calibration.decisions(calibration.probabilities(raw))
    assert chosen["mcc"] == pytest.approx(reference.matthews_corrcoef(labels, decisions))
    assert chosen["mcc"] > plain["mcc"] + 0.05
    assert chosen["auroc"] == pytest.approx(plain["auroc"])
    assert score(task, label_map, labels, calibration.probabilities(raw), None, decisions=decisions) == chosen


def test_a_label_that_validation_says_nothing_about_is_left_alone():
    labels = np.array([[0, np.nan, 1], [0, np.nan, 0], [0, np.nan, 1]])
    raw = np.array([[0.0, 0.3, 1.0], [0.6, 0.5, 1.0], [0.2, 1.0, 0.0]])
    calibration = Calibration.fit("multilabel", labels, raw, labels)
    assert (calibration.probabilities(raw)[:, :2] == raw[:, :2]).all()
    assert np.isfinite(calibration.probabilities(raw)).all()
    assert calibration.thresholds == [0.5] * 3


def test_numbers_and_no_rows_have_no_calibration():
    assert Calibration.fit("regression", np.ones((3, 1)), np.ones((3, 1)), np.ones((3, 1))) is None
    assert Calibration.fit("classification", np.ones((0, 1)), np.ones((0, 2)), np.ones((3, 1))) is None
