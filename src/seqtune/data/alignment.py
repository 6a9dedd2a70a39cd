"""Align a variant to its parent."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate, groupby

# What happened to parent[start:end], and the start and end of the row's part: as difflib's opcodes.
Step = tuple[str, int, int, int, int]
Letters = Sequence[Hashable]

_SURE_MATCH = 8
_LONG_GAP = 8


def align(parent: Letters, row: Letters) -> list[Step]:
    """The fewest edits, with long gaps in one piece.

    Edit distance alone scatters the letters beside a long gap over it, wherever each happens to match.
    """
    from rapidfuzz.distance import Levenshtein

    steps: list[Step] = []
    for sure, run in groupby(Levenshtein.opcodes(parent, row).as_list(), _is_sure):
        own = list(run)
        span, own_span = range(own[0][1], own[-1][2]), range(own[0][3], own[-1][4])
        steps += own if sure or abs(len(span) - len(own_span)) < _LONG_GAP else _one_gap(parent, row, span, own_span)
    return steps


def is_shifted(parent: Letters, row: Letters) -> bool:
    """Whether a row as long as its parent has an insertion and, some way off, a deletion that makes up for it."""
    from rapidfuzz.distance import Hamming, Levenshtein

    changes = Hamming.distance(parent, row)
    return changes > _SURE_MATCH and changes > _SURE_MATCH + Levenshtein.distance(parent, row)


def _is_sure(step: Step) -> bool:
    return step[0] == "equal" and step[2] - step[1] >= _SURE_MATCH


def _one_gap(parent: Letters, row: Letters, span: range, own: range) -> Iterator[Step]:
    """The gap goes where it leaves the most matches. Of equal places, it takes the one nearest to an end."""
    count = min(len(span), len(own))
    gains = ((parent[span[n]] == row[own[n]]) - (parent[span[n - count]] == row[own[n - count]]) for n in range(count))
    totals = list(accumulate(gains, initial=0))
    before = max(range(count + 1), key=lambda place: (totals[place], place if span.start else -place))
    end, own_end = span.stop - count + before, own.stop - count + before
    yield from _side_by_side(parent, row, span.start, own.start, before)
    yield "delete" if len(span) > len(own) else "insert", span.start + before, end, own.start + before, own_end
    yield from _side_by_side(parent, row, end, own_end, count - before)


def _side_by_side(parent: Letters, row: Letters, start: int, own_start: int, count: int) -> Iterator[Step]:
    for place, own in zip(range(start, start + count), range(own_start, own_start + count), strict=True):
        yield "equal" if parent[place] == row[own] else "replace", place, place + 1, own, own + 1
