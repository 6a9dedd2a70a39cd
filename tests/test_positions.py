"""Labels for each residue, base or word, and the files that carry them."""

from pathlib import Path

import numpy as np
import pytest
from helpers import RESIDUES, dataset_of, sentences, sequences

from seqtune import UserError

FILES = {
    "a.fa": ">p1\nMKTA\n>p2\nmk\nle e\n>p3\nEEPQ\n>p4\nMLL\n",
    "labels.fa": (
        ">p3 SET=test VALIDATION=False\nCCHX\n>p1 SET=train VALIDATION=False\nHHEC\n"
        ">p2 SET=train VALIDATION=True\nEEE\nCC\n>p4 SET=train VALIDATION=False\nCCC\n"
    ),
    "mask.fa": ">p1\n0111\n>p2\n11111\n>p3\n1101\n>p4\n111\n",
}


def parallel(split="none", **changes):
    for name, content in FILES.items():
        old, new = changes.get(name.removesuffix(".fa"), ("", ""))
        Path(name).write_text(content.replace(old, new))
    return dataset_of("a.fa", {"data.labels": "labels.fa", "data.mask": "mask.fa"}, split=split)


@pytest.mark.parametrize("split", ["column:set", "column:SET", "column:header:SET"])
def test_parallel_files_are_joined_by_name(split):
    dataset = parallel(split)
    assert (dataset.recipe.task, dataset.label_map.names) == ("tokens", ["C", "E", "H"])
    assert dataset.split.tolist() == [0, 1, 2, 0]
    assert [part.tolist() for part in dataset.positions.row(0)] == [[2, 2, 1, 0], [False, True, True, True]]
    assert dataset.positions.counted(np.array([2])).tolist() == [0, 0, 3]
    assert {"validation-flag", "unseen-class"} <= {notice.code for notice in dataset.notices}


def test_the_saved_recipe_reads_the_same_data_and_the_mask_is_part_of_it():
    dataset = parallel("column:set")
    assert dataset_of([], dataset.recipe.flat()).fingerprint() == dataset.fingerprint()
    assert parallel("column:set", mask=("0111", "1111")).fingerprint() != dataset.fingerprint()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": ("HHEC", "HHE")}, 'a.fa, line 1: the input has length 4, but "HHE" has 3 labels'),
        ({"mask": ("0111", "01111")}, "length 4, .* has 5 mask values"),
        ({"mask": ("0111", "0121")}, 'the mask is "0121"'),
        ({"mask": (">p1\n0111\n", "")}, "labels but no mask"),
        ({"labels": (">p4", ">p1")}, 'labels.fa, line 8: the name "p1" is also at labels.fa, line 3'),
        ({"labels": (">p", ">q")}, "none of its names"),
    ],
)
def test_files_that_disagree_are_refused(changes, message):
    with pytest.raises(UserError, match=message):
        parallel(**changes)


def test_records_without_a_partner_are_counted():
    dataset = parallel(labels=(">p4", ">p5"))
    assert {notice.code: notice.count for notice in dataset.notices} == {"unused-labels": 1, "missing-target": 1}
    assert not dataset.positions.row(3)[1].any()


@pytest.mark.parametrize("spell", ["".join, " ".join, ",".join, list])
def test_a_column_of_labels_is_recognised_in_any_spelling(spell):
    proteins = sequences(30, RESIDUES)
    labels = [["1" if letter in "AVIL" else "0" for letter in protein] for protein in proteins]
    dataset = dataset_of({"sequence": proteins, "buried": list(map(spell, labels))}, target="buried", split="none")
    assert dataset.recipe.task == "tokens"
    assert dataset.positions.ids.tolist() == [int(label) for row in labels for label in row]


def test_words_have_labels_and_predictions_are_spelt_like_them():
    texts = sentences(30)
    tags = [" ".join("B-PET" if word in ("cat", "dog") else "O" for word in text.split()) for text in texts]
    dataset = dataset_of({"text": texts, "tags": tags}, target="tags", split="none")
    outputs = np.array([np.eye(2)[dataset.positions.row(row)[0]] for row in range(30)], dtype=object)
    assert dataset.label_map.columns(outputs) == {"prediction": tags}
    assert dataset.label_map.score(np.array([0, 1, 1, 1]), np.eye(2)[[0, 1, 1, 0]])["accuracy"] == 0.75


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["high", "weak"] * 20, "classification"),
        ([f"0.{n + 10}" for n in range(40)], "regression"),
        (list(range(1000, 1400, 10)), "regression"),
    ],
)
def test_labels_as_long_as_their_input_by_chance_are_not_per_residue(labels, task):
    table = {"peptide": sequences(40, RESIDUES, 4, 4), "y": labels}
    assert dataset_of(table, target="y", split="none").recipe.task == task
