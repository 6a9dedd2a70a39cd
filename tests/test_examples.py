"""The recipes in examples/, and the five reference records, each for a few steps."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import torch
from helpers import RESIDUES, codes, events, gc_table, sentences, sequences, write_csv
from safetensors.torch import load_file

import seqtune

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))
QUICK = {"quiet": True, "baselines": False}


@pytest.mark.parametrize("recipe", EXAMPLES, ids=[path.stem for path in EXAMPLES])
def test_an_example_trains(recipe, models):
    model = models["esm"] if "protein" in recipe.stem else None
    run = seqtune.train(recipe=recipe, steps=3, model=model, set={"generation.max_tokens": 3}, **QUICK)
    assert run.result["steps"] == 3
    assert run.metrics["test"]["loss"] > 0


@pytest.fixture(scope="module")
def shared(public_data):
    return public_data.parent


@pytest.mark.parametrize("name", ["dna-regression", "protein-classification", "masked-lm", "regression", "t5-rounds"])
def test_a_reference_record_trains_with_a_model_data_and_three_steps(cli, shared, models, name):
    Path("p.fasta").write_text("".join(f">p{n}|{n % 3}\n{each}\n" for n, each in enumerate(sequences(40, RESIDUES))))
    Path("text.txt").write_text("\n".join(sentences(400)))
    Path("t.jsonl").write_text("\n".join(json.dumps({"in": each, "out": each[:5]}) for each in sentences(40)))
    labelled = write_csv("r.csv", {"text": sentences(40), "label": gc_table(40)["y"]})
    data, model = {
        "dna-regression": (shared / "gena/aparent/sample.csv", shared / "gena/sparse-rope"),
        "protein-classification": ("p.fasta", models["protbert"]),
        "masked-lm": ("text.txt", models["bert"]),
        "regression": (labelled, models["bert"]),
        "t5-rounds": ("t.jsonl", "scratch:tiny"),
    }[name]
    [record] = (shared / "reference-runs").glob(f"{name}.*")
    outcome = cli("train", data, "--recipe", record, "--model", model, "--steps", 3, "--json", "--no-baselines")
    assert outcome.status == 0, outcome.err
    assert outcome.json["steps"] == 3


def dna_record(shared, **changes):
    """The reference record, with paths that exist."""
    record = json.loads((shared / "reference-runs/dna-regression.config.txt").read_text())
    gena, sample = shared / "gena", shared / "gena/aparent/sample.csv"
    paths = {"init_checkpoint": gena / "aparent/model_best.pth", "model_cfg": gena / "sparse-rope/config.json"}
    paths |= {"tokenizer": gena / "sparse-rope", "train_csv": sample, "test_csv": sample}
    Path("config.json").write_text(json.dumps(record | {key: str(path) for key, path in paths.items()} | changes))
    return "config.json"


def test_the_dna_record_with_its_own_paths_needs_no_flag_and_starts_from_the_published_predictions(shared):
    # Its one update has rate 0.
    run = seqtune.train(recipe=dna_record(shared, iters=0), precision="fp32", **QUICK)
    assert "test-used-for-validation" in codes(run.warnings)
    expected = json.loads((shared / "gena/aparent/expected.json").read_text())["predictions"]
    assert run.load().predict(shared / "gena/aparent/sample.csv") == pytest.approx(expected, abs=1e-4)


@pytest.fixture
def foreign_checkpoint(models):
    """Two steps of a plain torch loop, saved as lm-experiments-tools saves them; and the weights after a third."""
    import transformers

    torch.manual_seed(0)
    model = transformers.BertForSequenceClassification.from_pretrained(models["bert"], num_labels=1).eval()
    table = {"text": sentences(8), "y": gc_table(8)["y"]}
    inputs = transformers.AutoTokenizer.from_pretrained(models["bert"])(
        table["text"], padding=True, return_tensors="pt"
    )
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, eps=1e-5, weight_decay=0.1)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, 10)
    for iteration in range(3):
        if iteration == 2:
            parts = {"model": model, "optimizer": optimizer, "lr_scheduler": schedule}
            torch.save(
                {f"{name}_state_dict": part.state_dict() for name, part in parts.items()} | {"iteration": 1}, "m.pth"
            )
        (model(**inputs).logits[:, 0].sigmoid() - torch.tensor(table["y"])).square().mean().backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return table, model


@pytest.mark.parametrize("reset", [None, "optimizer", "schedule", "step"])
def test_each_reset_switch_drops_its_own_part_of_a_training_checkpoint(models, foreign_checkpoint, reset):
    table, reference = foreign_checkpoint
    sets = {f"model.reset_{part}": part == reset for part in ("optimizer", "schedule", "step")}
    sets |= {"model.head": "pooler", "model.output": "sigmoid", "schedule.steps": 10, "schedule.warmup_steps": 0}
    sets |= {"optimizer.no_decay": [], "optimizer.eps": 1e-5, "training.weight_decay": 0.1, "training.clip_norm": None}
    files = {"model": "m.pth", "model_config": f"{models['bert']}/config.json", "tokenizer": models["bert"]}
    flags = {"target": "y", "split": "none", "batch_size": 8, "lr": 1e-2, "dropout": 0, "log_every": 1}
    steps = 1 if reset == "step" else 3
    run = seqtune.train(table, steps=steps, set=sets | {"training.head_lr": 1e-2}, **files | flags | QUICK)
    [event] = events(run, "train")
    assert (event["step"], event["lr"]) == (steps, pytest.approx(1e-2 if reset == "schedule" else 8e-3))
    ours = load_file(run.path / "model/model.safetensors") | load_file(run.path / "model/head.safetensors")
    theirs = [reference.bert.encoder.layer[0].attention.self.query.weight, reference.classifier.weight]
    gaps = [
        (ours[name] - each).abs().max()
        for name, each in zip(["encoder.layer.0.attention.self.query.weight", "out.weight"], theirs, strict=True)
    ]
    assert (max(gaps) < 1e-5) == (reset in (None, "step"))


WALKTHROUGHS = re.findall(r"## (.*?)\n.*?```sh\n(.*?)```", (ROOT / "docs/walkthroughs.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("commands", [block for _, block in WALKTHROUGHS], ids=[title for title, _ in WALKTHROUGHS])
def test_a_walkthrough_runs(cli, models, commands):
    for folder in ("src", "examples"):
        Path(folder).symlink_to(ROOT / folder)
    for line in commands.splitlines():
        program, *arguments = shlex.split(line)
        if program != "seqtune":
            assert subprocess.check_output(line, shell=True, text=True).count("\n") == 10
            continue
        if arguments[0] == "train":
            arguments += ["--steps", "2", "--no-baselines", *["--model", models["esm"]] * ("amyloid" in line)]
        outcome = cli(*arguments)
        assert outcome.status == 0, outcome.err
        assert "--out" not in arguments or Path(arguments[arguments.index("--out") + 1]).exists()
