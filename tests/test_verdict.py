"""The verdict on made-up models whose worth is known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import gc_share, sentences, sequences
from scipy import stats

from seqtune import splits
from seqtune.data.readers.memory import from_memory
from seqtune.dataset import load_dataset
from seqtune.recipe import compose
from seqtune.verdict import judge
from seqtune.verdict.baselines import problem
from seqtune.verdict.scoring import truth_of

DNA = sequences(400, shortest=24, longest=24)


def data(columns, parts=("train", "train", "valid", "test"), **flags):
    size = len(next(iter(columns.values())))
    columns = columns | {"set": [parts[row % len(parts)] for row in range(size)]}
    recipe = compose(None, ["<data>"], {"target": "y", "split": "column:set"} | flags, {})
    return load_dataset(recipe, {"train": from_memory(columns)})


def verdict_on(dataset, outputs=None, metric="pearson", baselines=True):
    """`outputs` has every row's, and is by default the truth."""
    if outputs is None:
        outputs = truth_of(dataset)
        if dataset.recipe.task == "classification":
            outputs = np.eye(dataset.label_map.width + 1)[outputs[:, 0].astype(int), :-1]
    parts = {splits.NAMES[part]: np.nan_to_num(outputs[dataset.rows(part)]) for part in (splits.VALID, splits.TEST)}
    verdict = judge(dataset, parts, metric=metric, calibration=None, baselines=baselines, seed=0)
    json.dumps(verdict.as_json(), allow_nan=False)
    assert all(line.isprintable() for line in verdict.lines())
    return verdict


def codes(verdict):
    return [notice.code for notice in verdict.notices]


@pytest.fixture(scope="module")
def gc():
    noise = np.random.default_rng(0).normal(0, 0.05, len(DNA))
    return data({"x": DNA, "y": (list(map(gc_share, DNA)) + noise).tolist()})


@pytest.mark.parametrize("metric", ["pearson", "mse", "loss"])
def test_a_better_model_beats_the_baselines(gc, metric):
    verdict = verdict_on(gc, metric=metric)
    found = verdict.as_json()
    assert list(found["baselines"]) == ["constant", "kmer", "onehot"]
    assert found["baselines"]["kmer"]["test"]["pearson"] > 0.85
    training, test = (gc.labels[gc.rows(part)] for part in (splits.TRAIN, splits.TEST))
    assert found["baselines"]["constant"]["test"]["mse"] == pytest.approx(np.mean((test - training.mean()) ** 2))
    assert found["intervals"]["test"].keys() == verdict.scores.keys()
    comparison, judged = found["comparison"], metric.replace("loss", "pearson")
    assert (comparison["baseline"], comparison["beats"], codes(verdict)) == ("kmer", True, [])
    lead = verdict.scores[judged] - found["baselines"]["kmer"]["test"][judged]
    assert comparison["difference"] == pytest.approx(lead)
    assert verdict.lines()[-1].startswith("The model beats the k-mer baseline on the test rows")
    assert verdict_on(gc, metric=metric) == verdict


def test_a_model_that_predicts_one_value_is_called_out(gc):
    verdict = verdict_on(gc, 0.5 + 1e-7 * gc.labels[::-1])
    assert codes(verdict) == ["constant-prediction", "baseline-not-beaten"]
    assert "is worse than the k-mer baseline" in verdict.comparison.sentence
    verdict = verdict_on(data({"x": DNA, "y": ["a", "b", "b"] * 133 + ["a"]}), np.tile([0.4, 0.6], (400, 1)), "mcc")
    assert 'predicts "b" for all 100 test rows' in verdict.notices[0].message


@pytest.mark.parametrize("metric", ["pearson", "mcc"])
def test_random_labels_are_not_beaten(metric):
    rng, warned = np.random.default_rng(0), 0
    for _ in range(15):
        numbers, chances = rng.normal(size=(2, 200, 1)), rng.dirichlet([1, 1], 200)
        labels, outputs = (numbers[0], numbers[1]) if metric == "pearson" else (numbers[0] > 0, chances)
        dataset = data({"x": DNA[:200], "y": labels[:, 0].tolist()})
        warned += "baseline-not-beaten" in codes(verdict_on(dataset, outputs, metric))
    assert warned >= 14


def test_one_hot_finds_a_position_and_needs_equal_lengths():
    classes = [sequence[7] for sequence in DNA]
    classes[3] = "only in test"
    verdict = verdict_on(data({"x": DNA, "y": classes}, input="x"), metric="mcc")
    assert (verdict.comparison.baseline, verdict.baselines["onehot"]["test"]["accuracy"]) == ("onehot", 0.99)
    assert "is not clearly better than the one-hot baseline" in verdict.notices[0].message
    assert "onehot" not in verdict_on(data({"x": [*DNA[1:], "ACGT"], "y": classes}, input="x"), metric="mcc").baselines


