"""Hyperparameter searches."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import optuna
import pytest
from helpers import codes, events, gc_table, stopping_at, weights_of, write_csv
from running import PATIENCE, wait_until

import seqtune
from seqtune.recipe.search import Range
from seqtune.search import asha, space, study

QUICK = {"target": "y", "steps": 8, "baselines": False, "quiet": True}
COMMAND = [sys.executable, "-m", "seqtune", "tune", "a.csv", "--target", "y", "--no-baselines", "--json"]
RATES = {"training.lr": {"low": 1e-4, "high": 1e-2, "log": True}}


def outline(result):
    return [(trial["params"], trial["state"], trial["score"], trial["steps"]) for trial in result["trials"]]


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    return seqtune.tune(gc_table(80), trials=6, out=tmp_path_factory.mktemp("search") / "search", **QUICK)


def test_the_first_trial_is_the_default_run_and_poor_trials_stop_at_a_quarter(searched):
    first, *others = searched.result["trials"]
    assert weights_of(first["run"]) == weights_of(seqtune.train(gc_table(80), **QUICK))
    promoted = max(others, key=lambda trial: trial["rung_scores"][0])
    assert [(trial["state"], trial["steps"]) for trial in others] == [
        ("complete", 8) if trial is promoted else ("pruned", 2) for trial in others
    ]
    assert (searched.result["search"]["steps"], searched.result["search"]["planned_steps"]) == (24, 48)
    winner = max((first, promoted), key=lambda trial: trial["score"])
    assert winner["run"] == searched.result["run"]
    assert winner["score"] == pytest.approx(searched.metrics["valid"]["pearson"])


def test_trials_share_a_split_and_only_the_winner_sees_the_test_rows(searched):
    folders = [Path(trial["run"]) for trial in searched.result["trials"]]
    assert len({(folder / "split.tsv").read_text() for folder in folders}) == 1
    assert [folder for folder in folders if '"test"' in (folder / "events.jsonl").read_text()] == [searched.path]
    assert len(events(searched, "end")) == 1
    assert len(seqtune.load(searched.path.parents[1] / "best").predict(["ACGT"])) == 1


def test_the_reports_show_the_trials_and_what_mattered(searched):
    assert "report-failed" not in codes(searched.warnings), searched.warnings
    for folder in (searched.path, searched.path.parents[1]):
        page = Path(seqtune.write_report(folder, out="page.html", quiet=True)["out"]).read_text(encoding="utf-8")
        assert page.count("<td>pruned</td>") == 4
        assert "Importance" in page
        assert "Importance" in (folder / "report.html").read_text(encoding="utf-8")


def test_a_stopped_search_goes_on_to_the_same_result_and_can_grow(searched):
    for step in (3, 4):
        with stopping_at(step), pytest.raises(seqtune.Interrupted, match="search is stopped"):
            seqtune.tune(gc_table(80), trials=6, out="search", **QUICK)
    with open("search/journal.log", "a") as stream:
        stream.write('{"op_code": 8, "wor')
    resumed = seqtune.tune(gc_table(80), trials=6, out="search", **QUICK)
    assert outline(resumed.result) == outline(searched.result)
    assert resumed.metrics == searched.metrics
    assert seqtune.tune(gc_table(80), trials=6, out="search", **QUICK).result == resumed.result
    assert outline(seqtune.tune(gc_table(80), trials=7, out="search", **QUICK).result)[:6] == outline(resumed.result)
    with pytest.raises(seqtune.UserError, match="another search"):
        seqtune.tune(gc_table(80), trials=6, out="search", seed=1, **QUICK)


def test_a_grid_runs_each_point_and_outlives_a_trial_that_fails(cli):
    write_csv("a.csv", gc_table(60))
    Path("search.yaml").write_text(
        "search: {sampler: grid, pruner: none, space: {training.lr: {values: [1.0e+30, 0.001]}, seed: {values: [1, 2]},"
        " optimizer.betas: {values: [[0.8, 0.9]]}, training.batch_size: {values: [4, 8]}}}"
    )
    result = cli(*COMMAND[3:], "--recipe", "search.yaml", "--steps", 4, "--batch-size", 8).json
    found = {(trial["params"]["training.lr"], trial["params"]["seed"]): trial["state"] for trial in result["trials"]}
    assert found == {(1e30, 1): "failed", (1e30, 2): "failed", (0.001, 1): "complete", (0.001, 2): "complete"}
    assert (codes(result["warnings"])["trial-failed"], codes(result["warnings"])["no-effect"]) == (2, 1)
    assert len({(Path(trial["run"]) / "split.tsv").read_text() for trial in result["trials"]}) == 1


def test_a_determined_search_runs_as_one():
    Path("asha.yaml").write_text(
        "hyperparameters:\n  global_batch_size: 8\n  learning_rate: {type: log, base: 10, minval: -4, maxval: -2}\n"
        "searcher: {name: adaptive_asha, metric: val_loss, max_trials: 4, max_length: {batches: 8}}\n"
    )
    flags = {"target": "y", "task": "regression", "model": "scratch:tiny", "baselines": False, "quiet": True}
    trials = seqtune.tune(gc_table(60), recipe="asha.yaml", **flags).result["trials"]
    assert all(1e-4 <= trial["params"]["training.lr"] <= 1e-2 for trial in trials)
    contest = sorted((trial for trial in trials if trial["number"] > 1), key=lambda trial: trial["rung_scores"][0])
    assert [trial["state"] for trial in contest] == ["complete", "pruned", "pruned"]  # a lower loss is better


def test_a_killed_search_on_two_devices_resumes_its_running_trials(running):
    write_csv("a.csv", gc_table(60))
    flags = ["--steps", "16", "--save-every", "2", "--trials", "3", "--device", "cpu", "--out", "search"]
    hold, job = running.hold(3), running.start([*COMMAND, *flags, "--devices", "2"])
    hold.reached(job, count=2)
    wait_until(lambda: len(list(Path().glob("search/trials/*/checkpoints/step-00000002"))) == 2, job)
    job.kill(children=False)
    result = seqtune.tune("a.csv", trials=3, out="search", **QUICK | {"steps": 16}).result
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 3
    assert [events(trial["run"], "resume")[0]["resumed_from"] for trial in result["trials"][:2]] == [2, 2]


def test_a_database_whose_tables_another_host_is_making_is_tried_again():
    clash = RuntimeError("table studies already exists")
    with mock.patch.object(optuna.storages, "RDBStorage", side_effect=[clash, clash, mock.sentinel.storage]):
        assert study._database("sqlite:///search.db") is mock.sentinel.storage


def test_two_hosts_with_folders_of_their_own_share_a_search_through_a_database(running):
    write_csv("a.csv", gc_table(60))
    url = f"sqlite:///{os.getcwd()}/search.db?timeout={PATIENCE}"
    optuna.storages.RDBStorage(url)  # makes the tables, for which the hosts would race
    flags = ["--steps", "8", "--trials", "6", "--quiet", "--set", f"search.storage={url}"]
    hold, hosts = running.hold(1), [running.start([*COMMAND, *flags, "--out", name]) for name in ("one", "two")]
    hold.reached(*hosts, count=2)  # so each has a trial
    hold.release()
    one, two = (json.loads(host.wait().out) for host in hosts)
    assert outline(one) == outline(two)
    assert (one["run"], one["metrics"]) == (two["run"], two["metrics"])
    assert sorted(path.name for path in Path().glob("*/trials/*")) == [f"00{number}" for number in range(1, 7)]
    assert len(list(Path().glob("*/trials/*/metrics.json"))) == 1
    [name] = optuna.get_all_study_names(url)
    assert optuna.load_study(study_name=name, storage=url).best_value == max(
        trial["score"] for trial in one["trials"] if trial["state"] == "complete"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"split": "none"}, "no validation rows"),
        ({"folds": 3}, "--folds"),
        ({"trials": 0}, "search.trials"),
        ({"set": {"search.space": {"training.rate": {"values": [1]}}}}, "no recipe key"),
        ({"set": {"search.space": {"data.split": {"values": ["random"]}}}}, "cannot be searched"),
        ({"set": {"search.space": {"training.batch_size": {"low": 4, "high": 8}}}}, "integer: true"),
        ({"lr": 0.1, "set": {"search.space": RATES}}, "Nothing is left"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_it_writes(flags, message):
    with pytest.raises(seqtune.UserError, match=message):
        seqtune.tune(gc_table(40), **QUICK, **flags)
    assert os.listdir() == []


def test_three_rungs_halve_as_on_paper():
    trials = [asha.Trial(number, "", scores=[number]) for number in range(1, 17)]
    while promoted := asha.promotable(trials, rungs=3, divisor=4, sign=1):
        promoted[0].rung += 1
        promoted[0].scores.append(-promoted[0].number)  # the order turns round at the second rung
    assert {trial.number: trial.rung for trial in trials if trial.rung} == {13: 2, 14: 1, 15: 1, 16: 1}


def test_tpe_homes_in_on_what_is_good_and_importance_finds_what_mattered():
    ranges, tried = {"matters": Range(low=0, high=1), "idle": Range(low=0, high=1)}, []
    for _ in range(50):
        params = space.draw(ranges, "tpe", 0, tried)
        tried.append((params, -abs(params["matters"] - 0.8)))
    assert sum(score for _, score in tried[-20:]) / 20 > -0.17  # random draws would average -0.34
    drawn = [space.draw(ranges, "random", 0, [None] * count) for count in range(30)]
    assert space.importance(ranges, [(params, params["matters"]) for params in drawn])["matters"] > 0.7


def test_a_grid_has_even_points_with_its_ends():
    ranges = {"rate": Range(low=1e-4, high=1e-2, log=True), "size": Range(low=1, high=9, integer=True, count=1)}
    drawn = [space.draw(ranges, "grid", 0, [None] * count) for count in range(space.grid_size(ranges))]
    assert sorted((params["rate"], params["size"]) for params in drawn) == [(1e-4, 5), (1e-3, 5), (1e-2, 5)]
