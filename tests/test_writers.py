"""What seqtune writes: text stays text, numbers stay numbers, and all of it reads back."""

import io
import json
import os
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
from helpers import read_csv
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from seqtune import UserError
from seqtune.data.readers import Hints, read_table
from seqtune.data.writers import TableWriter, write_table

SUFFIXES = ["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]
TEXTS = ["-MKT", "=1+1", "'=1+1", "'tis", "@SUM(A1)", "#N/A", "007", "a\x1bb", "_x0041_", "a\rb", 'a"\tb']


@pytest.mark.parametrize("zipped", ["", ".gz"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_chunks_read_back_as_written(suffix, zipped):
    path = Path(f"a.{suffix}{zipped}")
    with TableWriter(path) as writer:
        for text in TEXTS:
            writer.write({"=text": [text], "y": [-2.5]})
        assert not path.exists()
    table = read_table(str(path))
    assert (table.text("=text"), table.text("y")) == (TEXTS, ["-2.5"] * len(TEXTS))
    assert os.listdir() == [path.name]


@settings(max_examples=30)
@pytest.mark.parametrize("suffix", SUFFIXES)
@given(st.lists(st.text("=+-@'a,;\t\n\r\"é ", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5))
def test_any_text_reads_back(tmp_path_factory, suffix, cells):
    # With tabs and line breaks in one cell, TSV can also be read as unquoted rows.
    assume(suffix != "tsv" or not any("\t" in cell and len(cell.splitlines()) > 1 for cell in cells))
    path = tmp_path_factory.getbasetemp() / f"any.{suffix}"
    write_table({"text": cells, "y": range(len(cells))}, path)
    assert read_table(str(path), Hints(columns=["text"])).text("text") == cells


def test_csv_has_no_formula_and_its_numbers_are_untouched():
    cells = ["=1+1", "@SUM(A1)", "-2+3", "-2.5", "+1e-3", "-", "plain"]
    [notice] = write_table({"=name": cells}, Path("a.csv"))
    assert [row["'=name"] for row in read_csv("a.csv")] == ["'=1+1", "'@SUM(A1)", "'-2+3", *cells[3:]]
    assert (notice.code, notice.count) == ("formula-escaped", 4)
    assert [(notice.code, notice.count) for notice in read_table("a.csv", Hints(True)).notices] == [
        ("apostrophe-removed", 4)
    ]


def test_xlsx_cells_are_text_or_numbers():
    write_table({"=a": ["=1+1"], "b": ["#N/A"], "id": ["007"], "y": ["-0.50"], "p": [0.25]}, Path("a.xlsx"))
    names, cells = openpyxl.load_workbook("a.xlsx").active.iter_rows()
    assert {cell.data_type for cell in names} == {"s"}
    expected = [("=1+1", "s"), ("#N/A", "s"), ("007", "s"), (-0.5, "n"), (0.25, "n")]
    assert [(cell.value, cell.data_type) for cell in cells] == expected


def test_parquet_types_fit_every_chunk():
    with TableWriter(Path("a.parquet")) as writer:
        writer.write({"late": [None], "wider": [1], "csv": ["3"], "mixed": ["1"], "flags": [[0, 1]]})
        writer.write({"late": [0.5], "wider": [1.5], "csv": [""], "mixed": ["a"], "flags": [None]})
    expected = {"late": [None, 0.5], "wider": [1, 1.5], "csv": [3, None], "mixed": ["1", "a"], "flags": [[0, 1], None]}
    assert pyarrow.parquet.read_table("a.parquet").to_pydict() == expected
    assert pd.read_parquet("a.parquet")["late"].dtype == float


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failure_leaves_the_old_file(suffix):
    path = Path(f"a.{suffix}")
    path.write_text("old")
    with pytest.raises(UserError, match="Later rows have the columns"), TableWriter(path) as writer:
        writer.write({"a": [1]})
        writer.write({"b": [1]})
    assert (os.listdir(), path.read_text()) == ([path.name], "old")


def test_a_sequence_that_excel_would_cut_is_refused():
    with pytest.raises(UserError, match=r'"sequence" .* 32,767'):
        write_table({"sequence": ["A" * 32_768]}, Path("a.xlsx"))


def test_a_stream_is_written_and_left_open():
    with TableWriter(stream := io.StringIO(), ".json") as writer:
        for cells in ([], [1, float("nan")], [3]):
            writer.write({"a": cells})
    assert json.loads(stream.getvalue()) == [{"a": 1}, {"a": None}, {"a": 3}]
