"""Libraries of variants of one parent."""

import random

import numpy as np
import pytest
import torch
import transformers
from helpers import RESIDUES, codes, job_of, sequences, write_csv

import seqtune
from seqtune.errors import UserError
from seqtune.training.loop import accumulate_gradients

[PARENT] = sequences(1, RESIDUES, 40, 40)
SITES = [5, 6, 31]


def library(sites, count=120, most=2):
    draw, rows = random.Random(0), []
    for _ in range(count):
        letters = list(PARENT)
        for site in draw.sample(sites, most):
            letters[site - 1] = draw.choice(RESIDUES)
        rows.append("".join(letters))
    return {"sequence": rows, "y": [sum(map(row.count, "AVILM")) + 0.5 for row in rows]}


def changed(sequence, site):
    return sequence[: site - 1] + ("W" if sequence[site - 1] != "W" else "A") + sequence[site:]


def test_the_pooling_follows_the_training_rows(models):
    def chosen(data, sets=None, **flags):
        model = job_of(data, sets, target="y", **{"model": models["esm"]} | flags).recipe.model
        return model.pooling, model.parent, list(model.positions), model.standardise

    assert chosen(library(SITES)) == ("variable", PARENT, SITES, True)
    assert chosen(library(range(1, 41))) == ("mutated", PARENT, [], True)
    assert chosen(library(range(1, 9), most=1), split="position")[0] == "mutated"
    unrelated = library(SITES) | {"sequence": sequences(120, RESIDUES, 40, 40)}
    for data, sets in ((unrelated, {}), (library(SITES), {"model.pooling": "mean"})):
        assert chosen(data, sets) == ("mean", None, [], False)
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
