"""Fetch stretches of a reference FASTA without holding it in memory."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from seqtune.data.readers import fasta
from seqtune.data.readers.streams import open_text
from seqtune.errors import UserError, quote

_BLOCK = 1 << 20
_INDEX_LINE = re.compile(r"([^\t]+)\t(\d+)\t(\d+)\t([1-9]\d*)\t(\d+)")
_SPACES = b" \t\r\n"


@dataclass(frozen=True)
class Chromosome:
    """An entry of a samtools index."""

    length: int
    offset: int
    line_bases: int = 1
    line_bytes: int = 1

    def byte(self, position: int) -> int:
        lines, rest = divmod(position, self.line_bases)
        return self.offset + lines * self.line_bytes + rest


@dataclass(frozen=True)
class Genome:
    chromosomes: dict[str, Chromosome]
    file: IO[bytes]

    def fetch(self, name: str, start: int, end: int) -> str:
        chromosome = self.chromosomes[name]
        first = self.file.seek(chromosome.byte(start))
        return self.file.read(chromosome.byte(end - 1) + 1 - first).translate(None, _SPACES).decode("latin-1").upper()


@contextmanager
def open_genome(path: str) -> Iterator[Genome]:
    """With no index beside it, the bases are first copied to a temporary file. The user's folder is never written."""
    if index := _read_index(os.path.expanduser(path)):
        with open(os.path.expanduser(path), "rb") as file:
            yield Genome(index, file)
    else:
        with tempfile.TemporaryFile() as copy:
            yield Genome(_copy_bases(path, copy), copy)


def _read_index(path: str) -> dict[str, Chromosome]:
    """Nothing unless the FASTA is local and not zipped, and has a whole index that is not older than itself."""
    try:
        with open(path, "rb") as file:
            if file.read(1) != b">" or os.path.getmtime(f"{path}.fai") < os.path.getmtime(path):
                return {}
        entries = [_INDEX_LINE.fullmatch(line) for line in Path(f"{path}.fai").read_text("utf-8").splitlines()]
    except (OSError, ValueError):
        return {}
    index = {entry[1]: Chromosome(*map(int, entry.groups()[1:])) for entry in entries if entry}
    fits = all(each.byte(each.length - 1) < os.path.getsize(path) for each in index.values())
    return index if all(entries) and fits else {}


def _copy_bases(path: str, copy: IO[bytes]) -> dict[str, Chromosome]:
    starts: dict[str, int] = {}
    with open_text(path) as stream:
        while block := stream.read(_BLOCK):
            if block.rfind(">") > block.rfind("\n"):  # it ends inside a header
                block += stream.readline()
            for place, piece in enumerate(re.split(r">([^\r\n]*)", block)):
                if place % 2:
                    if (name := "".join(piece.split()[:1])) in starts:
                        raise UserError(f"two records are named {quote(name)}.", "Rename one.", path)
                    starts[name] = copy.tell()
                elif starts:
                    copy.write(piece.encode().translate(None, _SPACES))
                elif piece.strip():
                    raise fasta.no_header(piece.strip(), path)
    ends = [*list(starts.values())[1:], copy.tell()]
    return {name: Chromosome(end - start, start) for (name, start), end in zip(starts.items(), ends, strict=False)}
