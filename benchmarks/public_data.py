"""The public data sets that the benchmarks use, as arguments for `seqtune.train`."""

import csv
import gzip
import json
from pathlib import Path
from typing import Any

from seqtune.data.readers import read_table


def uniprot_origin(data: Path) -> dict[str, list[str]]:
    """The sequences of three FASTA files, joined with the labels and the split in labels.tsv."""
    folder, sequences = data / "uniprot_origin", {}
    for path in sorted(folder.glob("*.fasta.gz")):
        table = read_table(str(path))
        sequences.update(zip((name.split("|")[1] for name in table.text("id")), table.text("sequence"), strict=True))
    with (folder / "labels.tsv").open(encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream, delimiter="\t"))
    columns = {name: [row[name] for row in rows] for name in ("label", "split")}
    return {"sequence": [sequences[row["accession"]] for row in rows], **columns}


def ready_split(folder: Path, train: str, valid: str, test: str) -> dict[str, Any]:
    """Three files of a folder, each named by the start of its name."""
    parts = {"data": train, "valid": valid, "test": test}
    return {part: next(folder.glob(f"{start}.*")) for part, start in parts.items()}


def stsb_training_pairs(data: Path) -> dict[str, list[Any]]:
    table = read_table(str(data / "stsb" / "stsb-en-train.csv.gz"))
    return {"first": table.text("1"), "second": table.text("2"), "label": list(map(float, table.text("3")))}


def wikitext2_lines(data: Path) -> dict[str, list[str]]:
    with gzip.open(data / "wikitext2" / "valid.txt.gz", "rt", encoding="utf-8") as stream:
        return {"text": [line.strip() for line in stream if line.strip()]}


def conala_training_pairs(data: Path) -> dict[str, list[str]]:
    with gzip.open(data / "conala" / "conala-train.json.gz", "rt", encoding="utf-8") as stream:
        rows = json.load(stream)
    intents = [row["rewritten_intent"] or row["intent"] for row in rows]
    return {"intent": intents, "label": [row["snippet"] for row in rows]}
