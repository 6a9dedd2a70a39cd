"""From columns to alphabet, task and labels."""

from pathlib import Path

import numpy as np
import pytest
from helpers import RESIDUES, dataset_of, gc_table, sentences, sequences, write_csv

from seqtune import UserError
from seqtune.data import alphabets
from seqtune.data.alphabets import Cleaner
from seqtune.data.labels import Target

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


def test_one_class_is_set_against_the_rest():
    table = {"sequence": sequences(8), "y": ["virus", "human", "plant", ""] * 2}
    dataset = dataset_of(table, {"data.positive_class": "Human"}, target="y", split="none")
    assert dataset.label_map.names == ["not human", "human"]
    np.testing.assert_array_equal(dataset.labels[:4, 0], [0, 1, 0, NAN])
    assert dataset.label_map.encode([Target("y", ["yeast", "human"], str)], []).tolist() == [[0], [1]]
    two = dataset_of(table | {"y": [0, 1] * 4}, {"data.positive_class": 0}, target="y", split="none")
    assert two.label_map.names == ["1", "0"]
    with pytest.raises(UserError, match='The classes are "human", "plant", "virus"'):
        dataset_of(table, {"data.positive_class": "mouse"}, target="y", split="none")


def test_free_text_is_a_seq2seq_target_but_row_names_are_not():
    table = {"text": sentences(40), "reply": sentences(40, seed=1), "gene": [f"ENSG{row:05}" for row in range(40)]}
    dataset = dataset_of(table, input="text", target="reply", split="none")
    generated = np.array([*table["reply"][:30], *["wrong"] * 10], dtype=object)
    assert dataset.recipe.task == "seq2seq"
    assert dataset.label_map.score(dataset.labels, generated) == {"exact_match": 0.75}
    with pytest.raises(UserError, match="looks like row names"):
        dataset_of(table, input="text", target="gene")


def test_seq2seq_leaves_out_and_counts_rows_that_lack_either_side():
    dataset = dataset_of({"in": ["a cat", None, "a dog", "a rat"], "out": ["NaN", "b", "", "null"]}, split="none")
    assert (dataset.recipe.task, dataset.rows(0).tolist()) == ("seq2seq", [0, 3])
    assert counts(dataset.notices) == {"target-guessed": 1, "empty-input": 1, "missing-target": 1}


def test_a_target_is_guessed_only_for_a_known_task():
    assert dataset_of(gc_table(), task="regression", split="none").recipe.data.targets == ("y",)
    with pytest.raises(UserError, match='The columns are "sequence", "y"'):
        dataset_of(gc_table())
    Path("a.txt").write_text("\n".join(sentences(5)))
    with pytest.raises(UserError, match="--task mlm"):
        dataset_of("a.txt")


def test_a_validation_flag_beside_the_split_column_is_followed():
    table = gc_table(4) | {"set": ["train", "train", "train", "test"], "validation": [None, True, False, None]}
    assert dataset_of(table, target="y", split="column:set").split.tolist() == [0, 1, 0, 2]


PER_RESIDUE = {"labels": "flip_secondary_structure/sampled.fasta.gz", "mask": "flip_secondary_structure/mask.fasta.gz"}


@pytest.mark.parametrize(
    ("path", "flags", "expected"),
    [
        ("gue_prom_300_tata/train.csv.gz", {"target": "label"}, ("classification", "dna", 4904, 0, 0)),
        ("amyloid_dms/amyloid_data.csv.gz", {"target": "y"}, ("regression", "protein", 16066, 0, 0)),
        ("dms_dnja1/singles_cv_folds.csv", {"target": "DMS_score"}, ("regression", "protein", 1215, 0, 0)),
        ("optimus_5utr/valid.csv", {"target": "rl", "input": "utr"}, ("regression", "dna", 320, 0, 0)),
        ("stsb/stsb-en-dev.csv", {"target": 3, "input": [1, 2]}, ("regression", "text", 1500, 0, 0)),
        ("cmudict_g2p/test.tsv", {"target": "phonemes"}, ("seq2seq", "text", 2000, 0, 0)),
        ("conala/conala-test.json", {"target": "snippet", "input": "rewritten_intent"}, ("seq2seq", "text", 477, 0, 0)),
        (
            "flip_gb1/three_vs_rest.csv.gz",
            {"target": "target", "split": "column:set"},
            ("regression", "protein", 2691, 299, 5743),
        ),
        (
            "flip_secondary_structure/sequences.fasta.gz",
            PER_RESIDUE | {"split": "column:set"},
            ("tokens", "protein", 9712, 1080, 364),
        ),
    ],
)
def test_public_files_read_as_they_are(public_data, path, flags, expected):
    flags = {name: str(public_data / value) if name in PER_RESIDUE else value for name, value in flags.items()}
    dataset = dataset_of(public_data / path, **{"split": "none"} | flags)
    assert (dataset.recipe.task, dataset.cleaner.alphabet, *dataset.counts().values()) == expected
