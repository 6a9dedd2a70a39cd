"""Join what is kept beside the sequences: FASTA files of labels and masks, and FLIP's way of marking splits."""

from collections.abc import Sequence

from seqtune.data.readers import read_table
from seqtune.data.table import Table, matching_names
from seqtune.errors import UserError, listing, plural, quote
from seqtune.notices import Notice

LABELS, MASK = "labels", "mask"  # the columns that the two files become

_YES, _NO = {"true", "1", "1.0", "yes"}, {"false", "0", "0.0", "no", "", "nan"}


def attach(tables: Sequence[Table], path: str, column: str, id_column: str | None = None) -> list[Notice]:
    """Give each table `column`, from the records of a FASTA file that have its rows' names. Headers are joined too."""
    records = read_table(path)
    if not records.is_fasta:
        raise UserError(f"--{column} takes a FASTA file.", "For a table's column of labels, use --target.", path)
    places, used = _places(records, "id"), set[str]()
    values, headers = records.text("sequence"), records.text("header")
    for table in tables:
        if not (table.is_fasta or id_column):
            raise UserError(
                f"its rows need names, to be found in {path}.", "Name their column with --id.", table.source
            )
        names = list(_places(table, id_column or "id"))
        used.update(names)
        table.put(column, [values[places[name]] if name in places else "" for name in names])
        if table.is_fasta:
            notes = [headers[places[name]][len(name) :] if name in places else "" for name in names]
            table.put("header", [own + note for own, note in zip(table.text("header"), notes, strict=True)])
    if not (unused := [name for name in places if name not in used]):
        return []
    if len(unused) == len(places):
        problem = f"none of its names ({listing(unused, 3)}) is that of a sequence ({listing(sorted(used), 3)})."
        raise UserError(problem, "Start the headers of both files with the same word.", path)
    message = f"No sequence has the name of {plural(len(unused), 'record')} in --{column}: {listing(unused, 3)}."
    return [Notice("unused-labels", len(unused), message)]


def expose_set(table: Table) -> None:
    """Make SET= in FASTA headers a column, like that of FLIP's tables."""
    if table.is_fasta and (key := table.header_key("set")):
        table.put("set", table.text(key))


def apply_validation_flag(table: Table, split_column: str) -> list[Notice]:
    """FLIP's validation rows say train in the split column, and True in one named validation."""
    name = table.find(split_column)
    flag = table.header_key("validation") if table.is_fasta else "".join(matching_names("validation", table.names)[:1])
    if not flag or flag == name:
        return []
    marks = [cell.lower() for cell in table.text(flag)]
    if not set(marks) <= _YES | _NO:
        return []
    parts = table.text(name)
    moved = [row for row, mark in enumerate(marks) if mark in _YES and parts[row].lower() in ("train", "training")]
    for row in moved:
        parts[row] = "valid"
    table.put(name, parts)
    message = f"{quote(flag)} marks {plural(len(moved), 'training row')} for validation, and is followed."
    return [Notice("validation-flag", len(moved), message)] if moved else []


def _places(table: Table, column: str) -> dict[str, int]:
    places: dict[str, int] = {}
    for row, name in enumerate(table.text(column)):
        if places.setdefault(name, row) != row:
            problem = f"the name {quote(name)} is also at {table.where(places[name])}, so its labels are ambiguous."
            raise UserError(problem, "Give each record a name of its own.", table.where(row))
    return places
