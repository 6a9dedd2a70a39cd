"""Who is held out, and what the audit says about it."""

import random
from collections import Counter

import families
import numpy as np
import pytest
from families import dna, mutate, planted, protein
from helpers import codes, dataset_of, gc_table, sequences, write_csv
from hypothesis import given
from hypothesis import strategies as st

from seqtune import UserError, splits
from seqtune.data.alphabets import BASES, RESIDUES, reverse_complement
from seqtune.data.readers.memory import from_memory
from seqtune.notices import as_json
from seqtune.recipe import DataSettings
from seqtune.splits import TEST, TRAIN, VALID, shares

PARENT = protein(random.Random(0), 60)


def table(rows):
    return {"sequence": rows, "y": [round(0.1 + row / 7, 3) for row in range(len(rows))]}


def warnings(dataset):
    return codes(as_json(dataset.notices))


def brought(train, test, valid=None):
    files = {"test": write_csv("t.csv", table(test)), "valid": write_csv("v.csv", table(valid or sequences(5, seed=9)))}
    return dataset_of(write_csv("a.csv", table(train)), target="y", **files)


def assign(rows, source=None, saved=None, **settings):
    tables = {"train": [source or from_memory({"sequence": rows})], "valid": [], "test": []}
    given = np.zeros(len(rows), int)
    return splits.assign(splits.Request(0, DataSettings(**settings), tables, [rows], "dna", given, None, saved))


def variant(*places):
    letters = list(PARENT)
    for place, choice in places:
        letters[place] = RESIDUES.replace(PARENT[place], "")[choice]
    return "".join(letters)


def positions_of(row):
    return {place for place, letter in enumerate(row) if letter != PARENT[place]}


def whole(groups, labels):
    return len(set(zip(groups, labels, strict=True))) == len(set(groups))


def test_copies_are_compared_after_cleaning():
    dataset = brought(["ACGT", "AACG", "GGGA", "TTTA"], ["acgu", "CGTT", "CCAC"])
    assert warnings(dataset)["duplicates"] == 2
    assert dataset.assignment.exact_leaked[dataset.rows(TEST)].tolist() == [True, True, False]


def test_a_peptide_that_occurs_twice_goes_to_one_split_and_its_labels_are_compared():
    rows = ["KLAKLAK", *sequences(60, RESIDUES, 7, 7), "KLAKLAK"]
    for seed in range(12):
        dataset = dataset_of(table(rows), target="y", seed=seed)
        assert dataset.split[0] == dataset.split[-1]
        assert warnings(dataset)["conflicting-labels"] == 1


def test_exact_and_near_copies_in_a_test_file_are_counted_and_marked():
    rng = random.Random(0)
    train, novel = [dna(rng, 200) for _ in range(100)], [dna(rng, 200) for _ in range(10)]
    near = [mutate(rng, row, 0.1, BASES) for row in train[3:7]] + [reverse_complement(train[7][100:] + dna(rng, 100))]
    dataset = brought(train, [*train[:3], *near, *novel, mutate(rng, novel[0], 0.05, BASES)])
    found, test = dataset.assignment, dataset.rows(TEST)
    assert (warnings(dataset)["duplicates"], warnings(dataset)["near-duplicates"]) == (3, 5)
    assert np.flatnonzero(found.exact_leaked).tolist() == test[:3].tolist()
    assert np.flatnonzero(found.leaked).tolist() == test[:8].tolist()
    assert found.similarity[test[:8]] == pytest.approx([1] * 3 + [0.9] * 4 + [0.5], abs=0.05)
    assert (np.isnan(found.similarity) == (dataset.split == TRAIN)).all()
    assert found.groups[test[8]] == found.groups[test[-1]]
    assert len(set(found.groups[test])) == len(test) - 1


@pytest.mark.parametrize(
    ("folder", "suffix", "copies"), [("gue_prom_300_tata", ".csv", 6), ("gue_prom_core_all", ".csv.gz", 43)]
)
def test_the_copies_in_gue_are_found(public_data, folder, suffix, copies):
    files = {part: str(public_data / folder / (name + suffix)) for part, name in (("valid", "dev"), ("test", "test"))}
    assert warnings(dataset_of(public_data / folder / "train.csv.gz", target="label", **files))["duplicates"] == copies


