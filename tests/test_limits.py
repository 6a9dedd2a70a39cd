"""Past a limit, a file is refused before it fills memory. Damaged files get a message, never a traceback."""

import gzip
import os
import tracemalloc
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
import yaml
from helpers import dataset_of, gc_table
from hypothesis import given, settings
from hypothesis import strategies as st

from seqtune import UserError
from seqtune.data.readers import Hints, limits, read_chunks, read_table
from seqtune.data.readers.streams import open_text
from seqtune.data.writers import write_table
from seqtune.recipe.documents import parse_yaml

# For a longer search: SEQTUNE_FUZZ=5000 pytest tests/test_limits.py
fuzzing = settings(max_examples=int(os.environ.get("SEQTUNE_FUZZ", 40)))


@contextmanager
def refused(message, megabytes=30):
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


def test_a_gzip_bomb():
    Path("a.csv.gz").write_bytes(gzip.compress(b"A,1\n" * 2_500_000) * 500)  # 5 GB
    with refused("250 times its size"):
        read_table("a.csv.gz")


def test_a_long_line_is_no_row_but_can_be_streamed():
    with open("a.txt", "w") as file:
        file.writelines(["ACGT\n", *["ACGT" * 250_000] * 120])
    with refused("line 2: a line is longer than 50,000,000", megabytes=120):
        read_table("a.txt")
    with open_text("a.txt") as stream:
        assert sum(map(len, iter(lambda: stream.readline(1 << 20), ""))) == 120_000_005


def test_a_long_sequence():
    Path("a.fa").write_text(">a\nACGT\n>b\n" + ("ACGT" * 250 + "\n") * 10_001)
    with refused("line 3: .* limit for one row is 10,000,000"):
        read_table("a.fa")
    with pytest.raises(UserError, match="row 2: the sequence has 10,000,001"):
        dataset_of({"sequence": ["ACGT", "A" * (limits.SEQUENCE + 1)], "y": [0.5, 1]}, target="y")


@pytest.mark.parametrize("count", [30_000, 3_000_000])
def test_too_many_columns(count):
    Path("a.csv").write_text("," * count)
    with refused("more than 20,000 columns"):
        read_table("a.csv")


@pytest.mark.parametrize(("name", "form"), [("a.jsonl", "{}"), ("a.json", "[{}]")])
def test_deep_json(name, form):
    def read(levels):
        Path(name).write_text(form.format('{"a": ' + "[" * (levels - 1) + "]" * (levels - 1) + ', "b": []}'))
        return read_table(name)

    assert len(read(50)) == 1
    for levels in (51, 100_000):
        with refused("nested more than 50"):
            read(levels)


def test_a_workbook_with_one_far_cell():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "sequence", 1
    book.save("a.xlsx")
    with refused("cells reach XFD1048576"):
        read_table("a.xlsx")


@pytest.mark.parametrize(
    "members",
    [
        {"xl/worksheets/sheet1.xml": " " * 70_000_000},
        {
            "xl/sharedStrings.xml": f"<sst><si><t>{'A' * 1_000_000}</t></si></sst>",
            "xl/worksheets/sheet1.xml": '<c r="A1" t="s"><v>0</v></c>' * 5000,
        },
    ],
    ids=["zip", "shared-text"],
)
def test_a_workbook_that_expands(members):
    with zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with refused("250 times its size"):
        read_table("a.xlsx")


@pytest.mark.parametrize(("length", "rows"), [(1_000_000, 5000), (1, 9_000_000)])
def test_parquet_that_expands(length, rows):
    column = pyarrow.DictionaryArray.from_arrays(np.zeros(rows, np.int8), ["A" * length])
    pyarrow.parquet.write_table(pyarrow.table({"sequence": column}), "a.parquet", store_schema=False)
    with refused("250 times its size"):
        read_table("a.parquet")


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LAUGHS, "aliases stand for more than 100,000"),
        ("a: &a [*a]", "aliases stand for more than"),
        (CHAIN, "nested more than 50"),
        ("[" * 5000, "nested more than 50"),
        ("#" * 2_000_001, "larger than 2,000,000"),
        ("seed: 1\ntask: mlm\nseed: 2\n", 'line 3: the key "seed" is also on line 1'),
        ("data:\n\ttrain: a.csv\n", "(?s)line 2: .*spaces, not tabs"),
        ("data:\n  train: \u201ca.csv\u201d\n", "line 2: .* curly quotes"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("task:\u00a0mlm\nseed: 1\n", "no-break space"),
        ("a: 2024-13-45", "put it in quotes"),
        ("a: \x00", "UTF-8"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_yaml_is_refused(content, message):
    with refused(message):
        parse_yaml(content.encode(), "r.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ordinary_yaml_is_read_as_pyyaml_reads_it(encoding):
    text = "base: &base {lr: 0.1, name: 'é \u201cx\u201d'}\r\nother: {<<: *base, lr: 0.2}\r\n"
    assert parse_yaml(text.encode(encoding), "r.yaml") == yaml.safe_load(text)


def pieces(*words):
    return st.lists(st.sampled_from(words), max_size=30).map("".join)


@fuzzing
@given(pieces(*"[]{}:,-?'\"\n\t |>", ": ", "a", "&a ", "*a ", "<<: ", "!!int ", "!!bool ", "!!timestamp ", "0x", "1"))
def test_any_yaml_gives_pyyamls_value_or_a_message(text):
    with suppress(UserError):
        assert parse_yaml(text.encode(), "r.yaml") == yaml.safe_load(text)


def same_in_chunks_or_refused(path, hints):
    try:
        table = read_table(str(path), hints)
    except UserError as error:
        assert str(path.parent) in str(error)
        return
    assert all(len(column) == len(table) > 0 for column in table.columns)
    assert [line for chunk in read_chunks(str(path), hints, 2) for line in chunk.lines] == list(table.lines)
    with suppress(UserError):
        dataset_of(path, {"data.reference": hints.reference}, target="y", split="none")


@fuzzing
@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "fasta", "bed", "txt"])
@given(
    pieces(*",;\t\n\r\"'>#=[]{}:1. -\u2028é", "ACGT", "y", "sequence,y\n", '{"y": ', '[{"y": 1}', "c\t0\t2", "y=1\n"),
    st.sampled_from([None, True, False]),
    st.booleans(),
)
def test_any_text_gives_a_table_or_a_message(tmp_path_factory, suffix, text, header, asked):
    folder = tmp_path_factory.getbasetemp()
    (folder / "genome.fa").write_text(">c\nACGT\n")
    (path := folder / f"any.{suffix}").write_bytes(text.encode())
    same_in_chunks_or_refused(path, Hints(header, ["y"] * asked, asked, str(folder / "genome.fa")))


@fuzzing
@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "json", "parquet", "xlsx"])
@given(st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3))
def test_a_damaged_file_gives_a_table_or_a_message(tmp_path_factory, suffix, edits):
    whole = tmp_path_factory.getbasetemp() / f"whole.{suffix}"
    if not whole.exists():
        write_table(gc_table(8), whole)
    content = bytearray(whole.read_bytes())
    for place, length, new in edits:
        content[place % len(content) : place % len(content) + length] = new
    (path := whole.with_name(f"damaged.{suffix}")).write_bytes(content)
    same_in_chunks_or_refused(path, Hints())
