"""The command, as users type it."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import gc_table, read_csv, sequences, write_csv

import seqtune

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "seqtune"]


def test_train_needs_only_a_file_and_a_target_and_its_last_line_predicts(cli):
    write_csv("data.csv", gc_table(60))
    trained = cli("train", "data.csv", "--target", "y")
    assert (trained.status, trained.out) == (0, "")
    for said in [
        '"sequence": DNA',
        "regression",
        "scratch:tiny",
        "48 train, 6 valid, 6 test",
        "tokens/s",
        "left",
        "pearson",
    ]:
        assert said in trained.err
    command = shlex.split(trained.err.splitlines()[-1].replace("NEW_DATA", "data"))
    assert cli(*command[1:]).status == 0
    rows = read_csv("predictions.csv")
    assert list(rows[0]) == ["sequence", "y", "prediction", "lower", "upper", "similarity"]
    assert [row["sequence"] for row in rows] == gc_table(60)["sequence"]


def test_fasta_classes_through_every_command_with_json(cli):
    for name, letters in (("rich", "GC"), ("poor", "AT")):
        Path(f"{name}.fa").write_text("".join(f">{name}{i}\n{row}\n" for i, row in enumerate(sequences(30, letters))))
    flags = ["rich.fa", "poor.fa", "--target", "file", "--steps", 30, "--out", "run", "--json"]
    checked, trained = cli("check", *flags).json, cli("train", *flags).json
    assert checked["rows"] == trained["rows"] == {"train": 48, "valid": 6, "test": 6}
    assert (checked["task"], checked["alphabet"], trained["steps"]) == ("classification", "dna", 30)
    assert 0 < trained["seconds"]["train"] < trained["seconds"]["total"]
    assert cli("evaluate", "run", "rich.fa", "--json").json["metrics"]["accuracy"] == 1
    assert re.search(r"accuracy +1\.000", cli("evaluate", "run", "poor.fa").out)
    header, first, *_ = cli("predict", "run", "poor.fa").out.splitlines()
    assert header == "id,header,sequence,prediction,p_poor,p_rich,similarity"
    assert first.split(",")[:4:3] == ["poor0", "poor"]


def test_check_says_the_same_of_equal_data_and_writes_nothing(cli):
    write_csv("a.csv", gc_table())
    write_csv("b.tsv", gc_table(), delimiter="\t")
    assert cli("check", "a.csv", "--target", "y", "--json").out == cli("check", "b.tsv", "--target", "y", "--json").out
    assert sorted(os.listdir()) == ["a.csv", "b.tsv"]


def test_demo_runs_on_the_published_split(cli):
    result = cli("demo", "--steps", 60, "--json").json
    assert result["rows"] == {"train": 18469, "valid": 5936, "test": 6078}
    assert result["metrics"]["test"]["pearson"] > 0.3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "no data to train on"),
        ("train a.csv", 'Name it with --target. The columns are "sequence", "y"'),
        ("train nope.csv --target y", "nope.csv: there is no such file"),
        ("train a.csv --target y --test nope.csv", "nope.csv: there is no such file"),
        ("train a.csv --target y --task ranking", "--task"),
        ("train a.csv --target y --epochs 0", "--epochs"),
        ("train a.csv --target y --split halves", "--split"),
        ("train a.csv --target y --model scratch:huge", "scratch:tiny"),
        ("train a.csv --target y --model ./nope", "replace it with --model"),
        ("train a.csv --target y --device cuda:99", "no such device"),
        ("train a.csv --target y --set lr", "training.lr=1e-4"),
        ("train a.csv --target y --set training.metric=mcc", "regression does not have"),
        ("train a.csv --target y --input y", "named twice"),
        ("train a.csv --target y --out a.csv", "not a seqtune run"),
        ("predict . a.csv", "there is no model here"),
        ("predict runs/nope a.csv", "no such run"),
        ("evaluate nope a.csv", "no such run"),
    ],
)
def test_wrong_input_gets_exit_2_and_a_message(cli, arguments, message):
    write_csv("a.csv", gc_table(40))
    outcome = cli(*arguments.split(), "--json")
    assert outcome.status == 2
    assert message in outcome.err
    assert message in outcome.json["error"]
    assert os.listdir() == ["a.csv"]


def test_users_text_is_printed_as_text(cli):
    write_csv("a.csv", {"sequence": sequences(20), "y": ["[bold]x[/red]", "\x1b[2Jy"] * 10})
    said = cli("check", "a.csv", "--target", "y").err
    assert "[bold]x[/red]" in said
    assert "\x1b" not in said


@pytest.mark.parametrize(
    ("arguments", "status", "unloaded"),
    [
        ("--help", 0, {"torch", "transformers", "numpy", "pydantic"}),
        ("check a.csv --target y", 0, {"torch", "transformers"}),
        ("train a.csv --target nope", 2, {"torch", "transformers"}),
        ("train a.csv --target y --steps 1", 0, {"transformers"}),
    ],
)
def test_heavy_libraries_load_only_when_needed(arguments, status, unloaded):
    write_csv("a.csv", gc_table(40))
    script = "import atexit, sys, seqtune.cli; atexit.register(lambda: print(*sys.modules)); seqtune.cli.main()"
    done = subprocess.run([sys.executable, "-c", script, *arguments.split()], capture_output=True, text=True)
    loaded = set(done.stdout.splitlines()[-1].split())
    assert done.returncode == status
    assert "seqtune.cli" in loaded
    assert not loaded & unloaded


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_exits_by_its_signal_and_its_best_model_predicts(running, number):
    write_csv("a.csv", gc_table(40))
    flags = ["train", "a.csv", "--target", "y", "--steps", "1000000", "--eval-every", "2", "--out", "run"]
    hold, job = running.hold(3), running.start([*COMMAND, *flags])
    hold.reached(job)
    job.process.send_signal(number)
    assert "Traceback" not in job.wait(128 + number).err
    assert len(seqtune.load("run").predict(["ACGT"])) == 1


def test_the_docs_name_every_warning():
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    warnings = re.findall(r'Notice\(\s*"([a-z-]+)"', source)
    assert len(warnings) > 10
    assert [name for name in warnings if f"`{name}" not in docs] == []


def test_the_readmes_python_example_runs():
    write_csv("data.csv", gc_table(40))
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    scope = {}
    exec(example, scope)
    assert scope["run"].result["rows"]["train"] == 32
