"""`seqtune split`."""

from collections import Counter
from pathlib import Path

import families
from helpers import codes, dataset_of, gc_table, read_csv, write_csv

from seqtune import splits
from seqtune.api.splitting import split


def test_it_writes_the_split_that_train_uses(cli):
    rows, _ = families.planted(families.dna_copies(60), 150)
    names = [f"r{row}" for row in range(150)]
    write_csv("a.csv", {"name": names, "sequence": rows, "y": ["", *"ab" * 74, "a"]})
    outcome = cli("split", "a.csv", "--target", "y", "--id", "name", "--seed", 3, "--out", "s.tsv", "--json")
    written, dataset = read_csv("s.tsv", delimiter="\t"), dataset_of("a.csv", target="y", id="name", seed=3)
    assert list(written[0]) == ["id", "split", "cluster"]
    assert [row["id"] for row in written] == names
    assert [row["split"] for row in written] == ["", *(splits.NAMES[part] for part in dataset.split[1:])]
    assert [int(row["cluster"]) for row in written] == dataset.groups.tolist()
    assert (outcome.json["rows"], outcome.json["clusters"]) == (dataset.counts(), 50)


def test_it_needs_no_target_and_prints_to_standard_output(cli):
    rows, family = families.planted(families.homologues(100, 200, 0.7), 100)
    Path("a.fasta").write_text("".join(f">p{row}\n{sequence}\n" for row, sequence in enumerate(rows)))
    outcome = cli("split", "a.fasta")
    header, *lines = (line.split(",") for line in outcome.out.splitlines())
    assert (header, lines[0][0]) == (["id", "split", "cluster"], "p0")
    assert Counter(line[1] for line in lines) == {"train": 80, "valid": 10, "test": 10}
    assert len({(each, *line[1:]) for each, line in zip(family, lines, strict=True)}) == 50
    assert "not stratified" in outcome.err


def test_a_validation_flag_is_followed_without_a_target():
    marks = {"set": ["train"] * 16 + ["test"] * 4, "validation": ["True"] * 5 + [""] * 15}
    assert split(gc_table(20) | marks, split="column:set", quiet=True)["rows"] == {"train": 11, "valid": 5, "test": 4}


def test_folds_add_a_column():
    result = split(gc_table(60), target="y", folds=3, quiet=True)
    assert Counter(row["fold"] for row in result["splits"]) == {1: 20, 2: 20, 3: 20}
    assert all((row["split"] == "test") == (row["fold"] == 1) for row in result["splits"])


def test_ready_made_files_are_audited_and_never_overwritten(cli):
    write_csv("a.csv", gc_table(50))
    before = Path(write_csv("t.csv", gc_table(4))).read_bytes()
    assert codes(cli("split", "a.csv", "--test", "t.csv", "--split", "none", "--json").json["warnings"]) == {
        "duplicates": 4,
        "unstratified": 1,
    }
    assert cli("split", "a.csv", "--test", "t.csv", "--out", "t.csv").status == 2
    assert Path("t.csv").read_bytes() == before
