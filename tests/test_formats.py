"""Every format gives the same rows: whole or in chunks, zipped or not, from a path or a URL."""

import gzip
import io
import json
import os
import random
import tracemalloc
from pathlib import Path

import fsspec
import openpyxl
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
from helpers import dataset_of, gc_table, sequences

from seqtune import UserError
from seqtune.data.readers import Hints, read_chunks, read_table
from seqtune.data.readers.streams import format_of, open_text

TABLE = gc_table(30)
FRAME = pd.DataFrame(TABLE)
CSV = FRAME.to_csv(index=False)
ROWS = [list(TABLE), *FRAME.to_numpy().tolist()]
CHROMOSOMES = {"chr1": "".join(TABLE["sequence"]), "chr2": "AACCGGTTAC"}


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def intervals():
    start = 0
    for sequence, y in ROWS[1:]:
        yield f"chr1\t{start}\t{start + len(sequence)}\tpeak\t{y}\n"
        start += len(sequence)


FILES = {
    "a.csv": (CSV.encode(), "y"),
    "a.xlsx": (workbook(data=ROWS), "y"),
    "a.json": (FRAME.to_json(orient="records", indent=2).encode(), "y"),
    "a.jsonl": (FRAME.to_json(orient="records", lines=True).encode(), "y"),
    "a.parquet": (FRAME.to_parquet(row_group_size=11), "y"),
    "a.fasta": ("".join(f">s{i} y={y}\n{s}\n" for i, (s, y) in enumerate(ROWS[1:])).encode(), "header:y"),
    "a.bed": ("".join(intervals()).encode(), "score"),
    "a.txt": ("\n".join(TABLE["sequence"]).encode(), None),
}


@pytest.fixture(autouse=True)
def _genome(_own_working_folder):
    wrapped = {name: "\n".join(s[i : i + 7] for i in range(0, len(s), 7)) for name, s in CHROMOSOMES.items()}
    Path("genome.fa").write_text("".join(f">{name} a>b\n{bases.lower()}\n" for name, bases in wrapped.items()))


def table_of(name, content, **hints):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(name, Hints(reference="genome.fa", **hints))


@pytest.mark.parametrize("form", ["{}", "{}.gz", "memory://data/{}", "memory://data/{}.gz", "file://HERE/{}"])
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_data(name, form):
    (content, target), path = FILES[name], form.format(name).replace("HERE", os.getcwd())
    with fsspec.open(path, "wb", compression="infer") as file:
        file.write(content)
    if target is None:
        assert read_table(path).columns == [TABLE["sequence"]]
        return
    dataset = dataset_of(path, {"data.reference": "genome.fa"}, target=target, split="random")
    assert dataset.inputs == [TABLE["sequence"]]
    assert dataset.fingerprint() == dataset_of(TABLE, target="y", split="random").fingerprint()


@pytest.mark.parametrize("size", [1, 7, 30, 100])
@pytest.mark.parametrize("name", FILES)
def test_chunks_add_up_to_the_whole(name, size):
    whole = table_of(name, FILES[name][0])
    chunks = list(read_chunks(name, Hints(reference="genome.fa"), size))
    assert all(chunk.names == whole.names and 0 < len(chunk) <= size for chunk in chunks)
    assert [row for chunk in chunks for row in zip(chunk.lines, *chunk.columns, strict=True)] == list(
        zip(whole.lines, *whole.columns, strict=True)
    )


