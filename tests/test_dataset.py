"""From columns to alphabet, task, labels and split."""

from collections import Counter

import numpy as np
import pytest
from helpers import RESIDUES, dataset_of, gc_table, sentences, sequences, write_csv
from hypothesis import given
from hypothesis import strategies as st

from seqtune import UserError, splits
from seqtune.data import alphabets
from seqtune.data.alphabets import Cleaner

NAN = float("nan")


def labelled(*labels, **flags):
    """A CSV file whose rows repeat these labels."""
    column = list(labels) * 6
    write_csv("a.csv", {"sequence": sequences(len(column)), "y": column})
    return dataset_of("a.csv", **{"target": "y", "split": "none"} | flags)


def counts(notices):
    return {notice.code: notice.count for notice in notices}


@pytest.mark.parametrize(
    ("cells", "alphabet"),
    [
        (sequences(20), "dna"),
        (["ACgtac", "A C G T", "ACGTRY"], "dna"),
        (sequences(20, "ACGU"), "rna"),
        (sequences(20, RESIDUES), "protein"),
        ([" ".join(row).lower() for row in sequences(20, RESIDUES)], "protein"),
        (["NA", "NAN", "NULL", "MKJL", "MKT*"], "protein"),
        (sentences(20), "text"),
        (["the cat sat", "a rat ate it"], "text"),
        (["CC(=O)Oc1ccccc1C(=O)O", "C1CCCCC1"], "text"),
        (["这是一个句子"], "text"),
    ],
)
def test_alphabet_is_judged_from_the_whole_column(cells, alphabet):
    assert alphabets.detect(cells) == alphabet


@pytest.mark.parametrize(
    ("alphabet", "cells", "cleaned", "notices"),
    [
        ("dna", ["ACgtac", "A C G T"], ["ACGTAC", "ACGT"], {}),
        ("dna", ["acgu", "ACGT"], ["ACGT", "ACGT"], {"rna-as-dna": 1}),
        ("dna", ["ACGTRY", "NN"], ["ACGTRY", "NN"], {"unknown-letters": 2}),
        ("protein", ["M K TA Y", "MUK"], ["MKTAY", "MUK"], {"unknown-letters": 1}),
        ("protein", ["MKT*", "MKA"], ["MKT", "MKA"], {"final-stop": 1}),
        ("protein", ["MKT*", "MK*T"], ["MKT*", "MK*T"], {"inner-stop": 2}),
        ("text", ["Keep  My Case"], ["Keep  My Case"], {}),
    ],
)
def test_cleaning_counts_what_it_changes(alphabet, cells, cleaned, notices):
    result, found = Cleaner.fit(alphabet, [cells]).clean(cells, str)
    assert (result, counts(found)) == (cleaned, notices)


@pytest.mark.parametrize(
    ("cell", "message"), [("ACGT7A", '"ACGT7A" has "7" at position 5'), ("", "the input .* is empty")]
)
def test_a_bad_sequence_is_refused_with_its_line(cell, message):
    table = gc_table(30)
    table["sequence"][7] = cell
    with pytest.raises(UserError, match=f"a.csv, line 9: {message}"):
        dataset_of(write_csv("a.csv", table), target="y")


def test_input_is_found_among_ids_categories_and_numbers():
    extra = {"id": [f"gene{i}" for i in range(200)], "batch": ["AAAC", "GGTA"] * 100, "reads": list(range(200))}
    assert dataset_of(extra | {"utr": sequences(200), "y": gc_table()["y"]}, target="y").recipe.data.inputs == ("utr",)
    assert dataset_of(extra | {"note": sentences(200), "y": gc_table()["y"]}, target="y").recipe.data.inputs == (
        "note",
    )


def test_names_are_not_taken_for_proteins_nor_notes_for_short_peptides():
    authors = [
        f"{a} {b}"
        for a in ("Michael", "Alice", "Henry", "Grace", "Emily")
        for b in ("Smith", "Miller", "Davis", "Clark", "Lewis")
    ]
    y, peptides = gc_table(25)["y"], sequences(25, RESIDUES, 5, 5)
    assert dataset_of({"note": sentences(25), "author": authors, "y": y}, target="y").recipe.data.inputs == ("note",)
    with pytest.raises(UserError, match="several columns"):
        dataset_of({"cdr": peptides, "source": sentences(25), "y": y}, target="y")
    table = {"cdr": peptides, "antigen": sequences(25, RESIDUES), "y": y}
    assert dataset_of(table, target="y", split="group:antigen").recipe.data.inputs == ("cdr",)


