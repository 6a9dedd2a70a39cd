"""Files as people have them."""

import gzip
import json
from pathlib import Path

import pytest
from helpers import dataset_of, gc_table, write_csv
from hypothesis import given
from hypothesis import strategies as st

from seqtune import UserError
from seqtune.data.readers import Hints, read_table
from seqtune.data.writers import write_table

TABLE = gc_table(30)
ROWS = list(zip(TABLE["sequence"], TABLE["y"], strict=True))
CSV = "sequence,y\n" + "".join(f"{sequence},{y}\n" for sequence, y in ROWS)
FASTA = "".join(f">s{i} y={y} note=a b\n{s[:11]}\n{s[11:]}\n\n" for i, (s, y) in enumerate(ROWS)).rstrip()
SAME_DATA = {
    "a.csv.gz": gzip.compress(CSV.encode()),
    "gzipped-but-misnamed.csv": gzip.compress(CSV.encode()),
    "a.tsv": CSV.replace(",", "\t").encode(),
    "tabs.csv": CSV.replace(",", "\t").encode(),
    "excel.csv": CSV.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode.txt": CSV.replace(",", "\t").encode("utf-16"),
    "old-mac.csv": CSV.replace("\n", "\r").encode(),
    "loose.csv": CSV.replace("sequence,y", " Sequence , Y").replace("\n", "\n,\n\n").encode(),
    "lower.csv": CSV.lower().encode(),
    "a.jsonl": "\n".join(json.dumps({"sequence": s, "y": y}) for s, y in ROWS).encode(),
    "a.fasta": FASTA.encode(),
    "a.fa.gz": gzip.compress(FASTA.replace("\n", "\r\n").encode()),
}


def table_of(name, content, **hints):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(name, Hints(**hints))


@pytest.mark.parametrize("name", SAME_DATA)
def test_every_format_gives_the_same_data(name):
    Path(name).write_bytes(SAME_DATA[name])
    dataset = dataset_of(name, target="header:y" if ".fa" in name else "y")
    assert dataset.inputs == [TABLE["sequence"]]
    assert dataset.labels[:, 0].tolist() == TABLE["y"]
    assert dataset.fingerprint() == dataset_of(TABLE, target="y").fingerprint()


@pytest.mark.parametrize(
    ("content", "header"),
    [
        (CSV, True),
        (CSV.partition("\n")[2], False),
        ("A man is here.,A man was there.,2.5\nA cat.,A dog.,1\n", False),
        ("ACGTACGT\nGGGTTTAA\n", False),
        ("SEQUENCE\nMKTAYIAK\nGGSGGS\n", True),
        ("PEPTIDE\nMKTAYIAK\nGGSGGS\n", True),
        ("MKTsAYIAK\nMKTAYIAKQ\nGGSLLKWE\n", False),
        ("acgtrACGT\nACGTACGT\n", False),
        ("ACGT1ACGT\nACGTACGT\n", False),
        ("ACGTACGT,>100\nGGGTTTAA,5\n", False),
        ("nice,pos\nawful,neg\nfine,pos\n", False),
    ],
)
def test_header_row_is_recognised(content, header):
    table = table_of("a.csv", content)
    assert (table.header, len(table), table.notices) == (header, content.count("\n") - header, [])


def test_a_header_guessed_without_evidence_is_reported_and_can_be_overruled():
    assert [notice.code for notice in table_of("a.csv", "nice\nawful\n").notices] == ["header-guessed"]
    assert table_of("a.csv", "nice\nawful\n", header=False).text("1") == ["nice", "awful"]


def test_rows_keep_the_line_on_which_they_start():
    table = table_of("a.csv", 'text,y\n"two\nlines",1\n\nnext,2\n')
    assert table.text("text") == ["two\nlines", "next"]
    assert table.where(1) == "a.csv, line 5"


def test_a_blank_line_in_a_single_column_is_a_row():
    assert table_of("a.csv", 'sequence\nACGT\n\nGGCC\n""\n\n').text("1") == ["ACGT", "", "GGCC", ""]


def test_commas_in_a_list_of_sentences_are_not_separators():
    lines = ["Awful, the plot was very long", "Good, and it was short too"]
    assert table_of("a.txt", "\n".join(lines)).columns == [lines]


def test_json_nan_is_missing_and_no_peptide():
    assert table_of("a.jsonl", '{"sequence": NaN}\n{"sequence": "NAN"}').text("sequence") == ["", "NAN"]


def test_a_description_may_follow_a_number_in_a_fasta_header():
    assert table_of("a.fa", ">a y=0.5 a kinase\nMK\n>b y=2\nMK").text("header:y") == ["0.5", "2"]


