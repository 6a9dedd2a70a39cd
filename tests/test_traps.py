"""Input that is only wrong, or only right, beside a model's tokenizer and length limit."""

from pathlib import Path

import pytest
from helpers import RESIDUES, codes, dataset_of, sequences

import seqtune
from seqtune import UserError
from seqtune.findings import examine


def findings_of(cells, model, **flags):
    table = {"sequence": cells, "y": [row / 4 + 0.1 for row in range(len(cells))]}
    return examine(dataset_of(table, target="y", model=model, split="none", **flags), False)


def tokens_of(cells, model):
    [tokens] = findings_of(cells, model).prepared.encoded.inputs
    return [tokens.ids[start:end].tolist() for start, end in zip(tokens.offsets, tokens.offsets[1:], strict=False)]


@pytest.mark.parametrize("family", ["esm", "protbert"])
def test_residues_are_one_token_each_however_they_are_spaced(models, family):
    words = Path(models[family], "vocab.txt").read_text().split()
    cells = ["MKTAYI", "M K T A Y I", "M K TA Y I", "GGSGGS"]
    expected = [[words.index(letter) for letter in cell.replace(" ", "")] for cell in cells]
    assert tokens_of(cells, models[family]) == expected


@pytest.mark.parametrize("family", ["esm", "protbert"])
def test_rare_residues_and_inner_stops_are_one_token_each_and_counted(models, family):
    cells = ["MKJL", "MBZUOX", "MK*T", *sequences(9, RESIDUES)]
    assert list(map(len, tokens_of(cells, models[family]))) == list(map(len, cells))
    warnings = findings_of(cells, models[family]).json["warnings"]
    assert codes(warnings) == {"unknown-letters": 2, "inner-stop": 1}
    assert any('"MK*T", at row 3' in warning["message"] for warning in warnings)


def test_case_spaces_and_u_give_the_same_dna_tokens():
    first, *others = tokens_of(["ACGTAC", "ACgtac", "A C G T A C", "ACGUAC"], "scratch:tiny")
    assert others == [first] * 3


def test_dna_and_protein_models_refuse_each_others_data(models, gc_run):
    with pytest.raises(UserError, match=r"looks like DNA, but .* is a protein model"):
        findings_of(sequences(20), models["esm"])
    with pytest.raises(UserError, match=r"looks like protein, but .* is a DNA model"):
        findings_of(sequences(20, RESIDUES), str(gc_run.path))


def test_mostly_unknown_tokens_are_refused(models):
    with pytest.raises(UserError, match="does not know 6 of the data's 6 tokens"):
        findings_of(["zebra quokka ibis", "okapi yak newt"], models["bert"])


def test_special_tokens_count_towards_the_limit(models):
    cells = [sequences(1, RESIDUES, length, length)[0] for length in (62, 63, 100)]
    cut = findings_of(cells, models["esm"], max_length=64, long="truncate").json
    assert (cut["too_long"], codes(cut["warnings"])) == ({"limit": 64, "rows": 2, "tokens_cut": 39}, {"truncated": 2})
    assert codes(findings_of(cells, models["esm"], max_length=64).json["warnings"]) == {"windowed": 2}


def test_a_row_with_one_of_two_targets_keeps_the_other():
    table = {"sequence": sequences(3), "a": [0.5, None, 2], "b": [1.5, 7, 3]}
    dataset = dataset_of(table, target=["a", "b"], split="none")
    assert (dataset.counts()["train"], dataset.labels[1, 1], dataset.label_map.mean[0]) == (3, 7, 1.25)


def test_enzyme_numbers_are_classes():
    table = {"sequence": sequences(20), "ec": ["1.1.1.1", "3.4.21"] * 10}
    assert seqtune.check(table, target="ec", quiet=True)["task"] == "classification"


def test_predict_keeps_a_leading_blank_line_and_names_a_repeated_id(gc_run):
    Path("a.txt").write_text("\nACGTACGT\n")
    assert [row["prediction"] is None for row in seqtune.predict(gc_run, "a.txt")["predictions"]] == [True, False]
    Path("a.fa").write_text(">p1\nACGT\n>p1\nGGCC\n")
    [message] = [each["message"] for each in seqtune.predict(gc_run, "a.fa")["warnings"] if "ids" in each["code"]]
    assert "line 1" in message and "line 3" in message


def test_a_test_set_of_one_class_is_called_out():
    table, test = ({"sequence": sequences(20, seed=len(y)), "y": list(y) * (20 // len(y))} for y in ("ab", "a"))
    assert "one-class" in codes(seqtune.train(table, target="y", test=test, steps=1, baselines=False).warnings)


def test_a_strand_in_the_wrong_column_is_pointed_out():
    Path("g.fa").write_text(f">c\n{sequences(1, shortest=400, longest=400)[0]}\n")
    Path("a.bed").write_text("".join(f"c\t{n * 20}\t{n * 20 + 20}\t{'+-'[n % 2]}\t{n / 7}\n" for n in range(20)))
    assert "strand-unread" in codes(seqtune.check("a.bed", reference="g.fa", target="score", quiet=True)["warnings"])
