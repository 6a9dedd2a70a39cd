"""Genomic intervals, with each one's sequence from a reference. Starts count from 0, and ends are left out."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from seqtune.data import alphabets
from seqtune.data.readers import limits
from seqtune.data.readers.formats import Hints, extension
from seqtune.data.readers.genome import Genome, open_genome
from seqtune.data.readers.grid import Record, as_columns
from seqtune.data.readers.streams import Source
from seqtune.data.table import Table
from seqtune.errors import UserError, listing, plural, quote
from seqtune.notices import Notice

_USUAL = ["chrom", "start", "end", "name", "score", "strand"]
_PEAKS = [*_USUAL, "signalValue", "pValue", "qValue"]
_NAMES = {".bedgraph": [*_USUAL[:3], "score"], ".broadpeak": _PEAKS, ".narrowpeak": [*_PEAKS, "peak"]}
_NOT_DATA = re.compile(r"#|(track|browser)(\s|$)")
_START_NAME = re.compile(r"(?i)(chrom|chr|tx)?_?(start|begin)")
_POSITION = re.compile(r"[0-9]{1,15}")


def read(source: Source, hints: Hints, size: int | None) -> Iterator[Table]:
    path, header, notices = source.path, list[str](), list[Notice]()
    if not hints.reference:
        raise UserError("BED intervals need the genome that they refer to.", "Add --reference GENOME.fa.", path)
    records = _records(source, header)
    if (first := next(records, None)) is None:
        return
    width = max(3, len(header) or len(first[1]))
    limits.check_columns(width, path)
    names = [*_USUAL[:3], *header[3:]] if header else _NAMES.get(extension(path), _USUAL)[:width]
    names = [*names, *map(str, range(len(names) + 1, width + 1))]
    names = ["input_sequence" if name.lower() == "sequence" else name for name in names]
    strand = next((place for place, name in enumerate(names) if name.lower() == "strand"), None)
    if strand is None and (stray := [place for place, cell in enumerate(first[1][3:], 4) if cell in ("+", "-")]):
        message = f"Column {stray[0]} looks like a strand, but BED has that in column 6, so all rows are read as +."
        notices.append(Notice("strand-unread", 1, f"{message} To use it, add a header line that names it strand."))
    with open_genome(hints.reference) as genome:
        rows = (
            (line, [*cells, _sequence(cells, width, strand, genome, f"{path}, line {line}")])
            for line, cells in chain([first], records)
        )
        while (chunk := as_columns(islice(rows, size), width + 1))[0]:
            yield Table(path, [*names, "sequence"], chunk[1], chunk[0], is_bed=True, notices=notices)
            notices = []


def _records(source: Source, header: list[str]) -> Iterator[Record]:
    """Fills in `header` from a line like "#chrom start end label" above the first interval."""
    started = False
    for line, raw in enumerate(source.text(), 1):
        text = raw.strip("\r\n ")
        bare = text.lstrip("# ")
        cells = [cell.strip() for cell in bare.split("\t")] if "\t" in bare else bare.split()
        if not started and len(cells) > 2 and _START_NAME.fullmatch(cells[1]):
            header[:] = cells
        elif text.strip() and not _NOT_DATA.match(text):
            started = True
            yield line, cells


def _sequence(cells: list[str], width: int, strand: int | None, genome: Genome, where: str) -> str:
    if len(cells) != width:
        problem = f"{quote(' '.join(cells))} has {plural(len(cells), 'field')}, but should have {width}."
        raise UserError(problem, "Give every line chrom, start and end, and the same further fields.", where)
    name, first, last = cells[:3]
    if name not in genome.chromosomes:
        other = name.removeprefix("chr") if name.startswith("chr") else f"chr{name}"
        hint = f"It has {quote(other)}: name" if other in genome.chromosomes else "Name"
        fix = f"{hint} chromosomes as the reference does ({listing(genome.chromosomes, 5)})."
        raise UserError(f"the reference has no chromosome {quote(name)}.", fix, where)
    if not (_POSITION.fullmatch(first) and _POSITION.fullmatch(last) and int(first) < int(last)):
        problem = f"{quote(first)} to {quote(last)} is not an interval."
        raise UserError(problem, "Write whole numbers from 0, with the start below the end.", where)
    start, end, length = int(first), int(last), genome.chromosomes[name].length
    if end > length:
        problem = f"the interval {start} to {end} runs past the end of {quote(name)}, which has {length:,} bases."
        raise UserError(problem, "Check that the intervals and the reference are of the same assembly.", where)
    if end - start > limits.SEQUENCE:
        raise limits.too_long(end - start, where)
    sign = "." if strand is None else cells[strand]
    if sign not in ("+", "-", ".", ""):
        fix = 'Write +, - or a dot. If the field is no strand, name the fields in a first line: "#chrom start end ...".'
        raise UserError(f"the strand is {quote(sign)}.", fix, where)
    bases = genome.fetch(name, start, end)
    return alphabets.reverse_complement(bases.replace("U", "T")) if sign == "-" else bases
