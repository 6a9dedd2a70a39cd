"""VCF, as a table with a row for each alternative allele, and those alleles in their stretch of the genome."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from seqtune.data import alphabets
from seqtune.data.mutations import Edit, Variant, differences
from seqtune.data.readers.formats import extension, is_url
from seqtune.data.readers.genome import Genome
from seqtune.data.readers.grid import Record, as_columns
from seqtune.data.readers.streams import open_source, open_text
from seqtune.data.table import Table
from seqtune.errors import UserError, listing, plural, quote

_FIXED = ["CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO"]
_NEEDED = 5
_BASES = re.compile(r"[ACGTN]+")
_STRAND = re.compile(r"(?i)(?:^|;)STRAND=(-|-1|\+|\+?1)(?:;|$)")
_CELLS_AT_ONCE = 2**20
_FARTHEST_SLIP = 3


def is_vcf(path: str) -> bool:
    """By its name or its first line. A pipe can be read only once, so it is not looked into."""
    if extension(path) == ".vcf":
        return True
    if not is_url(path) and not Path(path).expanduser().is_file():
        return False
    with open_source(path) as source:
        return source.head.startswith((b"##fileformat=VCF", b"#CHROM"))


def read_vcf(path: str, rows: int) -> Iterator[Table]:
    names: list[str] = []
    with open_text(path) as stream:
        records, size, read = _records(stream, names, path), 1, False
        if first := list(islice(records, 1)):
            size = max(1, min(rows, _CELLS_AT_ONCE // len(names)))
            records = chain(first, records)
        while (chunk := as_columns(islice(records, size), len(names)))[0]:
            read = True
            yield Table(path, list(names), chunk[1], chunk[0])
    if not read:
        raise UserError("there are no variants in it.", "Check that it was written or copied in full.", path)


def _records(stream: TextIO, names: list[str], path: str) -> Iterator[Record]:
    """Fills in `names`, from the header or from the width of the first record."""
    for line, raw in enumerate(stream, 1):
        text = raw.rstrip("\r\n")
        cells = text.split("\t") if "\t" in text else text.split()
        if text.upper().startswith("#CHROM"):
            names[:] = names or [*_FIXED[: len(cells)], *cells[len(_FIXED) :]]
        elif text.strip() and not text.startswith("#"):
            names[:] = names or [*_FIXED[: len(cells)], *map(str, range(len(_FIXED) + 1, len(cells) + 1))]
            if len(cells) != (width := max(_NEEDED, len(names))) or len(names) < _NEEDED:
                problem = f"{quote(text)} has {plural(len(cells), 'field')}, but should have {width}."
                fix = "Give every line CHROM, POS, ID, REF and ALT, and the same further fields."
                raise UserError(problem, fix, f"{path}, line {line}")
            for allele in cells[4].split(","):
                yield line, [*cells[:4], allele, *cells[5:]]


def on_minus_strand(table: Table) -> list[bool]:
    """Which records say STRAND=- or STRAND=-1 in their INFO."""
    cells = table.text("INFO") if "INFO" in table.names else [""] * len(table)
    return [bool((match := _STRAND.search(cell)) and match[1][0] == "-") for cell in cells]


def in_context(table: Table, genome: Genome, window: int) -> list[Variant | None]:
    """Each allele in `window` bases of the reference, centred on what it changes. None for one that is not bases."""
    variants: list[Variant | None] = []
    for row, (chrom, position, old, new) in enumerate(
        zip(*map(table.text, ("CHROM", "POS", "REF", "ALT")), strict=True)
    ):
        old, new = old.upper(), new.upper()
        start = _checked_start(genome, chrom, position, old, table.where(row))
        if not _BASES.fullmatch(new):
            variants.append(None)
            continue
        edits, length = differences(old, new, start), genome.chromosomes[chrom].length
        low, high = (edits[0].start, edits[-1].end) if edits else (start, start)
        size = min(length, window if high - low < window else high - low + window)
        first = max(0, min((low + high) // 2 - size // 2, length - size))
        context = genome.fetch(chrom, first, first + size).replace("U", "T")
        variants.append(Variant(context, tuple(Edit(e.start - first, e.end - first, e.letters) for e in edits)))
    return variants


def _checked_start(genome: Genome, chrom: str, position: str, old: str, where: str) -> int:
    if chrom not in genome.chromosomes:
        other = chrom.removeprefix("chr") if chrom.startswith("chr") else f"chr{chrom}"
        hint = f"It has {quote(other)}: name" if other in genome.chromosomes else "Name"
        fix = f"{hint} chromosomes as the reference does ({listing(genome.chromosomes, 5)})."
        raise UserError(f"the reference has no chromosome {quote(chrom)}.", fix, where)
    if not _BASES.fullmatch(old):
        raise UserError(
            f"REF is {quote(old)}.", "Write bases. An insertion or deletion includes the base before.", where
        )
    length, assembly = genome.chromosomes[chrom].length, "that the VCF and the reference are of the same assembly"
    if not re.fullmatch("[0-9]{1,15}", position) or not 0 < int(position) <= length - len(old) + 1:
        problem = f"POS is {quote(position)}, but {quote(chrom)} runs from 1 to {length:,}."
        raise UserError(problem, f"Check {assembly}.", where)

    def found(start: int) -> str:
        inside = 0 <= start <= length - len(old)
        return genome.fetch(chrom, start, start + len(old)).replace("U", "T") if inside else ""

    start = int(position) - 1
    if found(start) == old:
        return start
    slips = [slip for size in range(1, _FARTHEST_SLIP + 1) for slip in (size, -size) if found(start + slip) == old]
    hints = [f"It has {quote(old)} at {start + slips[0] + 1}, an offset of {slips[0]:+}. "] if slips else []
    if alphabets.reverse_complement(old) == found(start):
        hints.append("That is the other strand's allele, and a VCF always gives the plus strand's. ")
    problem = f"REF is {quote(old)}, but the reference has {quote(found(start))} at {chrom}:{position}."
    raise UserError(problem, f"{''.join(hints)}Check that positions count from 1, and {assembly}.", where)
