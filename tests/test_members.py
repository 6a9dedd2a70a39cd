"""Cross-validation and ensembles."""

import shutil
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import codes, dataset_of, gc_share, gc_table, read_csv, sequences, stopping_at, weights_of, write_csv
from scipy import stats
from sklearn import metrics

import seqtune
from seqtune import checks
from seqtune.runs import RunFolder
from seqtune.splits import similarity
from seqtune.training import scoring

TABLE = gc_table(90)
QUICK = {"target": "y", "steps": 4, "baselines": False, "quiet": True}


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    return seqtune.train(TABLE, folds=3, out=tmp_path_factory.mktemp("folds") / "run", **QUICK | {"baselines": True})


def column(path, name, **options):
    return [row[name] for row in read_csv(path, **options)]


def test_each_row_is_predicted_by_the_fold_that_never_saw_it(folds):
    rows = read_csv(folds.path / "predictions/test.csv")
    assert [row["id"] for row in rows] == [str(number) for number in range(1, 91)]
    assert column(folds.path / "split.tsv", "fold", delimiter="\t") == [row["fold"] for row in rows]
    for fold in "123":
        own = [int(row["id"]) - 1 for row in rows if row["fold"] == fold]
        split = column(folds.path / f"fold-{fold}/split.tsv", "split", delimiter="\t")
        assert own == [place for place, part in enumerate(split) if part == "test"]
        expected = seqtune.load(folds.path / f"fold-{fold}").predict([TABLE["sequence"][place] for place in own])
        assert [float(rows[place]["prediction"]) for place in own] == pytest.approx(expected, abs=1e-5)


def test_the_result_pools_the_folds(folds):
    result, said = folds.result, list(map(float, column(folds.path / "predictions/test.csv", "prediction")))
    pearson = result["metrics"]["test"]["pearson"]
    assert pearson == pytest.approx(stats.pearsonr(said, TABLE["y"]).statistic, abs=1e-5)
    assert result["intervals"]["test"]["pearson"][0] < pearson < result["intervals"]["test"]["pearson"][1]
    each = [RunFolder(folds.path / f"fold-{fold}").result()["metrics"]["test"]["mse"] for fold in (1, 2, 3)]
    assert [member["metrics"]["test"]["mse"] for member in result["folds"]["members"]] == each
    assert result["folds"]["spread"]["test"]["mse"] == pytest.approx(np.std(each, ddof=1))
    assert result["rows"]["test"] == 90
    assert result["baselines"]["kmer"]["test"]["pearson"] > 0.8
    assert result["baselines"]["constant"]["test"]["pearson"] is None


def test_the_model_folder_alone_predicts_the_mean_of_the_members(folds):
    dna = sequences(5, seed=3)
    each = np.array([seqtune.load(folds.path / f"fold-{fold}").predict(dna) for fold in (1, 2, 3)])
    shutil.copytree(folds.path / "model", "alone")
    rows = seqtune.predict("alone", [*dna, ""], quiet=True)["predictions"]
    assert list(rows[0]) == ["1", "prediction", "lower", "upper", "spread", "similarity"]
    assert [row["prediction"] for row in rows[:5]] == pytest.approx(each.mean(axis=0), abs=1e-6)
    assert [row["spread"] for row in rows[:5]] == pytest.approx(each.std(axis=0, ddof=1), abs=1e-6)
    truth = list(map(gc_share, dna))
    scores = seqtune.evaluate(folds, {"sequence": dna, "y": truth}, quiet=True)["metrics"]
    assert scores["mse"] == pytest.approx(metrics.mean_squared_error(truth, each.mean(axis=0)), rel=1e-4)
    assert {row["similarity"] for row in seqtune.predict(folds, TABLE, quiet=True)["predictions"]} == {1}
    np.testing.assert_array_equal(folds.load().embed(dna), seqtune.load(folds.path / "fold-1").embed(dna))


def test_a_finished_parent_is_returned_and_never_overwritten(folds):
    flags = QUICK | {"baselines": True, "folds": 3, "out": folds.path}
    assert seqtune.train(TABLE, **flags).result == folds.result
    for data, change, reason in (
        (TABLE, {"folds": 4}, "data.folds"),
        (TABLE, {"folds": None}, "data.folds"),
        (TABLE, {"steps": 2}, "not shortened"),
        (gc_table(90, seed=1), {}, "data or its split"),
    ):
        with pytest.raises(seqtune.UserError, match=reason):
            seqtune.train(data, **flags | change)
    assert RunFolder(folds.path).damage() is None


def test_stopped_folds_go_on_and_can_be_extended(folds, cli):
    with stopping_at(2), pytest.raises(seqtune.Interrupted):
        seqtune.train(TABLE, folds=3, out="run", **QUICK)
    with pytest.raises(seqtune.UserError, match="unfinished run"):
        seqtune.train(TABLE, out="run", **QUICK)
    with RunFolder(Path("run")).locked(), pytest.raises(seqtune.UserError, match="another seqtune"):
        seqtune.train(TABLE, folds=3, out="run", **QUICK)
    tell = scoring.tell
    late = mock.patch.object(scoring, "tell", lambda *given: (signal.raise_signal(signal.SIGTERM), tell(*given)))
    with late, pytest.raises(seqtune.Interrupted, match="after fold-1"):
        seqtune.train(TABLE, folds=3, out="run", **QUICK)
    run = seqtune.train(TABLE, folds=3, out="run", **QUICK)
    assert (weights_of(run), run.metrics) == (weights_of(folds), folds.metrics)
    data = write_csv("a.csv", TABLE)
    longer = cli("train", data, "--target", "y", "--folds", 3, "--steps", 6, "--no-baselines", "--out", "run", "--json")
    assert [member["steps"] for member in longer.json["folds"]["members"]] == [6, 6, 6]
    assert "each of the 3 folds" in longer.err


