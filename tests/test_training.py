"""Whole runs, through the Python interface."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import transformers
from helpers import RESIDUES, codes, events, gc_share, gc_table, read_csv, sentences, sequences, weights_of, write_csv
from safetensors.torch import load_file

import seqtune
from seqtune.runs import RunFolder


def train(data, **flags):
    return seqtune.train(data, **{"target": "y", "quiet": True, "baselines": False} | flags)


def test_regression_learns_and_predicts_in_the_users_units(gc_run):
    assert gc_run.metrics["test"]["r2"] > 0.9
    new = sequences(50, seed=9)
    assert gc_run.load().predict(new) == pytest.approx([gc_share(sequence) for sequence in new], abs=0.06)


def test_several_targets_with_gaps_are_each_learned():
    table = pd.DataFrame(gc_table(400))
    table["a_count"] = [1000 + 100.5 * row.count("A") / len(row) for row in table.sequence]
    table.loc[::3, "y"], table.loc[1::3, "a_count"] = np.nan, None
    run = train(table, target=["y", "a_count"], epochs=8)
    assert min(run.metrics["test"]["r2/y"], run.metrics["test"]["r2/a_count"]) > 0.8
    assert run.load().predict(["ACGT" * 8]).shape == (1, 2)
    assert codes(run.warnings) == {"missing-target": 267}


def test_classification_finds_a_motif_and_predicts_the_users_labels():
    dna = [row[:9] + "GATTACAG" + row[17:] if place % 2 else row for place, row in enumerate(sequences(400))]
    run = train({"sequence": dna, "y": [-1, 35] * 200}, epochs=6)
    assert run.metrics["test"]["mcc"] > 0.85
    model = run.load()
    assert model.predict(dna[:4]).tolist() == [-1, 35, -1, 35]
    assert model.labels == ["-1", "35"]
    assert model.predict_proba(dna[:4]).sum(axis=1) == pytest.approx(1)


def test_multilabel_text_from_scratch():
    texts = sentences(400)
    tags = [[word for word in ("cat", "dog") if word in text.split()] for text in texts]
    run = train({"text": texts, "y": tags}, model="scratch:tiny", epochs=6)
    assert run.metrics["test"]["f1_macro"] > 0.9
    rows = seqtune.predict(run, ["the cat sat under a dog", "a good book on the mat"], quiet=True)["predictions"]
    assert [row["prediction"] for row in rows] == ["cat;dog", ""]


def test_a_pair_is_read_in_order():
    first, second = sequences(500, shortest=12, longest=12), sequences(500, shortest=12, longest=12, seed=1)
    y = [gc_share(a) - gc_share(b) for a, b in zip(first, second, strict=True)]
    run = train({"a": first, "b": second, "y": y}, input=["a", "b"], epochs=8)
    assert run.metrics["test"]["r2"] > 0.8
    swapped = run.load().predict(list(zip(second, first, strict=True)))
    assert np.corrcoef(swapped, y)[0, 1] < -0.9


def test_a_sequence_and_its_variant_are_compared():
    parents, new = sequences(400, shortest=30, longest=50), sequences(400, shortest=1, longest=1, seed=1)
    variants = [parent[:15] + base + parent[16:] for parent, base in zip(parents, new, strict=True)]
    gain = [(base in "GC") - (parent[15] in "GC") for parent, base in zip(parents, new, strict=True)]
    run = train(
        {"parent": parents, "variant": variants, "y": gain}, input=["parent", "variant"], task="regression", epochs=5
    )
    assert "pooling: difference" in (run.path / "recipe.yaml").read_text()
    assert run.metrics["test"]["r2"] > 0.8
    model, pairs = run.load(), [(parents[0], variants[0]), ("ACGT" * 20, "ACGT" * 19 + "ACT"), (parents[1], parents[1])]
    assert model.predict(pairs) == pytest.approx([model.predict([pair])[0] for pair in pairs], abs=1e-4)
    assert model.predict(pairs)[2] == pytest.approx(0, abs=0.1)


def test_windows_let_the_model_learn_from_the_far_end():
    dna = [
        row + ("GGGGCCCC" if place % 2 else "AAAATTTT")
        for place, row in enumerate(sequences(200, shortest=60, longest=70))
    ]
    table = {"sequence": dna, "y": ["low", "high"] * 100}
    windowed, cut = (train(table, max_length=32, long=long, epochs=5) for long in ("window", "truncate"))
    assert (codes(windowed.warnings), codes(cut.warnings)) == ({"windowed": 200}, {"truncated": 200})
    assert windowed.metrics["test"]["auroc"] > 0.95 > cut.metrics["test"]["auroc"]


@pytest.mark.parametrize("family", ["bert", "roberta", "protbert", "esm", "distilbert", "esm1b"])
def test_each_family_overfits_a_few_rows_and_reloads(models, family):
    inputs = sequences(8, RESIDUES) if "esm" in family or "prot" in family else sentences(8)
    labels = list("abababab")
    run = train({"input": inputs, "y": labels}, model=models[family], split="none", steps=40, lr=5e-3, dropout=0)
    assert run.load().predict(inputs).tolist() == labels
    assert ("padded-fallback" in codes(run.warnings)) == (family in ("distilbert", "esm1b"))


def test_a_model_whose_tokenizer_needs_transformers_trains_and_check_says_so(tmp_path):
    config = transformers.T5Config(vocab_size=384, d_model=16, d_kv=4, d_ff=16, num_layers=1, num_heads=2)
    transformers.T5Model(config).save_pretrained("t5")
    transformers.ByT5Tokenizer().save_pretrained("t5")
    table = {"text": sentences(8), "y": list("abababab")}
    assert "lengths-not-checked" in codes(seqtune.check(table, target="y", model="t5", quiet=True)["warnings"])
    run = train(table, model="t5", split="none", steps=80, lr=2e-2, dropout=0)
    assert run.load().predict(table["text"]).tolist() == table["y"]


def test_a_models_own_code_runs_only_with_the_flag(models):
    shutil.copytree(models["bert"], "custom")
    Path("custom/own.py").write_text(
        "import os, pathlib, transformers\n"
        f"pathlib.Path({os.path.abspath('ran')!r}).touch()\n"
        "class Own(transformers.BertModel): pass\n"
    )
    config = json.loads(Path("custom/config.json").read_text()) | {"auto_map": {"AutoModel": "own.Own"}}
    Path("custom/config.json").write_text(json.dumps(config))
    table = {"text": sentences(8), "y": list("abababab")}
    for attempt in (lambda: train(table, model="custom"), lambda: seqtune.load("custom")):
        with pytest.raises(seqtune.UserError, match="--trust-remote-code"):
            attempt()
    assert not Path("ran").exists()
    run = train(table, model="custom", steps=2, trust_remote_code=True)
    assert Path("ran").exists()
    with pytest.raises(seqtune.UserError, match="--trust-remote-code"):
        run.load()
    assert len(run.load(trust_remote_code=True).predict(table["text"])) == 8


def test_data_for_another_kind_of_model_is_refused(models, gc_run):
    with pytest.raises(seqtune.UserError, match=r"looks like DNA, but .* is a protein model"):
        train(gc_table(), model=models["esm"])
    proteins = {"sequence": sequences(20, RESIDUES), "y": [0, 1] * 10}
    with pytest.raises(seqtune.UserError, match=r"looks like protein, but .* is a DNA model"):
        train(proteins, model=gc_run.path)
    with pytest.raises(seqtune.UserError, match="does not know 20 of the data's 20 tokens"):
        train(proteins, model=models["bert"])
    with pytest.raises(seqtune.UserError, match="at most 128 tokens"):
        train(proteins, model=models["esm"], max_length=129)


def test_a_run_is_a_starting_point_for_another(gc_run):
    run = train(gc_table(40), model=gc_run.path, steps=1, lr=1e-9)
    before, after = (load_file(each.path / "model" / "model.safetensors") for each in (gc_run, run))
    assert max(float((before[name] - after[name]).abs().max()) for name in before) < 1e-6


def test_the_best_model_by_validation_is_kept_not_the_last():
    # Validation labels are the reverse of training's, so the model gets worse as it learns.
    valid = gc_table(40, seed=1)
    valid["y"] = [1 - value for value in valid["y"]]
    run = train(gc_table(), valid=valid, steps=60, eval_every=4, set={"training.metric": "mse"})
    history = {event["step"]: event["metrics"]["mse"] for event in events(run, "valid")}
    assert run.result["best_step"] == min(history, key=history.get) < 60
    assert seqtune.evaluate(run, valid, quiet=True)["metrics"]["mse"] == pytest.approx(min(history.values()), rel=1e-4)


def test_the_same_seed_and_the_saved_recipe_both_repeat_a_run(tmp_path, monkeypatch):
    data = write_csv("a.csv", gc_table(60))
    first, again, other = (
        train(data, steps=10, seed=seed, out=tmp_path / name) for name, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    monkeypatch.chdir(first.path)
    repeated = seqtune.train(recipe="recipe.yaml", out=tmp_path / "d", quiet=True)
    assert weights_of(first) == weights_of(again) == weights_of(repeated) != weights_of(other)


def test_run_folder_records_the_run(gc_run):
    logged = events(gc_run, "train")
    steps = gc_run.result["steps"]
    assert [event["step"] for event in logged] == sorted({*range(10, steps, 10), steps})
    assert all(event["loss"] > 0 and event["lr"] > 0 and event["grad_norm"] > 0 for event in logged)
    assert json.loads((gc_run.path / "metrics.json").read_text())["metrics"] == gc_run.metrics
    test_ids = [row["id"] for row in read_csv(gc_run.path / "split.tsv", delimiter="\t") if row["split"] == "test"]
    predictions = read_csv(gc_run.path / "predictions" / "test.csv")
    assert [row["id"] for row in predictions] == test_ids
    y = gc_table(400)["y"]
    errors = [abs(float(row["prediction"]) - y[int(row["id"]) - 1]) for row in predictions]
    assert np.mean(errors) == pytest.approx(gc_run.metrics["test"]["mae"], rel=1e-4)


def test_a_finished_run_is_never_overwritten():
    table = gc_table(40)
    run = train(table, steps=3, out="run")

    def snapshot():
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in run.path.rglob("*") if path.is_file()}

    before = snapshot()
    assert train(table, steps=3, out="run").result == run.result
    with pytest.raises(seqtune.UserError, match=r"training.lr: was 0.002, now 0.01"):
        train(table, steps=3, lr=0.01, out="run")
    with pytest.raises(seqtune.UserError, match="the data or its split has changed"):
        train(table | {"y": [0.123, *table["y"][1:]]}, steps=3, out="run")
    assert snapshot() == before


def test_other_starting_weights_make_another_run(gc_run):
    shutil.copytree(gc_run.path, "base")
    run = train(gc_table(40), model="base", steps=3, out="run")
    shutil.copy(run.path / "model" / "model.safetensors", "base/model")
    with pytest.raises(seqtune.UserError, match="starting weights have changed"):
        train(gc_table(40), model="base", steps=3, out="run")


@pytest.mark.parametrize("family", ["Electra", "ModernBert", "RobertaPreLayerNorm", "Luke", "MPNet", "FNet"])
def test_other_encoders_take_long_rows_and_ignore_their_neighbours(models, family):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=30, entity_vocab_size=4, max_position_embeddings=24, pad_token_id=0, **shape
    )
    transformers.AutoModel.from_config(config).save_pretrained("other")
    transformers.AutoTokenizer.from_pretrained(models["bert"]).save_pretrained("other")
    run = train({"text": sentences(8, 5, 60), "y": list("abababab")}, model="other", steps=2, split="none")
    assert "windowed" in codes(run.warnings)
    model = run.load()
    assert model.predict_proba(["a cat"])[0] == pytest.approx(model.predict_proba(["a cat", "a dog " * 8])[0], abs=1e-5)


def test_a_tokenizer_too_large_for_its_model_is_refused(models):
    shutil.copytree(models["bert"], "mixed")
    Path("mixed/vocab.txt").write_text(Path("mixed/vocab.txt").read_text() + "zebra\n")
    with pytest.raises(seqtune.UserError, match="the model has only"):
        train({"text": ["a zebra", "a cat"], "y": [0, 1]}, model="mixed")


def test_without_out_another_run_gets_another_folder():
    data = write_csv("my data.csv", gc_table(40))
    paths = [str(train(data, steps=1, seed=seed).path) for seed in (1, 2, 1)]
    assert paths == ["runs/my_data", "runs/my_data-2", "runs/my_data"]


def test_a_folder_with_other_files_or_another_trainer_is_left_alone():
    Path("thesis").mkdir()
    Path("thesis/draft.txt").touch()
    with pytest.raises(seqtune.UserError, match="not a seqtune run"):
        train(gc_table(40), out="thesis")
    assert os.listdir("thesis") == ["draft.txt"]
    with RunFolder(Path("busy")).locked(), pytest.raises(seqtune.UserError, match="another seqtune"):
        train(gc_table(40), out="busy")


@pytest.mark.parametrize("steps", [4, 100])
def test_a_diverging_run_fails_and_saves_no_broken_weights(steps):
    with pytest.raises(seqtune.TrainingError, match="lower --lr"):
        train(gc_table(40), steps=steps, lr=1e30, out="run")
    assert not Path("run/model").exists()
    assert not Path("run/metrics.json").exists()
    assert train(gc_table(40), steps=2, out="run").result["steps"] == 2
