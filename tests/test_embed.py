"""`embed` against Transformers' hidden states, and GENA-LM's own outputs."""

import json
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet
import pytest
import torch
import transformers
from helpers import RESIDUES, codes, read_csv, sequences, write_csv

import seqtune
from seqtune.api import streaming
from seqtune.data import extras
from seqtune.model.weights import read_weights


def write_fasta(path, records):
    Path(path).write_text("".join(f">{name}\n{sequence}\n" for name, sequence in records))
    return path


def hidden_states(folder, texts, layer=-1):
    tokenizer, model = (auto.from_pretrained(folder) for auto in (transformers.AutoTokenizer, transformers.AutoModel))
    with torch.no_grad():
        outputs = [model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True) for text in texts]
    return [each.hidden_states[layer][0].numpy() for each in outputs]


def embedded(model, data, **options):
    result = seqtune.embed(model, data, quiet=True, **options)
    return dict(np.load("embeddings.npz")), codes(result["warnings"])


@pytest.fixture
def gena():
    folder = Path(__file__).parents[2] / "shared" / "gena"
    if not folder.is_dir():
        pytest.skip("GENA-LM's reference outputs are not in ../shared/gena")
    return folder


@pytest.mark.parametrize("name", ["esm", "esm1b"])
@pytest.mark.parametrize("layer", [0, 1, -2, -1])
def test_every_pooling_of_any_layer_matches_transformers(models, name, layer):
    proteins = ["MKT", *sequences(5, RESIDUES, 5, 60)]
    states = hidden_states(models[name], proteins, layer)
    expected = {
        "mean": [each[1:-1].mean(0) for each in states],
        "first": [each[0] for each in states],
        "none": np.concatenate([each[1:-1] for each in states]),
    }
    for pool, vectors in expected.items():
        found, _ = embedded(models[name], proteins, pool=pool, layer=layer)
        np.testing.assert_allclose(found["embeddings"], vectors, atol=1e-5)
    assert np.diff(found["offsets"]).tolist() == list(map(len, proteins))


@pytest.mark.parametrize("pool", ["mean", "none"])
def test_each_format_holds_the_same_however_the_file_is_cut(models, monkeypatch, pool):
    proteins = sequences(7, RESIDUES, 3, 20)
    proteins[4] = ""
    names = ["p1", "p2", "a-longer-näme", "p4", "p5", "p1", "p7"]
    whole, _ = embedded(models["esm"], write_fasta("a.fa", zip(names, proteins, strict=True)), pool=pool)
    assert whole["ids"].tolist() == names
    assert np.isnan(whole["embeddings"][4]).all() if pool == "mean" else whole["offsets"][4] == whole["offsets"][5]

    monkeypatch.setattr(streaming, "CHUNK_ROWS", 2)
    for suffix in ("npz", "h5", "parquet"):
        result = seqtune.embed(models["esm"], "a.fa", out=f"b.{suffix}", pool=pool, quiet=True)
    assert codes(result["warnings"]) == {"empty-input": 1, "duplicate-ids": 1}
    assert "line 1 and a.fa, line 11" in str(result["warnings"])
    with h5py.File("b.h5") as file:
        for found in (np.load("b.npz"), {name: file[name][:] for name in file} | {"ids": file["ids"].asstr()[:]}):
            assert set(found) == set(whole) and found["ids"].tolist() == names
            for name in whole.keys() - {"ids"}:
                np.testing.assert_allclose(found[name], whole[name], atol=1e-5)
    table = pyarrow.parquet.read_table("b.parquet").to_pydict()
    np.testing.assert_allclose(table["embedding"], whole["embeddings"], atol=1e-5)
    if pool == "none":
        rows = [(name, *each) for name, text in zip(names, proteins, strict=True) for each in enumerate(text, 1)]
        assert list(zip(table["id"], table["position"], table["letter"], strict=True)) == rows


