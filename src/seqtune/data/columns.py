"""Work out which columns hold the sequences."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from seqtune.data import alphabets
from seqtune.data.table import Table, cell_text, matching_names
from seqtune.errors import UserError, listing, plural
from seqtune.notices import Notice

USUAL_TARGETS = ("label", "labels", "target", "y")
# How a column may name training, validation and test, which are numbered in that order.
SPLIT_SPELLINGS = {"train": 0, "training": 0, "valid": 1, "validation": 1, "val": 1, "dev": 1, "test": 2, "testing": 2}

_SAMPLE_ROWS = 20_000
_INPUT_NAME = re.compile(
    r"(?i)(.*[_ ])?(seq|sequence|peptide|epitope|text|sentence|review|smiles)s?[_ ]?\d*|dna|rna|protein"
)
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


def guess_target(table: Table, task: str | None) -> tuple[str, str | None]:
    """With no --target, the column whose name says that it is one, and the task."""
    if task in (None, "seq2seq") and all(matching_names(name, table.names) for name in ("in", "out")):
        return "out", "seq2seq"
    usual = [name for name in table.names if name.casefold() in USUAL_TARGETS]
    if task and len(usual) == 1:
        return usual[0], task
    fix = f"Name it with --target. The columns are {listing(table.names, 50)}."
    if table.is_fasta:
        fix = "Name it with --target header:KEY, header:last or file, or give a label for each residue with --labels."
    if table.has_own_sequence or len(table.names) == 1:
        fix += " To learn from the sequences alone, add --task mlm."
    raise UserError("seqtune needs to know what to predict.", fix, table.source)


def guess_input(table: Table, taken: Collection[str], unlikely: str = "") -> str:
    """The one column that can be the input. It is none of `taken`, and is `unlikely` only if nothing else is left."""
    if table.has_own_sequence:
        return "sequence"
    step, uses = max(1, len(table) // _SAMPLE_ROWS), Counter(table.names)
    free = {
        name: [cell_text(cell).strip() for cell in column[::step]]
        for name, column in zip(table.names, table.columns, strict=True)
        if name not in taken and uses[name] == 1
    }
    sampled = {name: alphabets.sample(cells) for name, cells in free.items() if cells.count("") <= len(cells) / 2}
    words = {name: cells for name, cells in sampled.items() if not _are_numbers(cells)}
    words = {name: cells for name, cells in words.items() if name != unlikely} or words
    # Categories repeat, unless they are all there is.
    varied = {
        name: cells
        for name, cells in words.items()
        if len(set(cells)) > min(20, len(cells) / 4) or _INPUT_NAME.fullmatch(name)
    } or words
    certain = [name for name, cells in varied.items() if _is_sequence(name, cells)]
    fits = certain or [name for name, cells in varied.items() if _may_be_input(name, cells)] or list(varied)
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


def input_names(
    table: Table, asked: Sequence[str], trained_on: Sequence[str], targets: Sequence[str], notices: list[Notice]
) -> list[str]:
    """The input columns of new data: as asked, as in training, or the only ones that fit."""
    free = [name for name in table.names if not any(matching_names(target, [name]) for target in targets)]
    same_layout = table.header is False or not all(name.isdecimal() for name in trained_on)
    if asked:
        names = list(asked)
    elif table.has_own_sequence:
        names = ["sequence"]
    elif same_layout and all(matching_names(name, table.names) for name in trained_on):
        names = list(trained_on)
    elif len(table.names) == len(trained_on) and (not table.named or len(free) == 1):
        names = free if table.named else table.names
    elif len(trained_on) == 1:
        names = [guess_input(table, set(table.names) - set(free))]
        notices.append(
            Notice("input-guessed", 1, f"The input is taken from {listing(names)}. To change it, add --input.")
        )
    else:
        names = []
    if len(names) != len(trained_on):
        raise UserError(
            f"the model reads {plural(len(trained_on), 'input')}, in training {listing(trained_on)}.",
            f"Give --input once for each. The columns here are {listing(table.names, 50)}.",
            table.source,
        )
    return names


def _is_sequence(name: str, cells: list[str]) -> bool:
    """Names and gene symbols also spell peptides, so a protein must be long and upper case, or be named as one."""
    alphabet, letters = alphabets.detect(cells), "".join(cells)
    if alphabet == "text":
        return False
    typical = (
        len(letters) >= 7 * len(cells) and letters.isupper()
        if alphabet == "protein"
        else len(letters) >= 4 * len(cells)
    )
    return typical or len(letters) >= 30 * len(cells) or bool(_INPUT_NAME.fullmatch(name))


def _may_be_input(name: str, cells: list[str]) -> bool:
    prose = sum(len(cell.split()) for cell in cells) >= 3 * len(cells)
    return (
        prose or bool(_INPUT_NAME.fullmatch(name)) or (alphabets.detect(cells) != "text" and "".join(cells).isupper())
    )


def _are_numbers(cells: list[str]) -> bool:
    """NA and NAN count for neither side: they are missing numbers, and also peptides."""
    known = [cell for cell in cells if cell.lower() not in ("na", "nan")]
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in known) >= len(known) / 2
