"""Libraries of variants of one parent."""

import json
import random

import numpy as np
import onnxruntime
import pytest
import tokenizers
import torch
import transformers
from helpers import RESIDUES, codes, job_of, sequences, stopping_at, weights_of, write_csv

import seqtune
from seqtune.data.stretch import Stretch
from seqtune.errors import Interrupted, UserError
from seqtune.training.loop import accumulate_gradients

[PARENT] = sequences(1, RESIDUES, 40, 40)
SITES = [5, 6, 31]
[LONG] = sequences(1, RESIDUES, 120, 120, seed=1)
NEAR, READ = [50, 51, 58], slice(41, 66)


def library(sites, count=120, most=2, parent=PARENT):
    draw, rows = random.Random(0), []
    for _ in range(count):
        letters = list(parent)
        for site in draw.sample(sites, most):
            letters[site - 1] = draw.choice(RESIDUES)
        rows.append("".join(letters))
    return {"sequence": rows, "y": [sum(map(row.count, "AVILM")) + 0.5 for row in rows]}


def changed(sequence, site):
    return sequence[: site - 1] + ("W" if sequence[site - 1] != "W" else "A") + sequence[site:]


def test_the_pooling_follows_the_training_rows(models):
    def chosen(data, sets=None, **flags):
        model = job_of(data, sets, target="y", **{"model": models["esm"]} | flags).recipe.model
        return model.pooling, model.parent, list(model.positions), model.standardise, model.head

    assert chosen(library(SITES)) == ("variable", PARENT, SITES, True, "mlp")
    assert chosen(library(range(1, 41))) == ("mutated", PARENT, [], True, "linear")
    assert chosen(library(range(1, 9), most=1), split="position")[0] == "mutated"
    unrelated = library(SITES) | {"sequence": sequences(120, RESIDUES, 40, 40)}
    for data, sets in ((unrelated, {}), (library(SITES), {"model.pooling": "mean"})):
        assert chosen(data, sets) == ("mean", None, [], False, "linear")
    with pytest.raises(UserError, match="not variants of one parent"):
        chosen(unrelated, {"model.pooling": "variable"})


@pytest.mark.parametrize("pooling", ["variable", "mutated"])
def test_the_vectors_are_the_states_of_the_right_residues(models, pooling):
    """Each row comes with where the sites now are, and where it differs."""
    rows = [
        (PARENT, SITES, []),
        (changed(changed(PARENT, 6), 20), SITES, [6, 20]),
        (PARENT[:10] + "*" + PARENT[10:], [5, 6, 32], [11]),
        (PARENT[:14] + PARENT[15:], [5, 6, 30], [15]),
    ]
    sets = {"model.pooling": pooling, "model.parent": PARENT.lower(), "model.positions": SITES}
    data = {"sequence": [row for row, _, _ in rows], "y": [0.5, 1, 2, 3]}
    job = job_of(data, sets, target="y", model=models["esm"])
    theirs = transformers.AutoModel.from_pretrained(models["esm"])
    [batch] = job.task.batch(job.examples, np.arange(4), 0, job.runtime.device).inputs
    for index, ours in enumerate(job.network(batch, headless=True)):
        states, (_, sites, differences) = theirs(batch.sequences(index, index + 1).tokens[None])[0][0], rows[index]
        expected = states[sites].mean(dim=0) if pooling == "variable" else states[differences].sum(dim=0)
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("max_length", [64, 26])
def test_the_head_sees_standardised_vectors_and_the_loss_stays_a_sum(models, max_length):
    job = job_of(library(SITES), target="y", model=models["esm"], max_length=max_length)
    [batch] = job.task.batch(job.examples, np.arange(120), 0, job.runtime.device).inputs
    seen = job.network.head.standardiser(job.network(batch, headless=True)).detach()
    assert seen.mean(dim=0).abs().max() < 1e-3
    assert seen.std(dim=0).numpy() == pytest.approx(1, abs=0.1)
    losses = []
    for job.token_budget in (10_000, 50):
        losses.append(float(accumulate_gradients(job, 1, np.arange(12))))
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_a_saved_model_keeps_its_sites_and_counts_rows_changed_elsewhere(models, cli):
    flags = {"target": "y", "model": models["esm"], "split": "random", "baselines": False, "quiet": True}
    run = seqtune.train(library(SITES, 300), steps=60, lr=3e-3, out="run", **flags)
    assert run.metrics["test"]["pearson"] > 0.8
    path = write_csv("new.csv", {"sequence": [changed(PARENT, 5), changed(PARENT, 20), PARENT[:-3], "MK"]})
    assert codes(cli("predict", "run", path, "--out", "said.csv", "--json").json["warnings"])["unpooled-mutations"] == 3


def test_a_scan_says_that_it_goes_beyond_the_pooled_positions(models):
    run = seqtune.train(library(SITES), target="y", model=models["esm"], split="random", steps=1, baselines=False)
    assert "unpooled-mutations" in codes(seqtune.variants(run, reference=PARENT, figure=False)["warnings"])


def test_only_close_sites_in_a_long_protein_are_read_as_a_stretch(models):
    def read(sites, sets=None, parent=LONG):
        job = job_of(library(sites, 40, parent=parent), sets, target="y", model=models["esm"])
        return job.recipe.model.margin, int(job.examples.encoded.lengths[0]) - 2

    assert read(NEAR) == (8, 25)
    assert read([2, 9]) == (8, 17)
    assert read([20, 90]) == (None, 120)
    assert read(NEAR, {"model.margin": "whole"}) == ("whole", 120)
    assert read(NEAR, {"model.margin": 0}) == (0, 9)
    assert read(NEAR, {"model.pooling": "variable"}) == (None, 120)  # as in a recipe saved without a margin
    assert read([*NEAR, 110], {"model.positions": NEAR}) == (None, 120)
    with pytest.raises(UserError, match="margin is for variants"):
        read(NEAR, {"model.pooling": "mean", "model.margin": 4})