def test_a_key_of_the_last_record_is_a_column_of_the_first_chunk():
    Path("a.jsonl").write_text('{"a": 1}\n{"a": 2}\n{"b": 3}\n')
    assert [chunk.columns for chunk in read_chunks("a.jsonl", rows=2)] == [[[1, 2], [None, None]], [[None], [3]]]


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.fasta", "a.txt"])
def test_chunks_take_level_memory(name):
    rows = sequences(100, shortest=2000, longest=2000) * 150  # 30 MB
    text = {
        "a.csv": "sequence,y\n" + ",1\n".join(rows) + ",1",
        "a.json": json.dumps([{"sequence": row} for row in rows]),
        "a.fasta": ">a\n" + "\n>a\n".join(rows),
        "a.txt": "\n".join(rows),
    }
    Path(name).write_text(text[name])
    tracemalloc.start()
    count = sum(map(len, read_chunks(name, rows=200)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == len(rows)
    assert peak < 15e6


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_streams_unchanged_across_blocks(encoding):
    text = "".join(random.Random(0).choices("aé这\r\n", k=700_000))
    Path("a.txt.gz").write_bytes(gzip.compress(text.encode(encoding), 1))
    with open_text("a.txt.gz") as stream:
        assert "".join(iter(lambda: stream.read(999), "")) == text


def test_a_pipe_is_read():
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(FILES["a.parquet"][0]))
    os.close(writing)
    assert read_table(f"/dev/fd/{reading}").text("sequence") == TABLE["sequence"]
    os.close(reading)


@pytest.mark.parametrize(("url", "message"), [("memory://none.csv", "no such file"), ("nosuch://a.csv", "cannot read")])
def test_a_bad_url_is_named(url, message):
    with pytest.raises(UserError, match=f"{url}: .*{message}"):
        read_table(url)


@pytest.mark.parametrize(
    ("content", "columns", "expected"),
    [
        ("one\ttwo\nthree\tfour\n", [], "text"),
        ("one\ttwo\nthree\tfour\n", ["2"], "delimited"),
        ("nice\nawful\n", ["review"], "text"),
        ("review\nnice\n", ["review"], "delimited"),
        ("[1] A note.\n{Another}\n", [], "text"),
        ('[{"a": 1}]', [], "json"),
        (">a\nACGT\n", [], "fasta"),
    ],
)
def test_a_txt_file_is_judged_by_its_content_and_what_is_asked(content, columns, expected):
    Path("a.txt").write_text(content)
    assert format_of("a.txt", Hints(columns=columns)) == expected


def test_plain_text_keeps_its_first_line_its_quotes_and_its_gaps():
    assert table_of("a.txt", '"nice"\n\nawful\n\n').text("1") == ['"nice"', "", "awful"]


@pytest.mark.parametrize("columns", [["y"], []])
@pytest.mark.parametrize(
    "above", ["Plate 3\n\n", "Plate 3,\n,\n", "# made by a tool, v2, today\n# on Monday\n", "sep=,\n", "Rows,30\n"]
)
def test_a_title_above_the_header_is_left_out_and_counted(above, columns):
    table = table_of("a.csv", above + CSV, columns=columns)
    assert (table.names, table.text("sequence")) == (["sequence", "y"], TABLE["sequence"])
    assert [notice.code for notice in table.notices] == ["title-skipped"]


@pytest.mark.parametrize(
    "content", ["ACGTACGT,n\nGGGTTTAA,y\nGGATTTAA,n\n", "ACGTACGT,\nGGGTTTAA,1\nGGATTTAA,2\n", "a\nthe\ny\nbook\n"]
)
def test_no_row_of_data_is_taken_for_a_title(content):
    table = table_of("a.csv", content, columns=["y"])
    assert len(table) + table.header == content.count("\n")


def test_a_total_is_kept_and_reported():
    table = table_of("a.csv", "peptide,y\nMKTAY,1\nGGSLL,2\nTotal,3\n")
    assert (len(table), [notice.code for notice in table.notices]) == (3, ["total-row"])


def test_the_sheet_with_the_columns_is_read_and_its_rows_keep_their_numbers():
    rows = [[], [None, "Plate 3"], [None, "sequence", "y"], [None, "NA", 1.0], [None, "NULL", True]]
    table = table_of("a.xlsx", workbook(notes=[["About"]] * 9, data=rows), columns=["y"])
    assert (table.columns, table.where(1)) == ([["NA", "NULL"], ["1", "true"]], "a.xlsx, row 5")
    [notice] = table_of("a.xlsx", workbook(train=ROWS, test=ROWS), columns=["y"]).notices
    assert (notice.code, '"test"' in notice.message) == ("other-sheets", True)


def test_parquet_types_become_plain_values():
    columns = {
        "s": pyarrow.array(["NA", None]).dictionary_encode(),
        "y": pyarrow.array([0.3, float("nan")], pyarrow.float32()),
        "tags": [["a", "b"], []],
        "raw": [b"ACGT", None],
        "more": [{"k": "v"}, None],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), "a.parquet")
    expected = [["NA", None], [0.3, None], [["a", "b"], []], ["ACGT", None], [{"k": "v"}, None]]
    assert read_table("a.parquet").columns == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '[{"a": 1},\n{"a": 2},\n]', "line 3: this is not a JSON array of objects"),
        ("a.json", '[{"a": 1},\n{"a": 2}', "line 2: .* the file ends"),
        ("a.json", '[{"a": 1},\n{"a": x}]', "line 2: .* not valid JSON"),
        ("a.json", '[{"a": 1}]\n[{"a": 2}]', "line 2: .* follows the array"),
        ("a.parquet", FILES["a.parquet"][0][:-20], "damaged"),
        ("a.xlsx", FILES["a.xlsx"][0][:-200], "damaged"),
        ("a.bed", "chr1\t0\t4\n2\t0\t4\n", 'line 2: the reference has no chromosome "2".\nIt has "chr2"'),
        ("a.bed", "chr2\t4\t11\n", 'line 1: the interval 4 to 11 runs past the end of "chr2", which has 10'),
        ("a.bed", "chr2\t4\t4\n", 'line 1: "4" to "4" is not an interval'),
        ("a.bed", "chr2\t-1\t4\n", 'line 1: "-1" to "4" is not an interval'),
        ("a.bed", "chr2\t1\t4\tx\t0\t7\n", 'line 1: the strand is "7"'),
        ("a.bed", "chr2\t1\t4\tx\nchr2\t1\t4\n", "line 2: .* has 3 fields, but should have 4"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_broken_files_are_refused_with_their_place(name, content, message):
    with pytest.raises(UserError, match=message):
        table_of(name, content)


@pytest.mark.parametrize("reference", ["plain", "indexed", "zipped"])
def test_intervals_are_those_of_pyfaidx(reference):
    pyfaidx = pytest.importorskip("pyfaidx")
    rng, path = random.Random(0), "genome.fa"
    spans = [(*sorted(rng.sample(range(len(CHROMOSOMES["chr1"]) + 1), 2)), rng.choice("+-.")) for _ in range(50)]
    with pyfaidx.Fasta(path, sequence_always_upper=True) as genome:
        expected = [str(genome.get_seq("chr1", start + 1, end, rc=strand == "-")) for start, end, strand in spans]
    if reference == "plain":
        os.remove("genome.fa.fai")
    if reference == "zipped":
        Path(path := "genome.fa.gz").write_bytes(gzip.compress(Path("genome.fa").read_bytes()))
    Path("a.bed").write_text("track name=x\n" + "".join(f"chr1\t{a}\t{b}\tn\t0\t{s}\t0.5\n" for a, b, s in spans))
    table = read_table("a.bed", Hints(reference=path))
    assert (table.text("sequence"), table.is_bed, table.text("7")[0]) == (expected, True, "0.5")


def test_a_bed_header_names_the_fields_and_a_reference_is_needed():
    table = table_of("a.bed", "#chr\tstart\tstop\tbound\tstrand\nchr2\t0\t3\tyes\t-\n")
    assert [table.text(name) for name in ("chrom", "bound", "sequence")] == [["chr2"], ["yes"], ["GTT"]]
    with pytest.raises(UserError, match="--reference"):
        read_table("a.bed")