def test_a_random_split_is_audited_and_grouped_like_one_that_was_brought():
    rows, family = planted(families.dna_copies(80), 300)
    split, family = assign(rows, split="random"), np.array(family)
    held_out = split.parts != TRAIN
    assert (split.leaked == (held_out & np.isin(family, family[~held_out]))).all()
    assert split.leaked.sum() > 40
    assert len(set(split.groups[held_out])) <= len(set(family[held_out])) + 1


def test_test_rows_given_for_validation_are_called_out():
    rows = sequences(40, seed=1)
    assert warnings(brought(sequences(50), rows, rows))["test-used-for-validation"] == 40
    assert "test-used-for-validation" not in warnings(brought(sequences(50), rows, [rows[0], *sequences(9, seed=2)]))


@pytest.mark.parametrize(
    "rows",
    [list(dict.fromkeys(sequences(600, BASES, 9, 9))), [variant((place % 60, place // 60)) for place in range(600)]],
    ids=["nine bases", "one parent"],
)
def test_where_all_rows_are_alike_only_copies_leak(rows):
    rows = random.Random(0).sample(rows, len(rows))
    dataset = brought(rows[:400], rows[398:500], rows[500:])
    assert dataset.assignment.leaked.sum() <= 3
    assert "near-duplicates" not in warnings(dataset)
    assert len(set(dataset.groups[dataset.rows(TEST)])) >= 100


def test_scans_of_two_parents_do_not_flag_every_row():
    rng = random.Random(0)
    parents = [protein(rng, 80), protein(rng, 120)]
    rows = [mutate(rng, parents[row % 2], 0.05, RESIDUES) for row in range(300)]
    dataset = brought(rows[:200], rows[199:260], rows[260:])
    assert warnings(dataset) == {"duplicates": 1, "conflicting-labels": 1, "one-family": 1}
    assert dataset.assignment.leaked.sum() == 1
    assert len(set(dataset.groups[dataset.rows(TEST)])) == 2


def test_very_short_rows_fall_back_and_say_why():
    split = assign(sequences(500, BASES, 9, 9))
    [notice] = split.notices
    assert (notice.code, "too short" in notice.message) == ("split-fallback", True)
    assert np.bincount(split.parts).tolist() == [400, 50, 50]


@pytest.mark.parametrize("how", ["auto", "position"])
def test_single_mutants_are_split_by_position(how):
    rows = [variant((place, choice)) for place in range(60) for choice in range(5)]
    dataset = dataset_of(table(rows), target="y", split=how)
    assert (dataset.split.reshape(60, 5) == dataset.split[::5, None]).all()
    assert dataset.counts() == {"train": 240, "valid": 30, "test": 30}
    assert warnings(dataset) == {"split-by-position": 60}


def test_each_held_out_multiple_mutant_has_a_position_that_training_lacks():
    rng = random.Random(0)
    rows = [variant(*((rng.randrange(60), rng.randrange(19)) for _ in range(rng.randint(1, 3)))) for _ in range(900)]
    dataset = dataset_of(table([PARENT, *rows]), target="y")
    seen = set().union(*(positions_of(dataset.inputs[0][row]) for row in dataset.rows(TRAIN)))
    assert all(positions_of(dataset.inputs[0][row]) - seen for row in np.flatnonzero(dataset.split != TRAIN))
    assert dataset.split[0] == TRAIN
    assert np.bincount(dataset.split) / 901 == pytest.approx([0.8, 0.1, 0.1], abs=0.025)


def test_deletions_count_as_mutations_of_their_position():
    rows = [variant((place, choice)) for place in range(60) for choice in range(3)]
    alone = [place for place in range(1, 59) if PARENT[place] not in (PARENT[place - 1], PARENT[place + 1])]
    dataset = dataset_of(table(rows + [PARENT[:place] + PARENT[place + 1 :] for place in alone]), target="y")
    assert (dataset.groups[180:] == dataset.groups[:180:3][alone]).all()


def test_a_library_of_three_sites_cannot_be_split_by_position():
    rows = [variant((5, a), (6, b), (30, c)) for a in range(6) for b in range(6) for c in range(5)]
    dataset = dataset_of(table(rows), target="y")
    assert warnings(dataset) == {"split-fallback": 1}
    assert dataset.counts() == {"train": 144, "valid": 18, "test": 18}


def test_position_is_refused_for_unrelated_rows():
    with pytest.raises(UserError, match="variants of one parent"):
        dataset_of(gc_table(), target="y", split="position")


def test_variant_pairs_stay_with_their_wild_type():
    rng = random.Random(0)
    wild = [row for row in (dna(rng, 80) for _ in range(40)) for _ in range(5)]
    pairs = {"wild": wild} | table([mutate(rng, row, 0.02, BASES) for row in wild])
    dataset = dataset_of(pairs, target="y", input=["wild", "sequence"])
    assert dataset.groups.tolist() == np.repeat(range(40), 5).tolist()


def test_pairs_with_one_wild_type_are_split_by_position():
    pairs = {"wild": [PARENT] * 120} | table([variant((place // 2, place % 2)) for place in range(120)])
    assert warnings(dataset_of(pairs, target="y", input=["wild", "sequence"])) == {"split-by-position": 60}


def test_text_pairs_that_share_a_sentence_stay_together_in_either_order():
    rng = random.Random(0)
    first, second, third = ([families.reworded(rng)[0] for _ in range(50)] for _ in range(3))
    dataset = dataset_of({"a": first + third} | table(second + first), target="y", input=["a", "sequence"])
    assert dataset.groups.tolist() == [*range(50)] * 2


def test_classes_keep_their_shares_when_families_mix_them():
    rng = random.Random(0)
    groups = np.repeat(np.arange(600), [rng.choice([1, 2, 3, 9]) for _ in range(600)])
    strata = rng.choices("abc", (80, 15, 5), k=len(groups))
    parts = splits.hold_out(groups, strata, [VALID, TEST], 0)
    for name, count in Counter(strata).items():
        assert np.bincount(parts[np.array(strata) == name]) == pytest.approx(count * np.array([0.8, 0.1, 0.1]), abs=3)


@pytest.mark.parametrize("size", [1, 2])
def test_many_small_classes_fill_the_held_out_parts_and_all_train(size):
    strata = [str(row // (3 * size)) for row in range(300 * size)]
    parts = splits.hold_out(np.arange(300 * size) // size, strata, [VALID, TEST], 0)
    assert np.bincount(parts) / size == pytest.approx([240, 30, 30], abs=8)
    assert {strata[row] for row in np.flatnonzero(parts == TRAIN)} == set(strata)


@given(st.lists(st.integers(1, 40), min_size=5, max_size=40), st.integers(2, 5), st.integers(0, 9))
def test_folds_never_divide_a_group_and_none_is_empty(sizes, count, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    folds = shares.folds(groups, random.Random(seed).choices("ab", k=len(groups)), count, seed)
    assert whole(groups, folds)
    assert set(folds) == set(range(1, count + 1))


def test_each_fold_is_tested_once_over_the_same_groups():
    rows, family = planted(families.dna_copies(60), 300)
    first = assign(rows, folds=5)
    assert np.bincount(first.folds).tolist() == [0, *[60] * 5]
    assert ((first.parts == TEST) == (first.folds == 1)).all()
    for fold in (2, 5):
        split = assign(rows, folds=5, fold=fold)
        assert ((split.parts == TEST) == (first.folds == fold)).all()
        assert (split.groups == first.groups).all()
        assert (split.parts == VALID).sum() == 24
        assert whole(family, split.parts)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"folds": 3, "fold": 4}, "data.fold is 4"),
        ({"fold": 1}, "not set"),
        ({"folds": 3, "split": "none"}, "--split none"),
        ({"folds": 30}, "only 20 groups"),
    ],
)
def test_folds_that_cannot_be_are_refused(settings, said):
    with pytest.raises(UserError, match=said):
        assign(sequences(20), **settings)


@pytest.mark.parametrize(("chromosomes", "method"), [(20, "by chromosome"), (2, "related rows kept together")])
def test_intervals_are_split_by_chromosome_if_there_are_enough(chromosomes, method):
    rows, names = sequences(200), [f"chr{row % chromosomes}" for row in range(200)]
    source = from_memory({"chrom": names, "sequence": rows})
    source.is_bed = True
    split = assign(rows, source)
    assert split.method == method
    assert whole(names, split.parts) == (chromosomes == 20)
    assert ["2 chromosomes" in notice.message for notice in split.notices] == [True] * (chromosomes == 2)
    assert len(set(split.groups[split.parts == TEST])) == 20


def test_a_class_that_is_one_family_is_missed_in_the_test_set_and_that_is_said():
    rng = random.Random(0)
    parent = dna(rng, 100)
    rows = [mutate(rng, parent, 0.05, BASES) for _ in range(60)] + [dna(rng, 100) for _ in range(200)]
    dataset = dataset_of({"sequence": rows, "y": ["one"] * 60 + ["many"] * 200}, target="y")
    [notice] = dataset.notices
    assert (notice.code, '"one"' in notice.message) == ("uneven-split", True)


def test_a_saved_split_is_kept_and_audited():
    rows, _ = planted(families.dna_copies(60), 90)
    old, new = assign(rows, split="random"), assign(rows)
    resumed = assign(rows, saved=(old.parts, old.groups))
    assert (resumed.parts == old.parts).all()
    assert (resumed.groups == old.groups).all()
    assert (resumed.leaked == old.leaked).all()
    assert (assign(rows, saved=(old.parts[1:], old.groups[1:])).parts == new.parts).all()


@given(st.lists(st.text("ACGT", min_size=1, max_size=30), min_size=1, max_size=25))
def test_any_rows_get_a_split_that_keeps_copies_together(rows):
    split = assign(rows)
    assert whole(rows, split.parts)
    assert (split.parts == TRAIN).any()
    assert not split.exact_leaked.any()


def torn(dataset, family_of_row):
    return sum(len(set(dataset.split[np.equal(family_of_row, family)])) > 1 for family in set(family_of_row))


def changed_at(parent, places, rng, letters):
    return "".join(rng.choice(letters.replace(each, "")) if n in places else each for n, each in enumerate(parent))


@pytest.mark.parametrize("flags", [{}, {"folds": 5}])
def test_one_giant_family_does_not_tear_the_others(flags):
    rng = random.Random(0)
    parents, family_of_row = [dna(rng, 100) for _ in range(21)], [0] * 450 + list(range(1, 21)) * 3
    rows = [changed_at(parents[family], rng.sample(range(100), 5), rng, BASES) for family in family_of_row]
    assert torn(dataset_of(table(rows), target="y", split="similarity", **flags), family_of_row) == 1


def test_a_held_out_family_keeps_its_one_cluster():
    rng = random.Random(0)
    rows = [changed_at(each, rng.sample(range(100), 5), rng, BASES) for each in [dna(rng, 100) for _ in range(10)] * 20]
    assert len(set(dataset_of(table(rows), target="y").groups)) == 10


def test_short_peptides_stay_with_their_near_copies():
    rng = random.Random(0)
    parents = [protein(rng, 12) for _ in range(300)]
    rows = parents + [changed_at(each, rng.sample(range(12), 2), rng, RESIDUES) for each in parents]
    assert torn(dataset_of(table(rows), target="y"), list(range(300)) * 2) <= 3


@pytest.mark.parametrize("changes", [1, 2])
def test_controls_in_a_scan_are_shared_out_like_other_rows(changes):
    rng = random.Random(0)
    scan = [changed_at(PARENT, rng.sample(range(60), changes), rng, RESIDUES) for _ in range(900)]
    rows = {"sequence": scan + [protein(rng, 60) for _ in range(20)], "y": ["variant"] * 900 + ["control"] * 20}
    dataset = dataset_of(rows, target="y")
    assert "position" in dataset.assignment.method
    assert Counter(dataset.split[900:].tolist())[TRAIN] >= 14
