"""Inspecting seqtune's own run folders."""

import shutil

import pytest
from helpers import gc_table, write_csv
from record_fixtures import codes

import seqtune
from seqtune.api.records import inspect
from seqtune.diagnosis import describe, read_history
from seqtune.runs import RunFolder

STEPS = 40


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspected")
    data = write_csv(folder / "gc.csv", gc_table(200))
    settings = {"model": "scratch:tiny", "steps": STEPS, "batch_size": 8, "lr": 1e-3, "baselines": False}
    return seqtune.train(data, target="y", out=folder / "run", device="cpu", quiet=True, **settings)


@pytest.fixture
def interrupted(finished, tmp_path):
    """The run as it was while the line for step 30 was being written."""
    folder = shutil.copytree(finished.path, tmp_path / "interrupted")
    (folder / "metrics.json").unlink()
    events = (folder / "events.jsonl").read_text()
    (folder / "events.jsonl").write_text(events[: events.index('"step": 30') + len('"step": 3')])
    return RunFolder(folder)


def test_a_finished_run_is_described_and_has_no_findings(finished):
    result = inspect(finished.path)
    assert (result["format"], result["state"], result["task"]) == ("seqtune", "finished", "regression")
    assert (result["steps"], result["planned_steps"], result["findings"]) == (STEPS, STEPS, [])
    assert result["schedule"].items() >= {"kind": "linear", "peak_lr": 1e-3, "warmup_steps": 3}.items()
    assert result["scores"]["pearson"]["best"] == pytest.approx(finished.metrics["valid"]["pearson"], abs=1e-3)
    assert inspect(finished.path / "events.jsonl") == result


def test_the_stated_schedule_gives_the_logged_rates(finished):
    history, _ = read_history(finished.path)
    warmup = history.schedule.warmup_steps
    expected = [1e-3 * (STEPS - (step - 1)) / (STEPS - warmup) for step in (10, 20, 30, 40)]
    assert [point.value for point in history.lr if point.step >= 10] == pytest.approx(expected, rel=1e-4)


def test_an_interrupted_run_gives_its_progress_and_the_time_left(interrupted):
    result = inspect(interrupted.path)
    assert (result["state"], result["steps"], codes(result["findings"])) == ("unfinished", 20, {"unfinished"})
    assert result["seconds"]["left"] == pytest.approx(result["seconds"]["total"])
    assert "resume" in describe(result)


def test_a_run_whose_folder_is_locked_is_running(interrupted):
    with interrupted.locked():
        assert inspect(interrupted.path)["state"] == "running"


def test_a_run_that_gave_up_has_diverged(interrupted):
    with (interrupted.path / "events.jsonl").open("a") as events:
        events.write('\n{"event": "skip", "step": 21}\n{"event": "diverged"}\n')
    assert codes(inspect(interrupted.path)["findings"]) == {"diverged"}
