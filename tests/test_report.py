"""The page of a run, a record or several."""

import html
import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import codes, gc_share, gc_table, read_csv, sequences, write_csv
from hypothesis import given
from hypothesis import strategies as st
from record_fixtures import GENA, SEARCH, SIMPLE, json_lines, saved, t5_round, trainer_state
from sklearn import metrics

import seqtune
from seqtune.report import charts, page

HOSTILE = ["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "{{ 7 * 7 }}&amp;"]
QUICK = {"steps": 4, "baselines": False, "quiet": True}


def words(path):
    """What a reader sees."""
    source = re.sub(r"<style>.*?</style>|<wbr>", "", Path(path).read_text(encoding="utf-8"), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", source)).split())


def titles(path):
    return re.findall(r"<figcaption>(.*?)</figcaption>", Path(path).read_text(encoding="utf-8"))


def evidence_of(run):
    return json.loads((run.path / "report.json").read_text())


@pytest.fixture(scope="module")
def classes_run(tmp_path_factory):
    """Its data file is gone by the time of the tests."""
    folder, dna = tmp_path_factory.mktemp("classes"), sequences(900)
    labels = [HOSTILE[int(np.digitize(gc_share(each), [0.46, 0.54]))] for each in dna]
    names = [f"<b>{row}</b>" + "x" * 200 * (row % 2) for row in range(len(dna))]
    data = write_csv(folder / "data.csv", {"name": names, "sequence": dna, "<i>y</i>": labels})
    run = seqtune.train(data, target="<i>y</i>", id="name", steps=20, out=folder / "run", quiet=True)
    os.remove(data)
    return run


def test_a_run_ends_with_a_page_that_starts_with_its_verdict(classes_run):
    said, result = words(classes_run.path / "report.html"), classes_run.result
    top, (low, high) = said[: said.index("Training Loss")], result["intervals"]["test"]["mcc"]
    assert f"Test MCC {result['metrics']['test']['mcc']:.3f} 95% interval {low:.3f} to {high:.3f}" in top
    assert f"Baseline: k-mer {result['baselines']['kmer']['test']['mcc']:.3f}" in top
    assert result["warnings"]
    assert all(warning["message"] in top for warning in result["warnings"])
    wanted = ["Loss", "Validation MCC", "Learning rate", "Confusion matrix", "ROC", "Precision and recall"]
    assert {*wanted, "Calibration", "By length"} <= set(titles(classes_run.path / "report.html"))
    assert "720 training, 90 validation and 90 test examples" in said
    assert "Training ran for 20 steps" in said


def test_the_figures_agree_with_scikit_learn(classes_run):
    found, dna = evidence_of(classes_run), sequences(900)
    rows = read_csv(classes_run.path / "predictions" / "test.csv")
    inputs = [dna[int(re.search(r"\d+", row["id"])[0])] for row in rows]
    truth = np.array([HOSTILE[int(np.digitize(gc_share(each), [0.46, 0.54]))] for each in inputs])
    predicted, lengths = np.array([row["prediction"] for row in rows]), np.array(list(map(len, inputs)))
    matrix = metrics.confusion_matrix(truth, predicted, labels=found["confusion"]["names"])
    assert found["confusion"]["counts"] == matrix.tolist()
    for curve in found["curves"]:
        chances = [float(row[f"p_{curve['name']}"]) for row in rows]
        area = metrics.roc_auc_score(truth == curve["name"], chances)
        assert metrics.auc(*np.array(curve["roc"]).T) == pytest.approx(area, abs=1e-3)
        recall, precision = np.array(curve["precision"]).T
        average = metrics.average_precision_score(truth == curve["name"], chances)
        assert np.diff(recall) @ precision[1:] == pytest.approx(average, abs=1e-3)
    assert sum(band["count"] for band in found["by_length"]) == 90
    for band in found["by_length"]:
        inside = (lengths >= band["low"]) & (lengths <= band["high"])
        assert band["score"] == pytest.approx(metrics.matthews_corrcoef(truth[inside], predicted[inside]), abs=1e-5)
    assert found["worst"]
    assert all(not entry["prediction"].startswith(entry["truth"]) for entry in found["worst"])


def test_a_moved_run_is_reported_again_without_its_data_or_torch(classes_run):
    shutil.copytree(classes_run.path, "moved")
    os.remove("moved/report.html")
    script = "import atexit, sys, seqtune.cli; atexit.register(lambda: print(*sys.modules)); seqtune.cli.main()"
    printed = subprocess.check_output([sys.executable, "-c", script, "report", "moved", "--json"], text=True)
    assert json.loads(printed.splitlines()[0]) == {"out": "moved/report.html", "runs": ["moved"], "warnings": []}
    assert "torch" not in printed.split()
    first, second = (words(folder / "report.html") for folder in (classes_run.path, Path("moved")))
    assert first.split("Test MCC")[1].split("To repeat")[0] == second.split("Test MCC")[1].split("To repeat")[0]


def test_the_users_text_stays_text_and_nothing_is_fetched(classes_run):
    source = (classes_run.path / "report.html").read_text(encoding="utf-8")
    assert not re.search(r"<(script|img|link|iframe|a)\b|<b>\d+</b>x|<i>y|url\(|@import", source)
    assert all(label in words(classes_run.path / "report.html") for label in HOSTILE)


def test_the_worst_errors_of_a_regression_are_its_largest_and_its_command_repeats_it(cli):
    write_csv("a b.csv", table := gc_table(200))
    secret = {"search.storage": "postgresql://me:hunter2@db.invalid/x?password=hunter2"}
    run = seqtune.train("a b.csv", target="y", out="it's", set=secret, **QUICK)
    rows = read_csv(run.path / "predictions" / "test.csv")
    rows.sort(key=lambda row: -abs(float(row["prediction"]) - table["y"][int(row["id"]) - 1]))
    assert [entry["id"] for entry in evidence_of(run)["worst"]] == [row["id"] for row in rows[:10]]
    assert "Predicted against measured" in titles("it's/report.html")
    assert "hunter2" not in words("it's/report.html")
    command = re.search(r"seqtune (train --recipe .*? NEW_FOLDER)", words("it's/report.html"))[1]
    assert cli(*shlex.split(command), "--json").json["metrics"] == run.metrics


def _table_for(task):
    dna = sequences(60, longest=24)
    return {"sequence": dna} | {
        "multilabel": {"y": [["a", "b"][: 1 + row % 2] for row in range(60)]},
        "tokens": {"y": [each.translate(str.maketrans("ACGT", "xxyz")) for each in dna]},
        "seq2seq": {"y": [each[:4] for each in dna]},
        "mlm": {},
    }[task]


@pytest.mark.parametrize(
    ("task", "shown"),
    [
        ("multilabel", "absent present"),
        ("tokens", "Precision and recall"),
        ("seq2seq", "Generated examples"),
        ("mlm", "as a masked language model"),
    ],
)
def test_every_kind_of_task_has_a_page(task, shown):
    target = None if task == "mlm" else "y"
    run = seqtune.train(_table_for(task), input="sequence", target=target, task=task, model="scratch:tiny", **QUICK)
    assert "report-failed" not in codes(run.warnings), run.warnings
    assert shown in words(run.path / "report.html")


@pytest.mark.parametrize(("flags", "member"), [({"folds": 3}, "fold-3"), ({"seeds": 2}, "seed-1")])
def test_folds_and_seeds_have_a_page_with_each_member(flags, member):
    run = seqtune.train(gc_table(60), target="y", **flags, **QUICK)
    assert "report-failed" not in codes(run.warnings), run.warnings
    assert member in words(run.path / "report.html")
    assert "Predicted against measured" in titles(run.path / "report.html")


def test_a_page_that_fails_costs_only_a_notice(monkeypatch):
    monkeypatch.setattr(page, "render", lambda subjects: 1 / 0)
    run = seqtune.train(gc_table(40), target="y", **QUICK)
    assert codes(run.warnings)["report-failed"] == 1
    assert run.metrics["test"]["mse"] > 0


def test_a_comparison_overlays_curves_and_lists_only_what_differs(classes_run, tmp_path, cli):
    for name in ("a/run", "b/run"):
        shutil.copytree(classes_run.path, name)
    Path("b/run/recipe.yaml").write_text(Path("a/run/recipe.yaml").read_text().replace("\nseed: 0", "\nseed: 5"))
    assert cli("report", "a/run", "b/run", "--json").json["out"] == "comparison.html"
    assert "Settings that differ Setting a/run b/run seed 0 5 Warnings" in words("comparison.html")
    record = saved(tmp_path, trainer_state(valid=lambda step: 1 / step), "trainer_state.json")
    seqtune.write_report(["a/run", record], out="mixed.html", quiet=True)
    losses = Path("mixed.html").read_text(encoding="utf-8").split("<figure>")[1].split('class="legend"')[0]
    assert losses.count('class="line"') == 2


@pytest.mark.parametrize("record", [GENA, SIMPLE, SEARCH, json_lines([t5_round()]), trainer_state(steps=500)])
def test_every_foreign_format_has_a_page_with_its_findings(record, tmp_path):
    path = saved(tmp_path, record)
    said = words(seqtune.write_report(path, quiet=True)["out"])
    assert "Settings that the record states" in said
    assert all(finding["code"] in said for finding in seqtune.inspect(path)["findings"])


def test_a_million_steps_make_a_small_page_that_keeps_a_spike(classes_run):
    shutil.copytree(classes_run.path, "long")
    os.remove("long/metrics.json")
    with open("long/events.jsonl", "w") as stream:
        for step in range(10, 1_000_001, 10):
            loss = 9 if step == 654_320 else 1 + math.exp(-step / 1e5)
            stream.write(f'{{"event": "train", "step": {step}, "loss": {loss}, "lr": 0.001, "grad_norm": 1}}\n')
    out = seqtune.write_report("long", quiet=True)["out"]
    assert os.path.getsize(out) < 100_000
    assert "Loss 2 4 6 8 0 200k 400k 600k 800k 1M Step" in words(out)


@given(st.lists(st.floats() | st.none(), max_size=6), st.integers(1, 100))
def test_any_values_can_be_drawn_inside_the_chart(values, repeats):
    figure = charts.chart(
        "", charts.Axis("x"), charts.Axis("y"), [charts.Series("", list(enumerate(values * repeats)))]
    )
    for path in re.findall(r' d="([^"]*)"', figure.svg if figure else ""):
        assert "nan" not in path
        assert all(0 <= float(each) <= 340 for each in re.findall(r"-?[\d.]+", path))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("nope", "nope"), ("run --out notes.txt", "not a page"), ("run --out run", "a folder"), ("run run", "--out")],
)
def test_a_wrong_path_is_refused_and_no_file_is_lost(classes_run, cli, arguments, message):
    shutil.copytree(classes_run.path, "run")
    for name in ("notes.txt", "comparison.html"):
        Path(name).write_text("mine")
    outcome = cli("report", *arguments.split())
    assert outcome.status == 2
    assert message in outcome.err
    assert Path("notes.txt").read_text() == Path("comparison.html").read_text() == "mine"


def test_in_a_browser_it_fits_a_phone_and_runs_no_script(classes_run, running, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    # The page forbids scripts, so it is measured from outside, in a frame as wide as a phone.
    measure = """const page = this.contentDocument, seen = [...page.querySelectorAll('svg text')];
        document.title = [page.documentElement.scrollWidth, page.querySelectorAll('script, img').length, seen.length,
        Math.min(...seen.map(text => text.getBoundingClientRect().height))].join()"""
    source = html.escape((classes_run.path / "report.html").read_text(encoding="utf-8"))
    Path("frame.html").write_text(f'<meta charset="utf-8"><iframe width="360" srcdoc="{source}" onload="{measure}">')
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    page = running.start([*command, (tmp_path / "frame.html").as_uri()]).wait().out
    width, injected, labels, smallest = map(float, re.search(r"<title>([\d.,]+)</title>", page)[1].split(","))
    assert width <= 360
    assert (injected, labels > 50, smallest >= 5) == (0, True, True)
