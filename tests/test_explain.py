"""`explain` against `predict` on changed inputs, the sum that integrated gradients must have, and a planted motif."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import RESIDUES, codes, gc_table, read_csv, sentences, sequences, write_csv

import seqtune
from seqtune.infer.explain import gradient

pytestmark = pytest.mark.filterwarnings("ignore::seqtune.DataWarning")
METHODS = ["mutagenesis", "gradient"]
MOTIF = "TGACGTCA"


def effects(run, data, **options):
    return np.array(
        [row["effect"] for row in seqtune.explain(run, data, quiet=True, **options)["effects"]], dtype=float
    )


def trained(data, **flags):
    flags = {"steps": 4, "lr": 1e-3, "out": "run"} | flags
    return seqtune.train(data, target="y", baselines=False, quiet=True, **flags).path


def numbered(inputs):
    return {"x": inputs, "y": np.linspace(0, 3, len(inputs))}


def test_an_effect_is_the_prediction_less_the_mean_of_its_mutants(cli, gc_run):
    table = write_csv("a.csv", {"name": ["a", "b", "c"], "sequence": ["acgUN", "", "GG"]})
    outcome = cli("explain", gc_run.path, table, "--id", "name", "--out", "b.csv", "--json")
    assert codes(outcome.json["warnings"])["empty-input"] == 1 and Path("b.png").read_bytes().startswith(b"\x89PNG")
    rows = read_csv("b.csv")
    assert list(rows[0]) == ["id", "position", "letter", "effect"]
    assert [row["id"] + row["position"] + row["letter"] for row in rows] == [
        "a1A",
        "a2C",
        "a3G",
        "a4U",
        "a5N",
        "c1G",
        "c2G",
    ]
    predict = seqtune.load(gc_run.path).predict
    expected = [
        predict([text])[0] - predict([text[:at] + new + text[at + 1 :] for new in "ACGT" if new != old]).mean()
        for text in ("ACGTN", "GG")
        for at, old in enumerate(text)
    ]
    assert [float(row["effect"]) for row in rows] == pytest.approx(expected, abs=1e-6)


def test_words_are_deleted_one_at_a_time_and_drawn_as_text(models):
    run = trained({"x": sentences(60), "y": list("abc") * 20}, model=models["bert"])
    text, model = "the $cats$ sat", seqtune.load(run)
    rows = seqtune.explain(run, [text], figure="a.svg", quiet=True)["effects"]
    [name] = model.predict([text])
    assert [(row["letter"], row["target"]) for row in rows] == [(word, name) for word in text.split()]
    whole, *rest = model.predict_proba([text, "$cats$ sat", "the sat", "the $cats$"])[:, model.labels.index(name)]
    assert [row["effect"] for row in rows] == pytest.approx(whole - np.array(rest), abs=1e-6)
    assert "$cats$" in Path("a.svg").read_text()


CASES = {
    "protein in windows": ("esm", numbered(sequences(30, RESIDUES)), sequences(2, RESIDUES, 300, 400)),
    "a padded backbone": ("distilbert", numbered(sentences(30)), ["the cats sat.", "a dog", *sentences(1, 90, 90)]),
    "a pair": ("bert", {"z": sentences(30, seed=1), **numbered(sentences(30))}, [("the cats", "a dog ran")]),
    "three classes": ("scratch:tiny", {"x": sequences(60), "y": list("abc") * 20}, sequences(2)),
}


@pytest.mark.parametrize("case", CASES)
def test_gradients_add_up_to_the_distance_from_the_average_input(models, case):
    name, data, rows = CASES[case]
    run = trained(data, model=models.get(name, name), input=[column for column in data if column != "y"])
    model, target = seqtune.load(run), "b" if case == "three classes" else None
    predict = (lambda: model.predict_proba(rows)[:, 1]) if target else (lambda: model.predict(rows))
    found = seqtune.explain(run, rows, method="gradient", steps=48, target=target, quiet=True)["effects"]
    predictor, whole = model._predictor, predict()
    blend = gradient._Blend(predictor, predictor.card.cleaner.alphabet)
    blend.share = 0.0
    with predictor.backbone.words.register_forward_hook(blend):
        average = predict()
    sums = np.bincount([int(row["id"]) - 1 for row in found], [row["effect"] for row in found])
    assert sums == pytest.approx(whole - average, rel=0.03, abs=0.01 * np.abs(whole - average).max())


@pytest.fixture(scope="module")
def short_sighted(tmp_path_factory):
    return trained(
        gc_table(400), steps=None, lr=None, epochs=4, max_length=42, out=tmp_path_factory.mktemp("gc") / "run"
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_long_region_is_covered_and_drawn(short_sighted, method):
    [region] = sequences(1, shortest=330, longest=330)
    with mock.patch("seqtune.model.network._MOST_WINDOW_TOKENS", 64):
        found = effects(short_sighted, [region], method=method, figure="a.png")
    assert len(found) == 330
    assert np.mean((found > 0) == np.isin(list(region), ["G", "C"])) > 0.8


def test_a_model_of_both_strands_explains_them_alike():
    run = trained(gc_table(60), set={"data.strands": "both"})
    for method in METHODS:
        np.testing.assert_allclose(
            *(effects(run, [text], method=method)[::way] for text, way in (("AACGTC", 1), ("GACGTT", -1))), atol=1e-6
        )


def test_the_largest_effect_lies_in_a_planted_motif():
    dna, starts = sequences(2480, shortest=50, longest=50), np.random.default_rng(0).integers(0, 43, 2480)
    dna[::2] = [text[:at] + MOTIF + text[at + 8 :] for text, at in zip(dna[::2], starts[::2], strict=True)]
    run = trained({"x": dna[:2400], "y": [1, 0] * 1200}, steps=None, lr=None, epochs=5, split="random")
    for method in METHODS:
        peaks = effects(run, dna[2400::2], method=method).reshape(-1, 50).argmax(axis=1) - starts[2400::2]
        assert np.mean((peaks >= 0) & (peaks < 8)) >= 0.9, method


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method", "shap"], "mutagenesis or gradient"),
        (["--steps", "4"], "--method gradient"),
        (["--target", "z"], 'Name one of "y"'),
        (["--figure", "a.gif"], ".png, .svg or .pdf"),
    ],
)
def test_refusals(cli, gc_run, flags, message):
    outcome = cli("explain", gc_run.path, write_csv("a.csv", {"sequence": ["ACGT"]}), *flags)
    assert outcome.status == 2 and message in outcome.err


def test_what_a_truncation_cuts_off_is_left_empty_rather_than_scored_zero():
    run, [dna] = trained(gc_table(40), max_length=12, long="truncate"), sequences(1)
    assert np.flatnonzero(np.isfinite(effects(run, [dna]))).tolist() == list(range(10))
    scan = seqtune.variants(run, reference=dna, figure=False, quiet=True)
    assert {row["position"] for row in scan["variants"] if row["score"] is not None} == set(range(1, 11))
    assert codes(scan["warnings"])["not-scored"] == 3 * (len(dna) - 10)