def test_words_left_out_of_a_fasta_label_are_reported():
    Path("a.fa").write_text(">a y=2.5\nMKLE\n>b y=10 nM\nMKPE\n>c y=10 uM\nMKQE\n")
    [notice] = dataset_of("a.fa", target="header:y", split="none").notices
    assert (notice.code, notice.count) == ("label-shortened", 2)
    assert '"10 nM", at a.fa, line 3' in notice.message


def test_a_carriage_return_in_a_cell_is_written_in_quotes(tmp_path):
    write_table({"text": ["a\rb"]}, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes() == b'text\n"a\rb"\n'


def test_stray_quotes_in_tsv_swallow_no_rows():
    assert table_of("a.tsv", 'text\ty\n"so he said\t1\nand left"\t0\n').text("text") == ['"so he said', 'and left"']
    assert table_of("a.tsv", 'text\ty\n"two\nlines"\t1\n"a ""b"""\t0\n').text("text") == ["two\nlines", 'a "b"']


def test_a_cell_may_hold_a_very_long_sequence():
    assert len(table_of("a.csv", f"sequence,y\n{'ACGT' * 100_000},1\n").text("sequence")[0]) == 400_000


def test_fasta_labels_come_from_headers_or_the_file_name():
    table = table_of("virus.v2.fasta", ">sp|P1|A OS=Homo sapiens GN=x|7\nMKT\n>b [OS=E. coli] [k=1]|8\nMK\n>c\nM\n")
    assert table.text("id") == ["sp|P1|A", "b", "c"]
    assert table.text("header:OS") == ["Homo sapiens", "E. coli", ""]
    assert table.text("header:last") == ["7", "8", ""]
    assert table.text("file") == ["virus"] * 3


def test_repeated_fasta_ids_are_named_and_both_kept():
    Path("a.fasta").write_text(">p1 y=1.5\nMKTAY\n>p2 y=2.5\nMKLLE\n>p1 y=3.5\nMEEPQ\n")
    dataset = dataset_of("a.fasta", target="header:y", split="none")
    assert dataset.inputs == [["MKTAY", "MKLLE", "MEEPQ"]]
    assert '"p1", at a.fasta, line 1 and a.fasta, line 5' in dataset.notices[0].message


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "a.csv: the file is empty"),
        ("a.csv", "sequence,y\n", "header but no rows"),
        ("a.csv", "sequence,y\nACGT,1\nACGT\n", 'line 3: "ACGT" has 1 cell, but line 1 has 2'),
        ("a.csv", "sequence,y\nACGT,1\nAC,GT,1\n", "line 3: .* has 3 cells"),
        ("a.csv", 'sequence,y\nACGT,1\n"ACGT,1\nGG,2\n', "line 3: the quotes"),
        ("a.csv", "sequence,y\nACGT,1\ncafé,2\n".encode("latin-1"), "line 3: byte 0xe9"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-30], "cut short"),
        ("a.xlsx", b"PK\x03\x04\0\0", "not an xlsx workbook"),
        ("a.jsonl", '{"a": 1}\n{"a": \n', "line 2: .* not valid JSON"),
        ("a.jsonl", '{"a": 1}\n[1]\n', "line 2: .* not an object"),
        ("a.jsonl", '{"a": 1, "a": 2}\n', 'the key "a" occurs twice'),
        ("a.jsonl", '{"a": "\\ud800"}\n', "line 1: .* not valid JSON"),
        ("a.fasta", "ACGT\n>a\nACGT\n", "line 1: .* before any header"),
    ],
)
def test_broken_files_are_refused_with_their_line(name, content, message):
    with pytest.raises(UserError, match=message):
        table_of(name, content)


@given(st.lists(st.text('ab,;\t\n"é ', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=8))
def test_csv_cells_come_back_as_written(tmp_path_factory, cells):
    path = write_csv(tmp_path_factory.getbasetemp() / "cells.csv", {"text": cells, "y": range(len(cells))})
    assert read_table(path).text("text") == cells


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.parquet", "a.xlsx"])
def test_peptides_that_spell_missing_are_sequences(name):
    peptides = ["NA", "NAN", "NULL", "MKTAYIAK"]
    write_table({"peptide": peptides, "y": [0.5, 1, 2, 3]}, Path(name))
    assert dataset_of(name, target="y", split="none").inputs == [peptides]


def test_a_missing_test_file_is_named():
    with pytest.raises(UserError, match=r"tset\.csv: there is no such file"):
        dataset_of(write_csv("a.csv", TABLE), target="y", test="tset.csv")