def test_windows_cover_a_long_protein_and_the_mean_counts_each_residue_once(models):
    [protein] = sequences(1, RESIDUES, 40_000, 40_000)
    each, notes = embedded(models["esm"], ["MKT", protein], pool="none")
    assert notes == {"windowed": 1} and each["offsets"].tolist() == [0, 3, 40_003]
    first, last = hidden_states(models["esm"], [protein[:126], protein[-126:]])
    np.testing.assert_allclose(each["embeddings"][3:103], first[1:101], atol=1e-5)
    np.testing.assert_allclose(each["embeddings"][-100:], last[-101:-1], atol=1e-5)
    mean, _ = embedded(models["esm"], ["MKT", protein])
    np.testing.assert_allclose(mean["embeddings"][1], each["embeddings"][3:].mean(0), atol=1e-4)


def test_a_word_gets_the_mean_of_its_tokens(models):
    [states] = hidden_states(models["bert"], ["the cats  sat."])
    found, _ = embedded(models["bert"], ["the cats  sat."], pool="none")
    np.testing.assert_allclose(found["embeddings"], [states[1], states[2:4].mean(0), states[4:6].mean(0)], atol=1e-5)


@pytest.mark.parametrize("name", ["dense", "sparse-rope"])
def test_gena_lm_matches_its_own_code(cli, gena, name):
    expected = json.loads((gena / name / "expected.json").read_text())
    for pool, key in (("mean", "mean_without_specials"), ("first", "first_token")):
        assert cli("embed", gena / name, gena / "sequences.fasta", "--pool", pool).status == 0
        found = np.load("embeddings.npz")
        assert sorted(found["ids"]) == sorted(expected)
        np.testing.assert_allclose(found["embeddings"], [expected[id][key] for id in found["ids"]], atol=1e-4)
    each, _ = embedded(gena / name, ["ACGT" + "N" * 50 + "ACGT"], pool="none")
    assert len(each["embeddings"]) == 58 and np.isfinite(each["embeddings"]).all()


def test_a_gena_lm_checkpoint_gives_the_vectors_behind_its_predictions(cli, gena):
    folder, config = gena / "aparent", gena / "sparse-rope"
    flags = ["--model-config", config / "config.json", "--tokenizer", config, "--input", "seq", "--input", "seq_ext"]
    assert cli("embed", folder / "model_best.pth", folder / "sample.csv", "--pool", "first", *flags).status == 0
    weights = read_weights([folder / "model_best.pth"])
    vectors = torch.from_numpy(np.load("embeddings.npz")["embeddings"])
    pooled = (vectors @ weights["bert.pooler.dense.weight"].T + weights["bert.pooler.dense.bias"]).tanh()
    found = (pooled @ weights["classifier.weight"].T + weights["classifier.bias"]).sigmoid()[:, 0]
    assert len(found) == len(read_csv(folder / "sample.csv"))
    assert found.tolist() == pytest.approx(json.loads((folder / "expected.json").read_text())["predictions"], abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--layer", "3"], "no layer 3"),
        (["--layer", "-4"], "no layer -4"),
        (["--pool", "max"], '"max"'),
        (["--out", "a.csv"], ".npz, .parquet or .h5"),
        (["--id", "name"], 'no column "name"'),
        (["--pool", "none", "--input", "1", "--input", "1"], "pairs"),
    ],
)
def test_a_refusal_leaves_an_earlier_file_as_it_was(cli, models, flags, message):
    Path("embeddings.npz").write_text("earlier")
    outcome = cli("embed", models["esm"], write_csv("a.csv", {"sequence": ["MKTAYI"]}), *flags)
    assert outcome.status == 2 and message in outcome.err
    assert Path("embeddings.npz").read_text() == "earlier" and len(list(Path().iterdir())) == 2


def test_a_missing_extra_prints_its_install_command():
    extras.require("hdf5", "json")
    with pytest.raises(seqtune.UserError, match=r'pip install "seqtune\[hdf5\]"'):
        extras.require("hdf5", "json", "no_such_module")
