"""Findings on curves whose faults are known, and silence on curves that have none."""

import json
import math
import random
from pathlib import Path

import pytest
from record_fixtures import GENA, SIMPLE, codes, json_lines, saved, t5_round, trainer_state

from seqtune.api.records import inspect
from seqtune.diagnosis import describe

SHARED = Path(__file__).parents[2] / "shared"


def falling(step):
    return 0.4 + 2 * math.exp(-step / 300)


def noisy(curve, share, seed):
    rng = random.Random(seed)
    return lambda step: curve(step) * rng.lognormvariate(0, share)


def findings(folder, record):
    return {finding["code"]: finding["message"] for finding in inspect(saved(folder, record))["findings"]}


@pytest.mark.parametrize(
    ("curve", "noise"),
    [
        (falling, 0.02),
        (falling, 0.3),
        (lambda step: 0.7 * math.exp(-step / 60), 0.8),  # solved, with a hard batch now and then
        (lambda step: 1.386 - 0.05 * (step / 1000) ** 0.5, 0.001),  # a language model of DNA gains little
        (lambda step: 10 * step**-0.2, 0.02),
    ],
)
def test_a_healthy_run_has_no_findings(tmp_path, curve, noise):
    for seed in range(5):
        assert findings(tmp_path, trainer_state(noisy(curve, noise, seed), valid=noisy(curve, 0.01, seed))) == {}


@pytest.mark.parametrize(
    ("code", "evidence", "options"),
    [
        ("unfinished", "step 400 of 1,000", {"steps": 400}),
        ("plateau", "near 0.5", {"loss": lambda step: 0.5 + 2 * math.exp(-step / 20)}),
        ("plateau", "hardly fallen", {"loss": noisy(lambda step: 0.69, 0.01, 0)}),
        ("diverged", "from step 710", {"loss": lambda step: falling(step) if step <= 700 else math.nan}),
        ("diverged", "risen to 7", {"loss": lambda step: falling(step) if step <= 700 else 7}),
        ("loss-spikes", "at step 600", {"loss": lambda step: falling(step) + 5 * (step == 600)}),
        ("overfit", "lowest at step 300", {"valid": lambda step: 1 + abs(step - 300) / 1000}),
        ("never-leaves-warmup", "still rising", {"rate": lambda step: 1e-4 * step / 4000}),
        ("slow-evaluation", "50 minutes", {"valid": falling, "seconds": 3000}),
    ],
)
def test_each_fault_is_found_alone_with_its_evidence(tmp_path, code, evidence, options):
    found = findings(tmp_path, trainer_state(**options))
    assert list(found) == [code]
    assert evidence in found[code]


def test_a_flat_loss_is_no_plateau_while_validation_improves(tmp_path):
    assert findings(tmp_path, trainer_state(lambda step: 0.5 + 2 * math.exp(-step / 20), valid=falling)) == {}


def test_a_run_that_stopped_early_is_not_unfinished(tmp_path):
    stopper = {"args": {"early_stopping_patience": 2}, "attributes": {"early_stopping_patience_counter": 2}}
    state = trainer_state(steps=400) | {"stateful_callbacks": {"EarlyStoppingCallback": stopper}}
    result = inspect(saved(tmp_path, state))
    assert (result["state"], result["findings"]) == ("stopped-early", [])


def test_a_state_cut_off_mid_write_gives_what_can_be_read(tmp_path):
    text = json.dumps(trainer_state(steps=600))
    result = inspect(saved(tmp_path, text[: len(text) // 2]))
    assert (result["steps"], result["planned_steps"], result["schedule"]["peak_lr"]) == (600, 1000, 3e-5)
    assert codes(result["warnings"]) == {"cut-off"}


def test_settings_alone_give_findings(tmp_path):
    assert set(findings(tmp_path, GENA)) == {"test-used-for-validation", "squared-correlation"}
    assert "never-leaves-warmup" in findings(tmp_path, GENA | {"num_warmup_steps": 5000})
    assert set(findings(tmp_path, SIMPLE)) == {"shorter-than-named", "ignored-settings", "warmup-written-back"}
    assert "schedule.cycles" in findings(tmp_path, "schedule: {cycles: 2}")["ignored-settings"]


def test_short_rounds_are_found_and_long_ones_are_not(tmp_path):
    log = json_lines([t5_round("out")] * 7)
    result = inspect(saved(tmp_path, log[:-30] + "\n" + log[:20]))
    assert (result["steps"], result["rounds"], result["seconds"]["total"]) == (60, 6, 300)
    assert codes(result["findings"]) == {"optimizer-reset", "slow-startup"}
    assert "60 of 60 steps in 6 rounds" in describe(result)
    assert findings(tmp_path, json_lines([t5_round("out", step=5000, elapsed="01:00:00")] * 3)) == {}


@pytest.mark.skipif(not (SHARED / "records").is_dir(), reason="the public run records are absent")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("reference-runs/regression.trainer-state.txt", {"unfinished", "plateau", "slow-evaluation"}),
        ("reference-runs/t5-rounds.log.txt", {"optimizer-reset", "slow-startup"}),
        ("records/trainer-state/whisper.json", {"overfit"}),
        ("records/trainer-state/mt5-summary.json", {"unfinished"}),
        ("records/trainer-state/lora-distilbert.json", set()),
        ("records/trainer-state/law-llm-cosine.json", set()),
        ("records/trainer-state/t5-summary.json", set()),
    ],
)
def test_real_records(name, expected):
    assert codes(inspect(SHARED / name)["findings"]) == expected
