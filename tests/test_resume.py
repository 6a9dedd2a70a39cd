"""Stopping, resuming, extending and damaging runs."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import codes, events, gc_table, history, sentences, stopping_at, weights_of, write_csv

import seqtune
from seqtune.training import run as training_run

ROOT = Path(__file__).parents[1]
TABLE = gc_table(60)


def train(out="run", **flags):
    usual = {"target": "y", "steps": 12, "batch_size": 8, "save_every": 3, "eval_every": 4, "log_every": 2}
    return seqtune.train(TABLE, out=out, **usual | {"quiet": True, "baselines": False} | flags)


def stop(step, number=signal.SIGTERM, **flags):
    with stopping_at(step, number), pytest.raises(seqtune.Interrupted, match="same command again") as stopped:
        train(**flags)
    return stopped.value


def saved_steps(run="run"):
    return [int(path.name.removeprefix("step-")) for path in sorted(Path(run, "checkpoints").iterdir())]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken") / "run")


def assert_same_run(run, other):
    assert weights_of(run) == weights_of(other)
    assert history(run) == history(other)
    assert run.metrics == other.metrics


@pytest.mark.parametrize(("step", "number"), [(1, signal.SIGINT), (8, signal.SIGTERM), (12, signal.SIGUSR1)])
def test_a_signal_saves_its_step_and_the_run_ends_as_if_unbroken(unbroken, step, number):
    assert stop(step, number).signal_number == number
    assert saved_steps()[-1] == step
    run = train()
    assert run.result["resumed_from"] == step
    assert_same_run(run, unbroken)


def test_the_command_says_how_to_go_on_and_exits_with_the_signals_number(cli):
    command = ["train", write_csv("a.csv", TABLE), "--target", "y", "--steps", 6, "--json", "--no-baselines"]
    with stopping_at(2, signal.SIGUSR1):
        stopped = cli(*command)
    assert stopped.status == 128 + signal.SIGUSR1
    assert "Run the same command again" in stopped.err
    assert "step 2" in stopped.json["error"]
    assert cli(*command).json["resumed_from"] == 2


def test_a_signal_does_not_wait_for_a_validation(unbroken, monkeypatch):
    evaluate = training_run.Scorer.evaluate

    def signalled(*arguments, **options):
        signal.raise_signal(signal.SIGTERM)
        return evaluate(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(seqtune.Interrupted, match="step 4"):
        patch.setattr(training_run.Scorer, "evaluate", signalled)
        train()
    assert events("run", "valid") == []
    assert_same_run(train(), unbroken)


@pytest.mark.parametrize("name", ["optimizer.safetensors", "best/model.safetensors", "state.json", "checksums.json"])
@pytest.mark.parametrize("harm", ["cut", "altered"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(unbroken, name, harm):
    stop(7)
    path = Path("run/checkpoints/step-00000007", name)
    content = bytearray(path.read_bytes())
    content[-10] ^= 1
    path.write_bytes(content if harm == "altered" else content[: len(content) // 2])
    run = train()
    assert run.result["resumed_from"] == 6
    assert [each["code"] for each in run.warnings if "step-00000007" in each["message"]] == ["damaged-checkpoint"]
    assert_same_run(run, unbroken)


def test_one_checkpoint_is_enough_to_rebuild_the_folder(unbroken):
    stop(7)
    shutil.copytree("run/checkpoints/step-00000007", "moved/checkpoints/step-00000007")
    assert_same_run(train("moved"), unbroken)


def test_a_run_that_lost_its_origin_before_its_first_checkpoint_starts_again(unbroken):
    stop(2)
    shutil.rmtree("run/checkpoints")
    Path("run/run.json").unlink()
    assert_same_run(train(), unbroken)


def test_a_damaged_model_is_refused_and_then_rebuilt(unbroken):
    shutil.copytree(unbroken.path, "run")
    with open("run/model/model.safetensors", "r+b") as weights:
        weights.seek(-9, os.SEEK_END)
        weights.write(b"\7")
    with pytest.raises(seqtune.UserError, match=r"model.safetensors is cut short or altered"):
        seqtune.load("run")
    assert_same_run(train(), unbroken)


def test_a_full_disk_is_reported_and_harms_nothing(unbroken):
    stop(7)
    before = {path: path.read_bytes() for path in Path("run/checkpoints").rglob("*") if path.is_file()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # The model fits, and the optimizer's state, which is twice as large, does not.
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("run/model/model.safetensors").stat().st_size + 9, limits[1]))
    try:
        with pytest.raises(seqtune.TrainingError, match="the disk is full"):
            train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in Path("run/checkpoints").rglob("*") if path.is_file()} == before
    assert not Path("run/.incoming").exists()
    assert_same_run(train(), unbroken)


def test_changes_are_refused_with_the_difference():
    stop(4)
    with pytest.raises(seqtune.UserError, match=r"training.batch_size: was 8, now 16"):
        train(batch_size=16)
    with pytest.raises(seqtune.UserError, match=r"training.steps: was 12, now 10\n  a run can be extended"):
        train(steps=10)
    with pytest.raises(seqtune.UserError, match="the data or its split has changed"):
        flags = {"steps": 12, "batch_size": 8, "eval_every": 4, "baselines": False}
        seqtune.train(TABLE | {"y": TABLE["y"][::-1]}, target="y", out="run", **flags)
    assert train(log_every=5, save_every=None, set={"runtime.micro_batch_tokens": 50}).result["resumed_from"] == 4


def test_other_held_out_files_make_another_run():
    held_out = gc_table(20, seed=3)
    train(valid=held_out, steps=2)
    with pytest.raises(seqtune.UserError, match="the data or its split has changed"):
        train(test=held_out, steps=2)


def test_rounds_can_be_added_but_not_redrawn():
    train(steps=4, rounds=2)
    with pytest.raises(seqtune.UserError, match=r"training.rounds: was 2, now 4"):
        train(steps=4, rounds=4)
    assert train(steps=8, rounds=4).result["resumed_from"] == 4


def test_other_data_under_the_same_name_gets_the_next_folder():
    tables = (TABLE, {"text": sentences(60), "y": TABLE["y"]}, TABLE | {"y": ["a", "b"] * 30}, TABLE)
    flags = {"target": "y", "model": "scratch:tiny", "steps": 1, "quiet": True, "baselines": False}
    assert [seqtune.train(table, **flags).path.name for table in tables] == ["data", "data-2", "data-3", "data"]


def test_the_first_command_still_resumes_after_the_saved_recipe_has(unbroken):
    stop(3)
    with stopping_at(6), pytest.raises(seqtune.Interrupted):
        seqtune.train(TABLE, recipe="run/recipe.yaml", out="run", quiet=True)
    assert_same_run(train(), unbroken)


def test_the_starting_model_and_tokenizer_may_move_or_go_but_not_change(unbroken):
    for name in ("start", "words"):
        shutil.copytree(unbroken.path / "model", name)
    stop(2, model="start", tokenizer="words")
    os.rename("start", "moved")
    stop(4, model="moved", tokenizer="words")
    Path("words/tokenizer.json").write_text(Path("words/tokenizer.json").read_text().replace('"N"', '"X"'))
    with pytest.raises(seqtune.UserError, match="the tokenizer has changed"):
        train(model="moved", tokenizer="words")
    shutil.rmtree("words")
    assert seqtune.train(TABLE, recipe="run/recipe.yaml", out="run", quiet=True).result["resumed_from"] == 4


@pytest.mark.parametrize("name", ["recipe.yaml", "run.json", "events.jsonl"])
def test_a_finished_run_without_checkpoints_is_not_replaced_for_its_damaged_records(unbroken, name):
    shutil.copytree(unbroken.path, "run", ignore=shutil.ignore_patterns("checkpoints"))
    Path("run", name).write_text(Path("run", name).read_text().replace("12", "13"))
    if name == "events.jsonl":
        assert train().result == unbroken.result | {"run": "run"}
    else:
        with pytest.raises(seqtune.UserError, match="no checkpoint to be rebuilt from"):
            train(steps=13)
    assert weights_of("run") == weights_of(unbroken)


def test_steps_beyond_a_fixed_schedule_are_pointed_out():
    assert "no-effect" in codes(train(steps=6, set={"schedule.steps": 3}).warnings)


def test_more_steps_extend_a_finished_run():
    steady = {"set": {"schedule.kind": "constant", "schedule.warmup_steps": 2}}
    train(steps=8, **steady)
    run = train(**steady)
    assert (run.result["resumed_from"], run.result["steps"]) == (8, 12)
    assert_same_run(run, train("whole", **steady))
    assert train(**steady).result == run.result


def test_more_epochs_keep_what_seqtune_chose_for_the_shorter_run():
    flags = {"target": "y", "out": "run", "quiet": True, "baselines": False, "split": "random"}
    table = gc_table(1400, longest=20)
    first, longer = (seqtune.train(table, epochs=epochs, **flags).result["steps"] for epochs in (0.1, 0.3))
    assert (first, longer) == (14, 42)


@pytest.mark.parametrize(("keep", "expected"), [(0, [9, 12]), (3, [6, 9, 12]), ("all", [3, 6, 9, 12])])
def test_the_latest_checkpoints_are_kept_and_never_fewer_than_two(keep, expected):
    train(set={"checkpoints.keep_latest": keep})
    assert saved_steps() == expected


def test_the_best_checkpoints_are_kept_and_each_can_predict():
    valid = gc_table(40, seed=1)
    valid["y"] = [1 - value for value in valid["y"]]  # so the model gets worse as it learns
    run = train(valid=valid, steps=40, eval_every=2, set={"checkpoints.keep_best": 3, "training.metric": "mse"})
    errors = {event["step"]: event["metrics"]["mse"] for event in events(run, "valid")}
    best = sorted(errors, key=errors.get)[:3]
    assert saved_steps() == sorted({*best, 39, 40})
    second = seqtune.evaluate(f"run/checkpoints/step-{best[1]:08d}", valid, quiet=True)
    assert second["metrics"]["mse"] == pytest.approx(errors[best[1]], rel=1e-4)


def test_time_alone_brings_a_checkpoint():
    train(steps=3, save_every=None, set={"checkpoints.minutes": 1e-9, "checkpoints.keep_latest": "all"})
    assert saved_steps() == [1, 2, 3]


def test_a_diverging_run_keeps_its_last_good_checkpoints():
    with pytest.raises(seqtune.TrainingError, match=r"20 steps in a row.*last good checkpoint is run/checkpoints"):
        train(steps=100, save_every=1, lr=1e30, set={"schedule.warmup_steps": 5})
    assert saved_steps() == [1, 2]
    assert len(events("run", "skip")) == 20


def test_no_stored_file_is_a_pickle(unbroken):
    suffixes = {path.suffix for path in unbroken.path.rglob("[!.]*") if path.is_file()}
    assert suffixes <= {".json", ".jsonl", ".yaml", ".tsv", ".csv", ".safetensors", ".html", ".gz"}


def test_runs_killed_at_random_and_damaged_end_as_unbroken_ones():
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/faults.py", "--cases", "8"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["SIGKILL"] > 0


def test_a_run_of_format_1_opens_predicts_and_resumes():
    zipfile.ZipFile(ROOT / "tests/fixtures/format-1.zip").extractall()
    expected = json.loads(Path("expected.json").read_text())
    assert seqtune.load("stopped").predict_proba(expected["sequences"]).tolist() == [
        pytest.approx(row, abs=1e-5) for row in expected["probabilities"]
    ]
    run = seqtune.train(recipe="stopped/recipe.yaml", data="rows.csv", out="stopped", quiet=True)
    assert run.result["resumed_from"] == expected["stopped_at"]
    assert [event["loss"] for event in events(run, "train")] == pytest.approx(expected["losses"], rel=1e-3)
    assert "damaged-checkpoint" not in codes(run.warnings)
    finished = seqtune.train(recipe="finished/recipe.yaml", data="rows.csv", out="finished", quiet=True)
    assert finished.metrics == expected["metrics"]
    assert seqtune.evaluate("finished", "rows.csv", quiet=True)["metrics"] == pytest.approx(
        expected["scores"], abs=1e-4
    )