def test_a_class_that_one_fold_never_saw_keeps_its_column():
    labels = ["b", "c"] * 20 + ["a"]
    run = seqtune.train({"sequence": sequences(41), "y": labels}, folds=2, **QUICK | {"baselines": True})
    assert run.path.parent.name == "runs"
    rows = read_csv(run.path / "predictions/test.csv")
    assert float(rows[-1]["p_a"]) == 0
    assert run.metrics["test"]["accuracy"] == metrics.accuracy_score(labels, [row["prediction"] for row in rows])
    members = [seqtune.load(run.path / f"fold-{fold}") for fold in (1, 2)]
    expected = np.mean([each.predict_proba(["ACGT" * 6])[0, each.labels.index("c")] for each in members])
    assert run.load().labels == ["a", "b", "c"]
    assert run.load().predict_proba(["ACGT" * 6])[0, 2] == pytest.approx(expected)
    assert "unseen-class" in codes(run.warnings)


def test_a_mirror_holds_each_member_and_the_whole(tmp_path):
    url = (tmp_path / "mirror").as_uri()
    run = seqtune.train(TABLE, folds=2, mirror=url, out="run", **QUICK)
    assert seqtune.load(url).predict(["ACGT"]) == run.load().predict(["ACGT"])
    elsewhere = seqtune.train(TABLE, folds=2, mirror=url, out="elsewhere", **QUICK)
    assert (elsewhere.result["resumed_from"], elsewhere.metrics) == (4, run.metrics)


def test_folds_and_seeds_are_refused_together():
    with pytest.raises(seqtune.UserError, match="do not go together"):
        seqtune.train(TABLE, folds=2, seeds=2, **QUICK)


def test_rows_are_clustered_once_for_all_folds():
    with mock.patch.object(similarity, "links", wraps=similarity.links) as search:
        seqtune.train(TABLE, folds=2, **QUICK | {"steps": 1})
    assert search.call_count == 1


def test_seeds_share_a_split_and_are_scored_as_one():
    truth = np.array(TABLE["y"]) > 0.5
    table = TABLE | {"y": truth.astype(int)}
    run, alone = seqtune.train(table, seeds=2, seed=5, **QUICK), seqtune.train(table, seed=5, **QUICK)
    members = [run.path / f"seed-{seed}" for seed in (5, 6)]
    assert len({(path / "split.tsv").read_text() for path in (run.path, alone.path, *members)}) == 1
    assert weights_of(alone) == weights_of(members[0]) != weights_of(members[1])
    chances = [np.array(column(path / "predictions/test.csv", "p_1"), float) for path in (run.path, *members)]
    assert chances[0] == pytest.approx((chances[1] + chances[2]) / 2)
    rows = [int(name) - 1 for name in column(run.path / "predictions/test.csv", "id")]
    assert run.metrics["test"]["auroc"] == pytest.approx(metrics.roc_auc_score(truth[rows], chances[0]))
    assert [member["name"] for member in run.result["seeds"]["members"]] == ["seed-5", "seed-6"]
    assert seqtune.train(table, model=run, **QUICK).result["steps"] == 4


def test_a_parents_recipe_repeats_it():
    run = seqtune.train(write_csv("a.csv", TABLE), folds=2, **QUICK)
    assert weights_of(seqtune.train(recipe=run.path / "recipe.yaml", out="again", quiet=True)) == weights_of(run)


@pytest.mark.parametrize("members", [{"folds": 2}, {"seeds": 2}])
@pytest.mark.parametrize("task", ["tokens", "seq2seq", "multilabel"])
def test_every_kind_of_label_is_gathered(task, members):
    dna = sequences(40, shortest=6, longest=9)
    labels = {
        "tokens": ["x" * len(dna[0]), *(row.translate(str.maketrans("ACGT", "wssw")) for row in dna[1:])],
        "seq2seq": [row[:2] for row in dna],
        "multilabel": ["rare", *(";".join(sorted(set(row[:2]))) for row in dna[1:])],
    }
    table = {"sequence": dna, "y": labels[task]}
    flags = QUICK | {"steps": 1, "baselines": True, "task": task, "model": "scratch:tiny"}
    run = seqtune.train(table, **flags, **members)
    assert run.result["comparison"]["split"] == "test"
    [row] = seqtune.predict(run, dna[:1], quiet=True)["predictions"]
    assert 0 <= row["spread"] <= 1
    assert seqtune.evaluate(run, table, quiet=True)["metrics"].keys() == run.metrics["test"].keys()


def test_language_models_of_several_seeds_hold_out_the_same_blocks():
    Path("a.txt").write_text("\n".join(sequences(60)))
    run = seqtune.train("a.txt", task="mlm", model="scratch:tiny", seeds=2, steps=1, quiet=True)
    held_out = [
        checks.prepare(
            dataset_of("a.txt", {"data.split_seed": 0}, task="mlm", model="scratch:tiny", seed=seed), None, False
        )
        for seed in (0, 1)
    ]
    first, second = (each.encoded.pack(each.held_out(2)).tokens.tolist() for each in held_out)
    assert first == second
    losses = [member["metrics"]["test"]["loss"] for member in run.result["seeds"]["members"]]
    assert run.metrics["test"]["loss"] == pytest.approx(np.mean(losses))
    assert seqtune.evaluate(run, "a.txt", quiet=True)["rows"] == 60