def test_a_placeholder_in_most_rows_does_not_turn_numbers_into_classes():
    with pytest.raises(UserError, match='line 2: column "y" holds "ND"'):
        labelled("ND", "ND", "ND", "ND", 0.1, 0.2, 0.3)


def test_two_possible_inputs_are_not_guessed_between():
    with pytest.raises(UserError, match=r'could be the input: "other", "sequence"'):
        dataset_of({"other": sequences(200, seed=1)} | gc_table(), target="y")


def test_a_misspelt_column_lists_those_found():
    with pytest.raises(
        UserError, match=r'no column "sequense".\nDid you mean "sequence"\? Its columns are "sequence", "y"'
    ):
        dataset_of(gc_table(), target="y", input="sequense")


@pytest.mark.parametrize(
    ("labels", "task", "names"),
    [
        ([0.3, 1.7], "regression", ["y"]),
        (range(40), "regression", ["y"]),
        ([1, 2], "classification", ["1", "2"]),
        ([35, -1, 4], "classification", ["-1", "4", "35"]),
        (["0", "1", "1.0"], "classification", ["0", "1"]),
        (["NA", "EU", "AS"], "classification", ["AS", "EU", "NA"]),
        (["yes, often", "no, never"], "classification", ["no, never", "yes, often"]),
        (["a;b", "a", "c; b"], "multilabel", ["a", "b", "c"]),
        (['["a", "b"]', "['c']", "[]"], "multilabel", ["a", "b", "c"]),
        (["[0, 1, 1]", "[1, 0, 0]"], "multilabel", ["1", "2", "3"]),
    ],
)
def test_task_and_names_come_from_the_target(labels, task, names):
    dataset = labelled(*labels)
    assert (dataset.recipe.task, dataset.label_map.names) == (task, names)
    assert dataset.counts()["train"] == 6 * len(labels)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0.3, "NaN", "", "NA", 1.5], [[0.3], [NAN], [NAN], [NAN], [1.5]]),
        ([0, "NaN", "", "NA", 1], [[0], [NAN], [NAN], [NAN], [1]]),
        (["a", "NaN", "", "null", "b"], [[0], [NAN], [NAN], [NAN], [1]]),
        (["a;b", "", "nan", "", "[]", "a"], [[1, 1], [NAN] * 2, [NAN] * 2, [NAN] * 2, [0, 0], [1, 0]]),
    ],
)
def test_missing_labels_are_counted_and_never_read_as_zero(labels, expected):
    dataset = labelled(*labels)
    np.testing.assert_array_equal(dataset.labels[: len(labels)], expected)
    assert counts(dataset.notices) == {"missing-target": 18}
    assert dataset.counts()["train"] == 6 * len(labels) - 18


@pytest.mark.parametrize("cell", [">100", "inf", "1e999", "high", "1,234"])
@pytest.mark.parametrize("others", [[0.3, 1.7, 2.5], [0, 1, 1]])
def test_a_stray_value_among_numbers_is_named_and_makes_no_classes(cell, others):
    with pytest.raises(UserError, match=f'a.csv, line 5: column "y" holds "{cell}".*6 such rows'):
        labelled(*others, cell)


def test_classes_that_look_alike_are_reported():
    assert labelled("caf\u00e9", "cafe\u0301", "tea").label_map.names == ["caf\u00e9", "tea"]
    assert counts(labelled("tea", "Tea", "tea.", "milk").notices) == {"similar-classes": 3}


def test_the_task_flag_overrules_the_guess():
    assert labelled(1, 2, "X", task="classification").label_map.names == ["1", "2", "X"]
    assert labelled(1, 2, 3, task="regression").label_map.mean == [2]
    assert labelled("1,2", "2", "3", task="multilabel").label_map.names == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("labels", "message"), [(["a"], "every training row"), ([0.5], "two different"), ([""], "no training")]
)
def test_targets_with_nothing_to_learn_are_refused(labels, message):
    with pytest.raises(UserError, match=message):
        labelled(*labels)


def test_several_targets_are_numbers_or_yes_and_no():
    table = {"sequence": sequences(4), "a": [0, 1, None, 1], "b": ["yes", "no", "no", None], "c": [0.5, 2, 1, 3]}
    assert dataset_of(table, target=["a", "b"], split="none").recipe.task == "multilabel"
    dataset = dataset_of(table, target=["a", "c"], split="none")
    assert (dataset.recipe.task, dataset.counts()["train"]) == ("regression", 4)


