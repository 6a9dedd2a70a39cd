"""Callbacks, and each tracker through its real client, writing to a local folder."""

import json
import sys
import threading
from pathlib import Path

import pytest
from helpers import codes, events, gc_table, stopping_at
from running import PATIENCE

import seqtune
from seqtune.training import trackers, tracking

QUICK = {"target": "y", "steps": 6, "log_every": 1, "baselines": False, "quiet": True, "out": "run"}


@pytest.fixture(autouse=True)
def _nothing_leaves_this_folder(monkeypatch, tmp_path):
    folders = dict.fromkeys(("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), tmp_path / "wandb")
    switches = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    switches["WANDB__SERVICE_WAIT"] = PATIENCE
    for name, value in {**folders, **switches, "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture(autouse=True)
def _a_busy_machine_is_not_taken_for_a_hung_tracker(monkeypatch):
    monkeypatch.setattr(tracking, "_PATIENCE_SECONDS", PATIENCE)


def resumed_run(tracker):
    """It is stopped after step 4, and loses that checkpoint, so steps 3 and 4 are done twice."""
    pytest.importorskip(tracker)
    settings = QUICK | {"save_every": 2, "set": {"tracking.to": tracker}}
    with stopping_at(4), pytest.raises(seqtune.Interrupted):
        seqtune.train(gc_table(40), **settings)
    Path("run/checkpoints/step-00000004").rename("lost")
    run = seqtune.train(gc_table(40), **settings)
    assert run.result["resumed_from"] == 2
    assert "tracker-failed" not in codes(run.warnings), run.warnings
    return run, [(event["step"], pytest.approx(event["loss"])) for event in events(run, "train")]


def test_tensorboard_shows_each_step_once():
    run, losses = resumed_run("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    found = EventAccumulator("run/tensorboard").Reload()
    assert [(each.step, each.value) for each in found.Scalars("train/loss")] == losses
    assert found.Scalars("test/mse")[0].value == pytest.approx(run.metrics["test"]["mse"])


def test_mlflow_has_one_run_with_each_step_once():
    run, losses = resumed_run("mlflow")
    from mlflow import MlflowClient

    client = MlflowClient()
    [found] = client.search_runs([client.get_experiment_by_name("seqtune").experiment_id])
    assert (
        sorted((each.step, each.value) for each in client.get_metric_history(found.info.run_id, "train/loss")) == losses
    )
    assert (found.info.status, found.info.run_name, found.data.params["training.steps"]) == ("FINISHED", "run", "6")
    assert found.data.metrics["test/mse"] == run.metrics["test"]["mse"]


def test_wandb_gets_every_step_under_one_id():
    run, losses = resumed_run("wandb")
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    wandb.teardown()
    files, rows = sorted(Path("run/wandb").glob("offline-run-*/*.wandb")), []
    for path in files:
        content, at = path.read_bytes(), 7
        while at < len(content):  # a checksum, a length and a kind, then the record
            size = int.from_bytes(content[at + 4 : at + 6], "little")
            items = Record.FromString(content[at + 7 : (at := at + 7 + size)]).history.item
            rows.append({item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items})
    assert len({path.name for path in files}) == 1
    assert sorted({(row["step"], row["train/loss"]) for row in rows if "train/loss" in row}) == losses
    assert [row["test/mse"] for row in rows if "test/mse" in row] == [run.metrics["test"]["mse"]]


def test_a_tracker_that_fails_costs_only_a_notice(monkeypatch):
    pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://")
    run = seqtune.train(gc_table(40), set={"tracking.to": "mlflow"}, **QUICK)
    assert (run.result["steps"], codes(run.warnings)["tracker-failed"]) == (6, 1)


def test_a_tracker_that_hangs_is_left_behind(monkeypatch):
    pytest.importorskip("tensorboard")
    released = threading.Event()
    monkeypatch.setattr(trackers.TensorBoard, "log", lambda *_: released.wait())
    monkeypatch.setattr(tracking, "_PATIENCE_SECONDS", 0.2)
    run = seqtune.train(gc_table(40), set={"tracking.to": "tensorboard"}, **QUICK)
    released.set()
    assert any("no answer" in warning["message"] for warning in run.warnings)


def test_a_missing_extra_is_named_before_any_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(seqtune.UserError, match=r"seqtune\[wandb\]"):
        seqtune.train("no-such-file.csv", set={"tracking.to": "wandb"}, **QUICK)


@pytest.mark.parametrize("devices", [1, 2])
def test_a_callback_gets_every_event_in_the_callers_process(devices):
    seen = []
    seqtune.train(gc_table(40), callback=lambda event: seen.append(event), devices=devices, device="cpu", **QUICK)
    assert seen == list(map(json.loads, Path("run/events.jsonl").read_text().splitlines()))


def test_a_callback_that_raises_costs_only_a_notice():
    run = seqtune.train(gc_table(40), callback=lambda event: event["loss"], **QUICK)
    assert (run.result["steps"], codes(run.warnings)["callback-failed"]) == (6, 1)
