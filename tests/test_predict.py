"""Predicting, evaluating and embedding with a saved model."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from helpers import RESIDUES, codes, gc_table, read_csv, sentences, sequences, write_csv
from scipy import stats

import seqtune


@pytest.fixture(scope="module")
def model(gc_run):
    return gc_run.load()


def test_prediction_does_not_depend_on_neighbours_or_order(model):
    dna = sequences(300, shortest=1, longest=120)
    together = model.predict(dna)
    assert together[:20] == pytest.approx([model.predict([row])[0] for row in dna[:20]], abs=1e-5)
    assert together == pytest.approx(model.predict(dna[::-1])[::-1], abs=1e-5)


def test_prediction_cleans_as_training_did(model):
    with pytest.warns(seqtune.DataWarning, match="U is read as T"):
        predictions = model.predict(["ACGTTGCA", "acguugca", "A C G T T G C A"])
    assert predictions == pytest.approx([predictions[0]] * 3, abs=1e-6)


def test_a_long_sequence_is_the_mean_of_its_windows(model):
    [long] = sequences(1, shortest=1800, longest=1800)
    with pytest.warns(seqtune.DataWarning, match="2 windows"):
        [pooled] = model.predict([long])
    assert pooled == pytest.approx(model.predict([long[:1022], long[-1022:]]).mean(), abs=1e-5)


def test_an_empty_sequence_keeps_its_row(gc_run, model):
    data = write_csv("new.csv", {"name": ["a", "b", "007"], "sequence": ["ACGT", "", "GGCC"]})
    result = seqtune.predict(gc_run, data, out="p.csv", quiet=True)
    rows = read_csv("p.csv")
    assert [(row["name"], row["prediction"] == "") for row in rows] == [("a", False), ("b", True), ("007", False)]
    assert "new.csv, line 3" in result["warnings"][0]["message"]
    with pytest.warns(seqtune.DataWarning, match="no input"):
        assert np.isnan(model.predict(["ACGT", None, ""])).tolist() == [False, True, True]


def test_any_format_can_be_predicted(gc_run, model):
    expected = model.predict(["ACGTAC", "GGGCCA"])
    Path("a.fasta").write_text(">x first\nACG\nTAC\n>y\nGGGCCA\n")
    Path("a.txt").write_text("ACGTAC\nGGGCCA\n")
    for data in (
        "a.fasta",
        "a.txt",
        pd.DataFrame({"n": [5, 3], "sequence": ["ACGTAC", "GGGCCA"]}),
        np.array(["ACGTAC", "GGGCCA"]),
    ):
        assert model.predict(data) == pytest.approx(expected)
    assert [row["id"] for row in seqtune.predict(gc_run, "a.fasta", quiet=True)["predictions"]] == ["x", "y"]


def test_no_input_column_or_file_is_overwritten(gc_run):
    data = write_csv("new.csv", {"sequence": ["ACGT" * 6], "prediction": ["mine"]})
    result = seqtune.predict(gc_run, data, quiet=True)
    assert result["predictions"][0]["input_prediction"] == "mine"
    assert codes(result["warnings"]) == {"column-renamed": 1}
    with pytest.raises(seqtune.UserError, match="the input file"):
        seqtune.predict(gc_run, data, out="./new.csv")


def test_a_moved_run_still_predicts(gc_run, model):
    shutil.copytree(gc_run.path, "elsewhere")
    assert seqtune.load("elsewhere").predict(["ACGT"]) == model.predict(["ACGT"])


@pytest.mark.parametrize(
    "name", ["model.safetensors", "head.safetensors", "seqtune.json", "tokenizer.json", "config.json"]
)
def test_a_damaged_model_file_is_an_error(gc_run, name):
    shutil.copytree(gc_run.path, "damaged")
    path = Path("damaged/model") / name
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(seqtune.UserError, match="damaged"):
        seqtune.load("damaged")


def test_evaluate_scores_the_predictions_and_skips_missing_labels(gc_run, model):
    table = gc_table(50, seed=4)
    expected = stats.pearsonr(model.predict(table["sequence"][1:]), table["y"][1:]).statistic
    result = seqtune.evaluate(
        gc_run, {"sequence": table["sequence"], "gc": [None, *table["y"][1:]]}, target="gc", quiet=True
    )
    assert (result["rows"], codes(result["warnings"])) == (49, {"missing-target": 1})
    assert result["metrics"]["pearson"] == pytest.approx(expected)


def test_a_class_that_training_never_saw_counts_as_wrong():
    table = {"sequence": ["AAAAAAAA", "CCCCCCCC"] * 4, "y": ["a", "c"] * 4}
    run = seqtune.train(table, target="y", split="none", steps=20, quiet=True)
    result = seqtune.evaluate(run, {"sequence": ["AAAAAAAA", "CCCCCCCC"], "y": ["a", "new"]}, quiet=True)
    assert (result["metrics"]["accuracy"], codes(result["warnings"])) == (0.5, {"unseen-class": 1, "duplicates": 2})


def test_the_wrong_kind_of_sequence_is_refused(model, models):
    with pytest.raises(seqtune.UserError, match="not a DNA letter"):
        model.predict(["MKTAYIAKQL"])
    with pytest.raises(seqtune.UserError, match="looks like DNA"):
        seqtune.load(models["esm"]).embed(sequences(5))
    with pytest.raises(seqtune.UserError, match="list of one"):
        model.predict("ACGT" * 200)
    with pytest.raises(seqtune.UserError, match="nothing to predict"):
        seqtune.load(models["esm"]).predict(["MKT"])


@pytest.mark.parametrize("family", ["esm", "protbert"])
def test_embeddings_match_transformers(models, family):
    proteins = sequences(6, RESIDUES, 2, 60)
    tokenizer, theirs = (
        auto.from_pretrained(models[family]) for auto in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    with torch.no_grad():
        states = [theirs(**tokenizer(" ".join(row), return_tensors="pt")).last_hidden_state[0] for row in proteins]
    model = seqtune.load(models[family], device="cpu")
    np.testing.assert_allclose(model.embed(proteins), [each[1:-1].mean(0).numpy() for each in states], atol=1e-5)
    np.testing.assert_allclose(model.embed(proteins, pool="first"), [each[0].numpy() for each in states], atol=1e-5)


@pytest.fixture(scope="module")
def pair_run(tmp_path_factory):
    table = {"1": sentences(8), "2": sentences(8, seed=1), "y": np.arange(8) / 3}
    flags = {"input": [2, 1], "model": "scratch:tiny", "steps": 5, "quiet": True}
    return seqtune.train(table, target="y", out=tmp_path_factory.mktemp("pairs") / "run", **flags)


def test_another_column_is_never_used_as_input_in_silence(gc_run, pair_run):
    with pytest.raises(seqtune.UserError, match="reads 2 inputs"):
        seqtune.evaluate(pair_run, {"text": sentences(4), "y": [1, 2, 3, 4]})
    with pytest.raises(seqtune.UserError, match="reads 2 inputs"):
        seqtune.predict(pair_run, {"id": ["a", "b"], "text": sentences(2)})
    result = seqtune.predict(gc_run, {"id": ["a", "b"], "dna": sequences(2)}, quiet=True)
    assert codes(result["warnings"]) == {"input-guessed": 1}


def test_a_list_of_pairs_is_in_the_order_of_the_inputs(pair_run):
    model = pair_run.load()
    assert model.predict([("a cat", "the dog")]) == model.predict({"p": ["a cat"], "q": ["the dog"]}, input=["p", "q"])


def test_a_row_of_empty_cells_keeps_its_place(gc_run):
    Path("a.csv").write_text("name,sequence\na,ACGT\n,\n\nc,GGCC\n,\n")
    assert [row["name"] for row in seqtune.predict(gc_run, "a.csv", quiet=True)["predictions"]] == ["a", "", "c"]


@pytest.mark.parametrize("name", ["metrics.json", "model/config.json", "predictions/test.csv"])
def test_predictions_cannot_replace_a_runs_own_files(gc_run, name):
    with pytest.raises(seqtune.UserError, match="part of a run"):
        seqtune.predict(gc_run, ["ACGT"], out=gc_run.path / name)


def test_booleans_are_the_same_classes_from_a_file_and_a_dataframe():
    table = pd.DataFrame({"sequence": ["AAAAAAAA", "CCCCCCCC"] * 4, "y": [True, False] * 4})
    table.to_csv("a.csv", index=False)
    run = seqtune.train("a.csv", target="y", split="none", steps=20, quiet=True)
    assert seqtune.evaluate(run, table, quiet=True)["metrics"]["accuracy"] == 1
    assert run.load().predict(table).tolist() == table.y.tolist()
    assert seqtune.predict(run, table, quiet=True)["predictions"][0]["prediction"] == "True"


@pytest.mark.parametrize("data", [{"sequence": "ACGTAC"}, {"sequence": 1}, [], 7, ["ACGT", ("A", "C")]])
def test_data_of_the_wrong_shape_is_refused(model, data):
    with pytest.raises(seqtune.UserError):
        model.predict(data)


def test_a_label_in_a_file_with_no_header_is_not_embedded_as_half_of_a_pair(models):
    model, texts = seqtune.load(models["bert"]), sentences(6)
    Path("a.csv").write_text("".join(f"{text},{row % 2}\n" for row, text in enumerate(texts)))
    with pytest.warns(seqtune.DataWarning, match="input is taken from"):
        np.testing.assert_array_equal(model.embed("a.csv"), model.embed(texts))
    assert not np.allclose(model.embed([(text, "a cat") for text in texts]), model.embed(texts))