def test_the_stretch_is_found_past_insertions_and_deletions():
    stretch = Stretch.around("ACDEFGHIKLMN", [6, 7], 2)
    for row, read, missed in (
        ("ACDEFWHIKLMN", "EFWHIK", False),
        ("ACDEFGWWHIKLMN", "EFGWWHIK", False),
        ("ACDFGHILMN", "FGHI", False),
        ("WWACDEFGHIKLMN", "EFGHIK", True),
        ("ADEFWHIKLM", "EFWHIK", True),
        ("ACDEFGHIKWLMN", "EFGHIK", True),
        ("AC", "C", True),
    ):
        assert (stretch.cut([row]), stretch.misses(row)) == ([read], missed), row


@pytest.mark.parametrize("letters", [RESIDUES, "ACGT"])
def test_the_stretch_is_found_beside_a_long_gap_and_between_two_that_cancel(letters):
    [parent] = sequences(1, letters, 265, 265, seed=2)
    stretch, draw = Stretch.around(parent, [39, 40, 41, 54], 8), random.Random(0)
    for _ in range(50):
        row = "".join(draw.choice(letters) if site in (39, 40, 41, 54) else old for site, old in enumerate(parent, 1))
        others = [
            row[:70],
            row[:66] + row[200:],
            row[25:],
            row[:9] + row[10:200] + "A" + row[200:],
            row[::-1][:40] + row,
        ]
        assert stretch.cut([*others, row[:58]]) == [row[30:62]] * 5 + [row[30:58]]


def test_a_stretch_that_was_chosen_for_another_library_is_refused(models):
    saved = {"model.pooling": "variable", "model.parent": LONG, "model.positions": NEAR, "model.margin": 8}
    with pytest.raises(UserError, match="most training rows differ"):
        job_of(library([100, 101, 108], 40, parent=LONG), saved, target="y", model=models["esm"])


def test_an_int8_export_takes_a_parent_beyond_its_limit_and_gives_nan_only_to_an_unfit_row(models):
    run = train_near(models, "run", max_length=64)
    rows = library(NEAR, 3, parent=LONG)
    seqtune.export(run, format="onnx", int8=True, data=rows, out="a.onnx", quiet=True)
    session = onnxruntime.InferenceSession("a.onnx")
    facts = session.get_modelmeta().custom_metadata_map
    assert json.loads(facts["seqtune_export"])["max_tokens"] == len(LONG) + 2
    tokenizer = tokenizers.Tokenizer.from_str(facts["tokenizer.json"])
    tokenizer.enable_padding()
    read = tokenizer.encode_batch([LONG[1:], *rows["sequence"], LONG[:20]])
    arrays = {"input_ids": [each.ids for each in read], "attention_mask": [each.attention_mask for each in read]}
    assert np.isnan(session.run(None, arrays)[0][:, 0]).tolist() == [True, False, False, False, True]


def train_near(models, out, cut=slice(None), **flags):
    data = library(NEAR, 40, parent=LONG)
    data["sequence"] = [row[cut] for row in data["sequence"]]
    flags |= {"target": "y", "model": models["esm"], "split": "none", "baselines": False, "quiet": True}
    return seqtune.train(data, steps=3, lr=3e-3, out=out, **flags)


@pytest.fixture(scope="module")
def near_run(models, tmp_path_factory):
    return train_near(models, tmp_path_factory.mktemp("near") / "run")


@pytest.mark.parametrize("method", ["full", "lora", "frozen"])
def test_a_stretch_trains_and_resumes_as_rows_cut_by_hand_would(models, method):
    with stopping_at(2), pytest.raises(Interrupted):
        train_near(models, "run", method=method)
    assert "stretch-read" in codes(train_near(models, "run", method=method).result["warnings"])
    train_near(models, "cut", READ, method=method)
    assert weights_of("run") == weights_of("cut")


@pytest.mark.filterwarnings("ignore::seqtune.DataWarning")
def test_changes_outside_the_stretch_are_counted_and_given_no_effect(near_run):
    rows = [LONG, changed(LONG, 41), LONG[3:], changed(LONG, 42), changed(LONG, 50)]
    model = seqtune.load(near_run)
    said = model.predict(rows)
    assert said[:3] == pytest.approx(said[0], abs=1e-5) and abs(said[4] - said[0]) > 1e-3
    table = {"sequence": rows, "y": [1.5, 2, 3, 4, 5]}
    for command in (seqtune.predict, seqtune.evaluate):
        found = codes(command(near_run, table, quiet=True)["warnings"])
        assert (found["unread-mutations"], found["unpooled-mutations"]) == (2, 1)

    scan = seqtune.variants(near_run, reference=LONG, figure=False, quiet=True)
    assert {row["position"] for row in scan["variants"] if row["score"] is not None} == set(range(42, 67))
    assert codes(scan["warnings"])["not-scored"] == 95 * 19
    for method in ("mutagenesis", "gradient"):
        result = seqtune.explain(near_run, [LONG[3:]], method=method, figure=False, quiet=True)
        assert [row["position"] for row in result["effects"] if row["effect"] is not None] == list(range(39, 64))
        assert codes(result["warnings"]).items() >= {"not-scored": 92, "unread-mutations": 1}.items()
    whole, shorter = model.embed([LONG, LONG[3:]], pool="none")
    assert np.flatnonzero(np.isfinite(whole[:, 0])).tolist() == list(range(41, 66))
    np.testing.assert_allclose(whole[3:], shorter, atol=1e-5)
