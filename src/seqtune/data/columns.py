"""Work out which columns hold the sequences."""

import re
from collections.abc import Collection, Sequence

from seqtune.data import alphabets
from seqtune.data.table import Table, matching_names
from seqtune.errors import UserError, listing, plural

_SEQUENCE_NAME = re.compile(r"(?i)seq|dna|rna|protein|peptide|text|sentence|smiles")
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?|(?i:nan?)")


def guess_input(table: Table, taken: Collection[str]) -> str:
    """The one column that can be the input, leaving aside those named in `taken`."""
    if table.is_fasta:
        return "sequence"
    free = {name: table.text(name) for name in table.names if name not in taken and table.names.count(name) == 1}
    sampled = {name: alphabets.sample(cells) for name, cells in free.items() if cells.count("") <= len(cells) / 2}
    filled = {name: cells for name, cells in sampled.items() if _share(cells, _NUMBER) < 0.5}
    # Categories repeat, unless they are all there is.
    varied = {name: cells for name, cells in filled.items() if len(set(cells)) > min(20, len(cells) / 4)} or filled
    sequences = [name for name, cells in varied.items() if _is_sequence(name, cells)]
    prose = [name for name, cells in varied.items() if sum(len(cell.split()) for cell in cells) >= 3 * len(cells)]
    named = [name for name in varied if _SEQUENCE_NAME.search(name)]
    fits = sequences or prose or named or list(varied)
    if len(fits) == 1:
        return fits[0]
    if fits:
        raise UserError(
            f"several columns could be the input: {listing(fits)}.",
            "Name one with --input, or two for a pair: --input A --input B.",
            table.source,
        )
    fix = f"Name the input with --input. The columns are {listing(table.names, 50)}."
    raise UserError("no column looks like sequences or text.", fix, table.source)


def input_columns(
    table: Table, asked: Sequence[str], trained_on: Sequence[str], targets: Sequence[str]
) -> tuple[list[str], list[list[str]]]:
    """The names and cells of new data's inputs: as asked, as in training, or the only ones that fit."""
    if asked:
        names = list(asked)
    elif table.is_fasta:
        names = ["sequence"]
    elif all(matching_names(name, table.names) for name in trained_on):
        names = list(trained_on)
    elif len(table.names) == len(trained_on):
        names = table.names
    elif len(trained_on) == 1:
        names = [guess_input(table, targets)]
    else:
        names = []
    if len(names) != len(trained_on):
        raise UserError(
            f"the model reads {plural(len(trained_on), 'input')}, in training {listing(trained_on)}.",
            f"Give --input once for each. The columns here are {listing(table.names, 50)}.",
            table.source,
        )
    return names, [table.text(name) for name in names]


def _is_sequence(name: str, cells: list[str]) -> bool:
    # Short upper-case words, such as gene symbols, also spell peptides.
    alphabet = alphabets.detect(cells)
    long_enough = sum(map(len, cells)) >= (7 if alphabet == "protein" else 4) * len(cells)
    return alphabet != "text" and (long_enough or bool(_SEQUENCE_NAME.search(name)))


def _share(cells: list[str], pattern: re.Pattern[str]) -> float:
    return sum(bool(pattern.fullmatch(cell)) for cell in cells) / max(1, len(cells))