def test_several_labels_with_gaps():
    columns = {motif: [str(int(motif in sequence)) for sequence in DNA] for motif in ("ACG", "TTT")}
    columns["ACG"][::7] = [""] * len(DNA[::7])
    dataset = data({"x": DNA, **columns, "never": ["0"] * 400}, target=["ACG", "TTT", "never"], task="multilabel")
    assert verdict_on(dataset, metric="auprc").baselines["kmer"]["test"]["auroc"] > 0.95


def test_pairs_are_compared():
    first, second = sentences(400, seed=1), sentences(400, seed=2)
    shared = [
        len({*a.split()} & {*b.split()}) / len({*a.split(), *b.split()}) for a, b in zip(first, second, strict=True)
    ]
    verdict = verdict_on(data({"a": first, "b": second, "y": shared}, input=["a", "b"]))
    assert verdict.baselines["kmer"]["test"]["pearson"] > 0.8
    variants = [sequence[:5] + other[:2] + sequence[7:] for sequence, other in zip(DNA, DNA[::-1], strict=True)]
    change = [b.count("CG") - a.count("CG") for a, b in zip(DNA, variants, strict=True)]
    verdict = verdict_on(data({"a": DNA, "b": variants, "y": change}, input=["a", "b"], task="regression"))
    assert verdict.baselines["kmer"]["test"]["pearson"] > 0.9


def test_text_is_judged_against_a_copy_of_the_nearest_row():
    topics = sequences(21, "bdfklmnprsaeiou", 8, 8)
    asked = [f"{topics[row % 21]} {noise}" for row, noise in enumerate(sentences(210, 1, 1))]
    answers = [f"it is about {topics[row % 21]} then" for row in range(210)]
    verdict = verdict_on(data({"x": asked, "y": answers}, input="x", task="seq2seq"), metric="loss")
    assert (verdict.comparison.metric, verdict.comparison.baseline) == ("chrf", "nearest")
    assert verdict.baselines["nearest"]["test"]["exact_match"] == 1
    assert verdict.baselines["constant"]["test"]["token_error_rate"] == pytest.approx(0.19, abs=0.01)


def test_test_labels_never_shape_a_baseline(gc):
    labels = np.where((gc.split == splits.TEST)[:, None], -gc.labels, gc.labels)
    before, after = verdict_on(gc), verdict_on(replace(gc, labels=labels))
    assert (before.methods, before.comparison.baseline) == (after.methods, after.comparison.baseline)
    assert after.baselines["kmer"]["test"]["pearson"] == pytest.approx(-before.baselines["kmer"]["test"]["pearson"])


@pytest.mark.parametrize("missing", [splits.VALID, splits.TEST])
def test_either_held_out_split_may_be_missing(gc, missing):
    parts = np.where(gc.split == missing, splits.TRAIN, gc.split)
    verdict = verdict_on(replace(gc, assignment=replace(gc.assignment, parts=parts)))
    left = "test" if missing == splits.VALID else "valid"
    assert list(verdict.as_json()["intervals"]) == list(verdict.baselines["kmer"]) == [left]
    assert ("no test split" in verdict.comparison.sentence) == (left == "valid")


def test_nothing_held_out_and_no_baselines(gc):
    assert judge(gc, {}, metric="pearson", calibration=None, baselines=True, seed=0).lines() == []
    found = verdict_on(gc, baselines=False).as_json()
    assert (found["baselines"], found["comparison"], list(found["intervals"])) == ({}, None, ["test"])


@pytest.mark.parametrize("task", ["regression", "classification", "multilabel", "seq2seq"])
def test_four_rows_shorter_than_any_kmer_prove_nothing(task):
    dataset = data({"x": ["A", "C", "G", "AC"], "y": ["0", "1", "1", "0"]}, input="x", alphabet="dna", task=task)
    verdict = verdict_on(dataset, metric="loss")
    assert codes(verdict) == ["baseline-not-beaten"]
    assert set(verdict.intervals.values()) == {None}


def test_the_score_is_also_given_without_copies_of_training_rows():
    rng, dna = np.random.default_rng(0), sequences(200, shortest=60, longest=60)
    dna[3], dna[7] = dna[0], dna[1]
    dataset, outputs = data({"x": dna, "y": rng.normal(size=200).tolist()}), rng.normal(size=(200, 1))
    found, kept = verdict_on(dataset, outputs, baselines=False).without_duplicates, dataset.rows(splits.TEST)[2:]
    assert found["removed"] == found["exact"]["removed"] == 2
    assert found["test"]["pearson"] == pytest.approx(stats.pearsonr(dataset.labels[kept, 0], outputs[kept, 0])[0])


def test_much_data_is_sampled_and_counted(gc, monkeypatch):
    monkeypatch.setattr(problem, "_MOST_LETTERS", 24 * 120)
    verdict = verdict_on(gc)
    assert [(notice.code, notice.count) for notice in verdict.notices] == [("baseline-sampled", 80)]
    assert verdict.baselines["kmer"]["test"]["pearson"] > 0.85


def test_an_outlier_does_not_make_a_good_model_look_constant(gc):
    labels = gc.labels.copy()
    labels[3] = 1e9
    assert codes(verdict_on(replace(gc, labels=labels), gc.labels, baselines=False)) == []