def test_scaling_and_classes_are_learned_from_training_rows_only():
    table = {
        "sequence": sequences(4),
        "y": [1.5, 2.5, 100, 900],
        "c": list("abac"),
        "set": ["Train", "training", "dev", "test"],
    }
    assert dataset_of(table, target="y", split="column:set").label_map.mean == [2]
    dataset = dataset_of(table, target="c", split="column:set")
    assert dataset.label_map.names == ["a", "b"]
    assert 'the class "c" (1 row)' in dataset.notices[0].message


def test_split_is_80_10_10_stratified_and_seeded():
    table = {"sequence": sequences(1000), "y": ["rare"] * 50 + ["common"] * 950}
    dataset = dataset_of(table, target="y")
    assert dataset.counts() == {"train": 800, "valid": 100, "test": 100}
    assert Counter(dataset.split[:50].tolist()) == {0: 40, 1: 5, 2: 5}
    assert (dataset.split == dataset_of(table, target="y").split).all()
    assert (dataset.split != dataset_of(table, target="y", seed=1).split).any()


def test_copies_and_reverse_complements_stay_in_one_split():
    dna = sequences(100)
    rows = dna + [row.lower() for row in dna] + [alphabets.reverse_complement(row) for row in dna]
    dataset = dataset_of({"sequence": rows, "y": np.arange(300) / 7}, target="y")
    assert (dataset.split.reshape(3, 100) == dataset.split[:100]).all()
    assert counts(dataset.notices) == {"conflicting-labels": 100}


@given(st.lists(st.integers(1, 60), min_size=4, max_size=40), st.integers(0, 9))
def test_groups_are_never_divided_and_every_part_gets_one(sizes, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    split = splits.hold_out(groups, None, [splits.VALID, splits.TEST], seed)
    assert len(set(zip(groups, split, strict=True))) == len(sizes)
    assert set(split) == {0, 1, 2}


def test_group_column_keeps_its_groups_whole():
    genes = [f"g{row % 20}" for row in range(200)]
    dataset = dataset_of(gc_table() | {"gene": genes}, target="y", split="group:gene")
    assert len(set(zip(genes, dataset.split, strict=True))) == 20
    assert dataset.counts() == {"train": 160, "valid": 20, "test": 20}


def test_ready_made_files_hold_out_only_what_they_lack():
    train, other = write_csv("a.csv", gc_table(100)), write_csv("b.csv", gc_table(30, seed=1))
    assert dataset_of(train, target="y", valid=other).counts() == {"train": 100, "valid": 30, "test": 0}
    assert dataset_of(train, target="y", test=other).counts() == {"train": 90, "valid": 10, "test": 30}


def test_copies_of_training_rows_in_a_test_file_are_counted():
    train, valid = write_csv("a.csv", gc_table(100)), write_csv("v.csv", gc_table(10, seed=2))
    test = {name: column + gc_table(9, seed=1)[name] for name, column in gc_table(3).items()}
    assert counts(dataset_of(train, target="y", valid=valid, test=write_csv("b.csv", test)).notices) == {
        "duplicates": 3
    }


def test_split_column_is_offered_and_its_values_are_checked():
    table = gc_table(4) | {"set": ["train", "train", "test", "val"]}
    assert "split-column-unused" in counts(dataset_of(table, target="y").notices)
    table["set"][2] = "holdout"
    with pytest.raises(UserError, match='row 3: column "set" holds "holdout"'):
        dataset_of(table, target="y", split="column:set")


@pytest.mark.parametrize(
    ("path", "flags", "expected"),
    [
        ("gue_prom_300_tata/train.csv.gz", {"target": "label"}, ("classification", "dna", 4904)),
        ("amyloid_dms/amyloid_data.csv.gz", {"target": "y"}, ("regression", "protein", 16066)),
        ("dms_dnja1/singles_cv_folds.csv", {"target": "DMS_score"}, ("regression", "protein", 1215)),
        ("optimus_5utr/valid.csv", {"target": "rl", "input": "utr"}, ("regression", "dna", 320)),
        ("stsb/stsb-en-dev.csv", {"target": 3, "input": [1, 2]}, ("regression", "text", 1500)),
    ],
)
def test_public_files_read_as_they_are(public_data, path, flags, expected):
    dataset = dataset_of(public_data / path, **flags)
    assert (dataset.recipe.task, dataset.cleaner.alphabet, sum(dataset.counts().values())) == expected
