"""Exports against `predict`: in Transformers with seqtune out of reach, and in onnxruntime."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tokenizers
import torch
from helpers import RESIDUES, codes, gc_table, sentences, sequences, write_csv
from tiny_models import SHAPE, shaken

import seqtune
from seqtune.data.vocabularies import new_tokenizer
from seqtune.hub import ModelFiles
from seqtune.model.backbones import load_backbone
from seqtune.runs import storage
from seqtune.verdict.calibration import Calibration

pytestmark = pytest.mark.filterwarnings("ignore::seqtune.DataWarning")

DNA, PROTEINS, TEXTS = sequences(40, shortest=5, longest=90), sequences(40, RESIDUES), sentences(40)
NUMBERS = {"y": np.linspace(10, 14, 40)}
MUTANTS = [f"MKT{a}YIAKQRQISFV{b}SHFSRQ" for a, b in zip(RESIDUES * 2, sorted(RESIDUES * 2), strict=True)]
UNTIDY = {"dna": ["acgu n acg"], "protein": ["m k tJX*"]}
# model, data, recipe keys, whether a stock class fits
CASES = {
    "scratch": ("scratch:tiny", {"x": DNA, **NUMBERS}, {"model.stride": 4}, False),
    "strands": ("scratch:tiny", {"x": DNA, "y": list("ab") * 20}, {"data.strands": "both"}, False),
    "multilabel": (
        "scratch:tiny",
        {"x": DNA, "y": [0, 1] * 20, "y2": [0, 0, 1, 1] * 10},
        {"data.strands": "both"},
        False,
    ),
    "difference": (
        "scratch:tiny",
        {"x": DNA, "x2": [x[:-2] + "A" for x in DNA], **NUMBERS},
        {"model.pooling": "difference"},
        False,
    ),
    "gena": (
        "gena",
        {"x": DNA, "x2": DNA[::-1], "y": np.linspace(0, 1, 40)},
        {"model.head": "pooler", "model.output": "sigmoid"},
        False,
    ),
    "lora": ("esm", {"x": PROTEINS, **NUMBERS, "y2": np.linspace(1, 0, 40)}, {"model.method": "lora"}, False),
    "variable": ("esm", {"x": MUTANTS, **NUMBERS}, {"model.pooling": "variable"}, False),
    "stretch": ("esm", {"x": MUTANTS, **NUMBERS}, {"model.pooling": "variable", "model.margin": 1}, False),
    "mutated": ("esm", {"x": MUTANTS, **NUMBERS}, {"model.pooling": "mutated"}, False),
    "frozen": ("protbert", {"x": PROTEINS, "y": list("abcd") * 10}, {"model.method": "frozen"}, False),
    "padded": ("distilbert", {"x": TEXTS, **NUMBERS}, {}, False),
    "pooler": ("bert", {"x": TEXTS, "x2": TEXTS[::-1], "y": list("ab") * 20}, {"model.head": "pooler"}, True),
    "roberta": ("roberta", {"x": TEXTS, **NUMBERS}, {"model.head": "pooler"}, True),
    "tokens": (
        "esm",
        {"x": PROTEINS, "y": ["".join("HE"[c < "M"] for c in x) for x in PROTEINS]},
        {"task": "tokens"},
        True,
    ),
    "bases": ("scratch:tiny", {"x": DNA, "y": [x.replace("C", "A") for x in DNA]}, {"task": "tokens"}, False),
    "mlm": ("scratch:tiny", {"x": DNA}, {"task": "mlm", "model.stride": 2, "data.max_length": 64}, False),
    "esm-mlm": ("esm", {"x": PROTEINS}, {"task": "mlm"}, True),
    "clm": ("scratch:tiny", {"x": DNA}, {"task": "clm", "data.max_length": 128, "generation.max_tokens": 5}, False),
    "electra": ("scratch:tiny", {"x": DNA}, {"task": "electra", "data.max_length": 64}, False),
    "t5": (
        "scratch:t5",
        {"x": TEXTS, "y": TEXTS[::-1]},
        {"task": "seq2seq", "model.overrides": SHAPE | {"num_decoder_layers": 1}},
        True,
    ),
}

# Runs each model card's own example, on the card's row and on ours.
WITHOUT_SEQTUNE = """
import json, os, re, sys
sys.modules["seqtune"] = None
results = {}
for folder, inputs in json.load(sys.stdin).items():
    code = re.search(r"```python(.*?)```", open(f"{folder}/README.md").read(), re.S)[1].replace('"."', repr(folder))
    exec(re.sub(r"(?m)^inputs = .*", f"inputs = {inputs}", code) if inputs else code, names := {})
    results[folder] = getattr(names["result"], "tolist", lambda: names["result"])()
