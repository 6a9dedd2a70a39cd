"""Relatives are found, and strangers are left apart."""

import random
import shutil
from collections import defaultdict

import families
import numpy as np
import pytest
from families import dna, mutate, planted, protein
from helpers import dataset_of
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from seqtune import UserError
from seqtune.data.alphabets import BASES, RESIDUES, reverse_complement
from seqtune.splits import TEST, TRAIN, clusters
from seqtune.splits.similarity import NearestTraining, links


def split_of(rows, sets=None, **flags):
    return dataset_of({"sequence": rows, "y": np.arange(len(rows)) / 7}, sets, target="y", **flags).assignment


def share_divided(groups, labels):
    seen = defaultdict(set)
    for group, label in zip(groups, labels, strict=True):
        seen[group].add(label)
    return np.mean([len(each) > 1 for each in seen.values()])


@pytest.mark.parametrize("name", [name for name in families.FAMILIES if "40%" not in name])
def test_planted_families_stay_whole_and_apart(name):
    alphabet, make = families.FAMILIES[name]
    rows, family = planted(make, 900)
    split = split_of(rows, alphabet=alphabet)
    assert share_divided(family, split.groups) <= 0.01
    assert share_divided(split.groups, family) <= 0.01
    assert share_divided(split.groups, split.parts) == 0
    assert np.bincount(split.parts) / len(rows) == pytest.approx([0.8, 0.1, 0.1], abs=0.01)


def test_a_few_large_families_stay_whole():
    rng = random.Random(0)
    parents = [dna(rng, 150) for _ in range(10)]
    split = split_of([mutate(rng, parent, 0.05, BASES, gaps=0.05) for parent in parents for _ in range(100)])
    assert (split.parts.reshape(10, 100) == split.parts[::100, None]).all()
    assert np.bincount(split.parts).tolist() == [800, 100, 100]


def test_a_fragment_and_an_isoform_join_their_protein():
    rng = random.Random(0)
    whole = [protein(rng, 600) for _ in range(40)]
    rows = whole + [row[200:280] for row in whole] + [row[:100] + row[250:] for row in whole]
    assert (split_of(rows).groups == np.tile(np.arange(40), 3)).all()


_LEFT, _RIGHT, _OTHER = (dna(random.Random(seed), 45) for seed in range(3))
_SCAFFOLD = protein(random.Random(0), 120)
STRANGERS = {
    "random": lambda rng: dna(rng, 100),
    "AT-rich": lambda rng: "".join(rng.choices(BASES, (9, 1, 1, 9), k=200)),
    "poly-A tails": lambda rng: dna(rng, rng.randint(30, 50)) + "A" * rng.randint(60, 120),
    "microsatellites": lambda rng: dna(rng, 25) + rng.choice(["CA", "CAG", "GATA"]) * 40 + dna(rng, 25),
    "runs of N": lambda rng: dna(rng, 100) + "N" * rng.choice([0] * 9 + [300]) + dna(rng, 20),
    "adapters": lambda rng: _LEFT + dna(rng, 30) + _RIGHT,
    "adapters, inserts of any length": lambda rng: _LEFT + dna(rng, rng.randint(25, 60)) + _RIGHT,
    "adapters with errors": lambda rng: mutate(rng, _LEFT + dna(rng, 40) + _RIGHT, 0.02, BASES, gaps=0),
    "two libraries": lambda rng: rng.choice([_LEFT, _OTHER]) + dna(rng, 30) + _RIGHT,
    "a constant middle": lambda rng: dna(rng, 15) + _LEFT + _RIGHT + dna(rng, 15),
    "tags and linkers": lambda rng: "MHHHHHHSSGLVPRGSH" + protein(rng, rng.randint(20, 60)) + "GGGGS" * 4,
    "one scaffold": lambda rng: _SCAFFOLD[:90] + protein(rng, 15) + _SCAFFOLD[90:],
    "poly-Q": lambda rng: protein(rng, rng.randint(20, 40)) + "Q" * 50 + protein(rng, 30),
    "a prompt": lambda rng: (
        "Read the review below and say whether it is kind or unkind. " * 4 + families.reworded(rng)[0]
    ),
}


@pytest.mark.parametrize("name", STRANGERS)
def test_strangers_do_not_chain(name):
    rng = random.Random(0)
    split = split_of([STRANGERS[name](rng) for _ in range(500)])
    assert split.method == "related rows kept together"
    assert len(set(split.groups)) >= 490


def test_relatives_are_found_between_adapters():
    rows, family = planted(families.dna_siblings(120), 300)
    split = split_of([_LEFT + row + _RIGHT for row in rows])
    assert share_divided(family, split.groups) == share_divided(split.groups, family) == 0


