"""How large one piece of a file may be. Each limit is far above real use, and docs/data.md states them all."""

from seqtune.errors import UserError

LINE = 50_000_000  # characters
SEQUENCE = 10_000_000  # characters in one input of one row
COLUMNS = 20_000
NESTING = 50  # levels of JSON or YAML
EXPANSION = 250  # times a file's compressed size
FREE_EXPANSION = 64_000_000  # bytes that any file may expand to
CELL_BYTES = 8  # what a cell costs in memory, even an empty one


def check_expansion(expanded: int, stored: int, source: str) -> None:
    if expanded > max(FREE_EXPANSION, EXPANSION * stored):
        raise UserError(
            f"it expands to more than {FREE_EXPANSION // 10**6} MB and {EXPANSION} times its size, which is the limit.",
            "If it is real data, save it as uncompressed CSV or FASTA.",
            source,
        )


def check_columns(count: int, where: str) -> None:
    if count > COLUMNS:
        problem = f"there are more than {COLUMNS:,} columns, which is the limit."
        raise UserError(problem, "Put each example on a row of its own.", where)


def too_long(length: int, where: str) -> UserError:
    problem = f"the sequence has {length:,} characters or more, and the limit for one row is {SEQUENCE:,}."
    return UserError(problem, "Cut it into pieces, or name intervals of it in a BED file.", where)
