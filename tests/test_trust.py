"""Intervals, similarity to training, both strands, and files that are read a chunk at a time."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import CPU, RESIDUES, codes, gc_table, job_of, read_csv, sequences, write_csv

import seqtune
from seqtune.api import streaming
from seqtune.data.alphabets import reverse_complement
from seqtune.data.tokenize import Template, Tokens
from seqtune.data.windows import PairsApart
from seqtune.infer import trust

QUICK = {"target": "y", "steps": 3, "baselines": False, "quiet": True}


def predictions(run, data, **options):
    return seqtune.predict(run, data, quiet=True, **options)["predictions"]


def test_an_interval_reaches_as_far_as_the_conformal_rank_of_the_validation_errors(gc_run):
    table, valid = gc_table(400), read_csv(gc_run.path / "predictions/valid.csv")
    errors = sorted(abs(float(row["prediction"]) - table["y"][int(row["id"]) - 1]) for row in valid)
    assert len(errors) == 40
    for coverage, rank in ((0.9, 37), (0.5, 21)):  # 41 * 0.9 and 41 * 0.5, rounded up
        [row] = predictions(gc_run, ["ACGT" * 7], coverage=coverage)
        margins = [row["upper"] - row["prediction"], row["prediction"] - row["lower"]]
        assert margins == pytest.approx([errors[rank - 1]] * 2, abs=1e-6)
    assert gc_run.load().predict_interval(["ACGT" * 7], coverage=0.5)[0] == pytest.approx([row["lower"], row["upper"]])
    result = seqtune.predict(gc_run, ["ACGT" * 7], coverage=0.99, quiet=True)
    assert (result["predictions"][0]["upper"], codes(result["warnings"])) == (None, {"no-interval": 1})
    with pytest.raises(seqtune.UserError, match="between 0 and 1"):
        predictions(gc_run, ["ACGT"], coverage=90)


@pytest.mark.parametrize(("rows", "trials"), [(19, 2000), (5000, 40)])
def test_intervals_cover_as_often_as_they_say(rows, trials):
    random, margins = np.random.default_rng(0), []
    for _ in range(trials):  # for errors that are uniform from 0 to 1, a margin is its own coverage
        errors = trust.residuals(random.random((rows, 1)), np.zeros((rows, 1)))
        margins += trust.Trust(residuals=errors).margins(0.9, []).tolist()
    assert np.mean(margins) == pytest.approx(0.9, abs=0.005)


def test_each_target_has_its_own_interval_and_an_input_column_keeps_its_name():
    table = gc_table(120)
    run = seqtune.train(table | {"z": [100 * y for y in table["y"]]}, **QUICK | {"target": ["y", "z"]})
    [row] = predictions(run, {"sequence": ["ACGT" * 7], "similarity": ["mine"]})
    added = ["prediction_y", "prediction_z", "lower_y", "lower_z", "upper_y", "upper_z", "seqtune_similarity"]
    assert (list(row), row["similarity"]) == (["sequence", "similarity", *added], "mine")
    assert row["upper_z"] - row["lower_z"] > 20 * (row["upper_y"] - row["lower_y"])


def mutated(sequence, places):
    return "".join("ACGT"["ACGT".index(base) - 1] if place in places else base for place, base in enumerate(sequence))


def test_rows_unlike_training_are_counted_by_what_validation_rows_were_like(gc_run):
    parents = sequences(10, shortest=100, longest=100)
    family = [mutated(parent, {place, place + 50}) for parent in parents for place in range(5, 45, 2)]
    run = seqtune.train(
        {"sequence": family + parents, "y": range(210)},
        split="none",
        valid={"sequence": [mutated(parent, {0, 99}) for parent in parents], "y": range(10)},
        **QUICK,
    )
    stranger = sequences(1, shortest=100, longest=100, seed=9)
    asked = [parents[0], reverse_complement(parents[1]), mutated(parents[2], {2, 60, 98}), *stranger]
    result = seqtune.predict(run, asked, quiet=True)
    same, other_strand, variant, unknown = (row["similarity"] for row in result["predictions"])
    assert same == other_strand == 1
    assert variant in (0.97, 0.95)  # to its parent, or to a sibling that the search met first
    assert unknown < 0.7
    assert codes(result["warnings"]) == {"far-from-training": 1}
    assert "row 4" in result["warnings"][0]["message"]
    # Where validation rows were strangers too, only a length is out of the ordinary.
    result = seqtune.predict(gc_run, [*sequences(20, seed=9), "ACGT" * 30], quiet=True)
    assert codes(result["warnings"]) == {"far-from-training": 1}


def test_the_stored_rows_are_bounded_and_can_be_left_out(monkeypatch, gc_run):
    assert "similarity" not in predictions(gc_run, ["ACGT"], similarity=False)[0]
    private = seqtune.train(gc_table(50), similarity=False, out="private", **QUICK)
    assert "similarity" not in predictions(private, ["ACGT"])[0]
    assert not list(Path("private").rglob("training-rows*"))
    monkeypatch.setattr(trust, "_MOST_ROWS", 15)
    result = seqtune.predict(seqtune.train(gc_table(50), **QUICK), gc_table(50), quiet=True)
    assert sum(row["similarity"] == 1 for row in result["predictions"]) == 15
    assert codes(result["warnings"])["similarity-sampled"] == 25


@pytest.mark.parametrize("name", ["trust.json", "training-rows.json.gz"])
def test_a_damaged_file_is_an_error_even_without_checksums(gc_run, name):
    shutil.copytree(gc_run.path / "model", "model")
    Path("model/checksums.json").unlink()
    Path("model", name).write_bytes(Path("model", name).read_bytes()[:50])
    with pytest.raises(seqtune.UserError, match=name):
        predictions("model", ["ACGT"])


def test_chunks_give_what_the_whole_file_gives(gc_run, monkeypatch):
    table = gc_table(50, seed=5)
    table["sequence"][::10] = [sequence.replace("T", "U") for sequence in table["sequence"][::10]]
    table["y"][8:16] = [""] * 8
    data = write_csv("a.csv", table)
    whole, scored = seqtune.predict(gc_run, data, quiet=True), seqtune.evaluate(gc_run, data, quiet=True)
    monkeypatch.setattr(streaming, "CHUNK_ROWS", 8)
    chunked = seqtune.predict(gc_run, data, quiet=True)
    assert chunked["predictions"] == [pytest.approx(row, abs=1e-5) for row in whole["predictions"]]
    assert codes(chunked["warnings"]) == codes(whole["warnings"]) == {"rna-as-dna": 5}
    again = seqtune.evaluate(gc_run, data, quiet=True)
    assert (again["rows"], codes(again["warnings"])) == (42, codes(scored["warnings"]))
    assert again["metrics"] == pytest.approx(scored["metrics"], abs=1e-5)
    low, high = again["intervals"]["mae"]
    assert low < again["metrics"]["mae"] < high


def test_rows_are_written_before_later_ones_are_read_but_a_file_is_whole_or_absent(gc_run, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_ROWS", 8)
    data, stream = write_csv("a.csv", {"sequence": [*sequences(20), "AC!T"]}), io.StringIO()
    for out in (stream, "p.csv"):
        with pytest.raises(seqtune.UserError, match="line 22"):
            seqtune.predict(gc_run, data, out=out, quiet=True)
    assert (len(stream.getvalue().splitlines()), Path("p.csv").exists()) == (17, False)


def test_intervals_of_a_genome_and_named_rows(gc_run, cli):
    [genome] = sequences(1, shortest=100, longest=100)
    Path("g.fa").write_text(f">chr1\n{genome}\n")
    Path("a.bed").write_text("chr1\t10\t40\ta\t0\t+\nchr1\t50\t80\tb\t0\t-\n")
    rows = cli("predict", gc_run.path, "a.bed", "--reference", "g.fa", "--json").json["predictions"]
    expected = gc_run.load().predict([genome[10:40], reverse_complement(genome[50:80])])
    assert [row["prediction"] for row in rows] == pytest.approx(expected)
    named = {"barcode": sequences(2, seed=1), "dna": [genome[10:40], genome[:30]]}
    assert predictions(gc_run, named, id="barcode")[0]["prediction"] == pytest.approx(expected[0])


def test_both_strands_are_the_mean_of_each(gc_run):
    dna, forward = sequences(6), gc_run.load()
    expected = (forward.predict(dna) + forward.predict(list(map(reverse_complement, dna)))) / 2
    assert [row["prediction"] for row in predictions(gc_run, dna, strands="both")] == pytest.approx(expected)


def test_a_long_pair_is_read_where_its_halves_differ():
    wild = np.arange(100, 200)
    variants = [np.where(wild == 180, 7, wild), np.delete(wild, 3), np.where(np.isin(wild, [110, 190]), 7, wild)]
    first, second = (Tokens(np.concatenate(rows), np.cumsum([0, *map(len, rows)])) for rows in ([wild] * 3, variants))
    ends = [np.array([1]), np.array([2])]
    pairs = PairsApart([first, second], Template(ends, [np.array([0])] * 2, [0]), 23, "window")
    assert pairs.pack(np.array([0])).tokens.tolist() == [1, *wild[70:91], 2, 1, *variants[0][70:91], 2]
    assert pairs.pack(np.array([1])).tokens.tolist() == [1, *wild[:21], 2, 1, *variants[1][:20], 2]
    assert set(pairs.pack(np.array([2])).tokens.tolist()) == {1, 2, 7, *wild[10:91]}
    assert [(notice.code, notice.count) for notice in pairs.notices(np.arange(3))] == [("windowed", 2), ("windowed", 1)]


def test_differences_that_lie_far_apart_all_count():
    wild = sequences(20, shortest=100, longest=100)
    table = {"a": wild, "b": [mutated(row, {5, 95}) for row in wild], "y": range(20)}
    model = seqtune.train(table, input=["a", "b"], max_length=30, split="none", **QUICK).load()
    pairs = [(wild[0], mutated(mutated(wild[0], {5, 95}), more)) for more in ((), {5}, {95})]
    with pytest.warns(seqtune.DataWarning, match="Nothing is cut"):
        assert len(set(model.predict(pairs).round(6))) == 3


def test_a_row_s_strand_depends_on_the_step_and_not_on_its_batch():
    job, rows = job_of(gc_table(200), target="y", strands="both"), np.arange(200)
    both = job.examples.encoded

    def read(rows, step):
        batch = job.task.batch(job.examples, rows, step, CPU).inputs[0]
        return [row.tolist() for row in np.split(batch.tokens.numpy(), batch.offsets[1:-1])]

    first = read(rows, 1)
    ways = [[each.pack(rows[[row]]).tokens.tolist() for each in (both.forward, both.reverse)] for row in rows]
    assert 70 < sum(own.index(tokens) for own, tokens in zip(ways, first, strict=True)) < 130
    assert read(rows[150:160], 1) == first[150:160]
    assert read(rows, 2) != first


def test_a_model_of_both_strands_is_scored_as_it_predicts():
    table = gc_table(100)
    run = seqtune.train(table, strands="both", **QUICK)
    rows = [int(row["id"]) - 1 for row in read_csv(run.path / "predictions/test.csv")]
    dna, truth = [table["sequence"][row] for row in rows], np.array(table["y"])[rows]
    said = run.load().predict(list(map(reverse_complement, dna)))
    assert run.metrics["test"]["mae"] == pytest.approx(np.abs(said - truth).mean(), rel=1e-4)
    scored = seqtune.evaluate(run, {"sequence": dna, "y": truth}, quiet=True)
    assert scored["metrics"] == pytest.approx(run.metrics["test"], abs=1e-5)
    assert run.load(strands="forward").predict(dna) != pytest.approx(said, abs=1e-5)
    with pytest.raises(seqtune.UserError, match="is for DNA"):
        seqtune.train(gc_table(50, letters=RESIDUES), strands="both", model="scratch:tiny", **QUICK)


def test_evaluate_counts_the_rows_that_the_run_was_trained_on():
    table = gc_table(40)
    run = seqtune.train(table, split="none", **QUICK)
    new = gc_table(10, seed=7)
    assert "duplicates" not in codes(seqtune.evaluate(run, new, quiet=True)["warnings"])
    new["sequence"][:2] = table["sequence"][0].lower(), reverse_complement(table["sequence"][1])
    assert codes(seqtune.evaluate(run, new, quiet=True)["warnings"])["duplicates"] == 2