print(json.dumps(results))
"""


def gena_model(folder):
    config = SHAPE | {"model_type": "bert", "vocab_size": 10, "max_position_embeddings": 256, "pre_layer_norm": True}
    config |= {"position_embedding_type": "rotary", "rotary_dim": 4, "sparse_config_cls": "BigBirdSparsityConfig"}
    config["sparse_attention"] = {"block": 4, "different_layout_per_head": True}
    torch.manual_seed(0)
    folder.mkdir()
    shaken(load_backbone(ModelFiles("new", config), None, False), 0.3).save(folder)
    new_tokenizer("dna", DNA).save(folder)
    return folder


@pytest.fixture(scope="module")
def run_of(models, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")

    def run(case):
        name, data, keys, _ = CASES[case]
        if not (out := root / case).exists():
            flags = {"input": [c for c in data if c[0] == "x"], "target": [c for c in data if c[0] == "y"] or None}
            flags |= {"model": gena_model(root / "gena-lm") if name == "gena" else models.get(name, name)}
            options = {"steps": 3, "lr": 3e-3, "split": "none", "baselines": False, "quiet": True}
            seqtune.train(data, out=out, set=keys, **flags, **options)
            calibrate(out)
        return out

    return run


def calibrate(run):
    """So short a run learns no calibration of its own."""
    card = seqtune.load(run)._predictor.card
    if card.task in ("classification", "multilabel"):
        curves, width = 1 if card.task == "classification" else 2, card.labels.width
        calibration = Calibration(
            card.task, [1.7, 0.6][:curves], [0.4 * (width == 2), -1.0][:curves], [1 / width] * width
        )
        replace(card, calibration=calibration).write(run / "model")
        (run / "model" / storage.CHECKSUMS).unlink()


def rows_of(case):
    data = CASES[case][1]
    inputs = [data[column][:6] for column in data if column[0] == "x"]
    untidy = UNTIDY["dna"] if data["x"] is DNA else UNTIDY["protein"] if data["x"] is PROTEINS else []
    return [column + untidy for column in inputs]


def predicted(run, inputs):
    model, rows = seqtune.load(run), list(zip(*inputs, strict=True))
    return model.predict(rows).reshape(len(rows), -1) if model.task == "regression" else model.predict_proba(rows)


def test_transformers_alone_reproduces_every_task_pooling_and_head(run_of, tmp_path):
    asked = {}
    for case, (*_, is_stock) in CASES.items():
        result = seqtune.export(run_of(case), out=case, quiet=True)
        assert result["largest_difference"] < 1e-4 and set(codes(result["warnings"])) == {"export-limit"}, case
        assert ("modeling_seqtune.py" not in result["files"]) == is_stock, case
        assert str(run_of(case).parents[1]) not in "".join(path.read_text() for path in Path(case).glob("*.[jm][sd]*"))
        asked[case] = {"clm": [["ACGTAC"]], "t5": [["the cat sat"]]}.get(
            case, "mlm" not in case and case != "electra" and rows_of(case)
        )
    environment = os.environ | {"HF_MODULES_CACHE": str(tmp_path / "modules"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", WITHOUT_SEQTUNE]
    found = json.loads(subprocess.check_output(command, input=json.dumps(asked), text=True, env=environment))
    for case, inputs in asked.items():
        model = seqtune.load(run_of(case))
        if model.task == "tokens":
            labels = model.predict(inputs[0]).tolist()
            names = json.loads(Path(case, "config.json").read_text())["id2label"]
            rows = ["".join(names[str(label)] for label in np.argmax(row, axis=1)) for row in found[case]]
            assert [row[1 : 1 + len(each)] for row, each in zip(rows, labels, strict=True)] == labels
        elif model.task in ("clm", "seq2seq"):
            assert found[case][0].removeprefix("ACGTAC").strip() == model.predict(inputs[0])[0]
        elif inputs:
            np.testing.assert_allclose(found[case], predicted(run_of(case), inputs), atol=1e-4, rtol=0, err_msg=case)


def test_one_onnx_file_reads_any_batch_size_and_length(run_of):
    case = "lora"
    result = seqtune.export(run_of(case), format="onnx", out="a.onnx", quiet=True)
    assert os.listdir() == result["files"] == ["a.onnx"] and os.fsencode(sys.prefix) not in Path("a.onnx").read_bytes()
    session = onnxruntime.InferenceSession("a.onnx")
    tokenizer = tokenizers.Tokenizer.from_str(session.get_modelmeta().custom_metadata_map["tokenizer.json"])
    tokenizer.enable_padding()
    for rows in (rows_of(case)[0], ["A"], [rows_of(case)[0][0][:5] * 24] * 3):
        encodings = tokenizer.encode_batch(rows)
        arrays = {
            "input_ids": [each.ids for each in encodings],
            "attention_mask": [each.attention_mask for each in encodings],
        }
        np.testing.assert_allclose(session.run(None, arrays)[-1], predicted(run_of(case), [rows]), atol=1e-4, rtol=0)


def test_int8_reports_its_cost_on_the_validation_rows(cli):
    table = gc_table(200)
    run = seqtune.train(write_csv("a.csv", table), target="y", steps=40, baselines=False, out="run", quiet=True)
    cost = cli("export", "run", "--format", "onnx", "--int8", "--json").json["int8"]
    assert cost["data"] == "valid" and cost["bytes"]["int8"] < 0.8 * cost["bytes"]["fp32"]
    assert cost["metrics"]["fp32"]["pearson"] == pytest.approx(run.metrics["valid"]["pearson"], abs=1e-4)
    assert 0 < abs(cost["metrics"]["int8"]["pearson"] - cost["metrics"]["fp32"]["pearson"]) < 0.02
    code = Path("run-onnx/README.md").read_text().split("```")[1].removeprefix("python")
    os.chdir("run-onnx")
    exec(code, names := {})
    assert names["result"][:, 0] == pytest.approx(seqtune.load("../run").predict(names["rows"]), abs=0.02)


def test_refusals_write_nothing_and_only_an_export_is_replaced(cli, gc_run):
    seqtune.train(gc_table(40), target="y", steps=1, seeds=2, baselines=False, out="two", quiet=True)
    for arguments, message in (
        (["two"], "--member 1 to 2"),
        (["two", "--member", "3"], "has 2"),
        ([gc_run.path, "--out", "two/model"], "neither an empty folder"),
        ([gc_run.path, "--int8"], "--format onnx"),
        ([gc_run.path, "--format", "onnx", "--int8"], "--data"),
        ([gc_run.path, "--format", "gguf"], "hf or onnx"),
    ):
        outcome = cli("export", *arguments)
        assert outcome.status == 2 and message in outcome.err and os.listdir() == ["two"], outcome.err
    assert cli("export", "two", "--member", "2").status == 0
    Path("two-hf/notes.txt").write_text("mine")
    assert cli("export", "two", "--member", "1").status == 0 and Path("two-hf/notes.txt").exists()