def test_identity_sets_how_alike_relatives_are():
    rows, _ = planted(families.homologues(200, 200, 0.7), 100)
    assert len(set(split_of(rows, {"data.identity": 0.6}).groups)) == 50
    assert len(set(split_of(rows, {"data.identity": 0.8}).groups)) == 100


def test_a_tiled_genome_is_cut_into_stretches():
    genome = dna(random.Random(0), 100_100)
    split = split_of([genome[start : start + 200] for start in range(0, 100_000, 100)])
    assert [notice.code for notice in split.notices] == ["split-fallback"]
    beside_training = np.convolve(split.parts == TRAIN, [1, 0, 1], "same") > 0
    assert (split.leaked == (beside_training & (split.parts != TRAIN))).all()
    assert split.leaked.sum() <= 20
    assert 80 <= (split.parts == TEST).sum() <= 120


def test_one_dense_cluster_falls_back_and_flags_no_row():
    rng = random.Random(0)
    parent = protein(rng, 200)
    split = split_of([mutate(rng, parent, 0.3, RESIDUES)[rng.randrange(60) :] for _ in range(200)])
    [notice] = split.notices
    assert "200 of 200 rows" in notice.message
    assert np.bincount(split.parts).tolist() == [160, 20, 20]
    assert len(set(split.groups)) == 200
    assert not split.leaked.any()


@pytest.mark.parametrize(("alphabet", "letters"), [("dna", BASES), ("protein", RESIDUES)])
def test_nearest_training_row_agrees_with_comparing_every_pair(alphabet, letters):
    rng = random.Random(0)
    parents = ["".join(rng.choices(letters, k=150)) for _ in range(40)]
    training = [mutate(rng, parent, 0.08, letters) for parent in parents for _ in range(4)]
    asked = [mutate(rng, rng.choice(training), rng.uniform(0, 0.1), letters) for _ in range(60)]
    nearest = NearestTraining(training, alphabet)
    identity, index = nearest.query(asked)
    truth = np.array([[Levenshtein.normalized_similarity(row, other) for other in training] for row in asked])
    assert (index == truth.argmax(axis=1)).all()
    assert identity == pytest.approx(truth.max(axis=1), abs=0.02)
    assert nearest.query(asked[7:8])[0] == identity[7]


def test_nearest_training_row_of_copies_strangers_and_nothing():
    training = [dna(random.Random(seed), 100) for seed in range(30)]
    asked = [training[3], reverse_complement(training[4]), training[5][50:] + "N" * 50, dna(random.Random(99), 100), ""]
    identity, index = NearestTraining(training, "dna").query(asked)
    assert identity[[0, 1, 2, 4]].tolist() == [1, 1, 0.5, 0]
    assert index[[0, 1, 2, 4]].tolist() == [3, 4, 5, -1]
    assert identity[3] < 0.6
    assert NearestTraining([], "dna").query(training[:1])[1].tolist() == [-1]
    assert len(NearestTraining(training, "dna").query([])[0]) == 0


@given(st.sampled_from([("dna", "ACGTN"), ("protein", "ACQX*"), ("text", "ab é語\0.")]), st.data())
def test_any_rows_can_be_searched(kind, data):
    alphabet, letters = kind
    rows = data.draw(st.lists(st.text(letters, max_size=60), min_size=1, max_size=14))
    assert links(rows, alphabet).max(initial=0) < len(rows)
    identity, _ = NearestTraining(rows[:7], alphabet).query(rows)
    assert (identity[:7] == 1).all()
    assert ((identity >= 0) & (identity <= 1)).all()


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), min_size=1, max_size=40))
def test_clusters_are_scipys_connected_components(pairs):
    pairs = np.array(pairs)
    _, expected = connected_components(coo_array((np.ones(len(pairs)), pairs.T), (30, 30)), directed=False)
    assert (np.unique(clusters.connected(30, pairs), return_inverse=True)[1] == expected).all()
    pieces = clusters.pieces(30, pairs, 3)
    assert share_divided(pieces, expected) == 0
    assert np.bincount(pieces).max() <= 6


@pytest.mark.skipif(not shutil.which("mmseqs"), reason="MMseqs2 is not installed")
@pytest.mark.parametrize("make", [families.homologues(100, 200, 0.6), families.dna_copies(200)])
def test_mmseqs2_is_used_when_asked(make):
    rows, family = planted(make, 60)
    split = split_of(rows, {"data.cluster_with": "mmseqs2"})
    assert "MMseqs2" in split.method
    assert share_divided(family, split.groups) == share_divided(split.groups, family) == 0


def test_mmseqs2_is_refused_where_it_cannot_run(monkeypatch, tmp_path):
    with pytest.raises(UserError, match="this is text"):
        split_of(planted(families.reworded, 20)[0], {"data.cluster_with": "mmseqs2"})
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="apt install mmseqs2"):
        split_of(planted(families.dna_copies(60), 20)[0], {"data.cluster_with": "mmseqs2"})
