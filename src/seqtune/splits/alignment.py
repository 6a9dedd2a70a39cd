"""Decide whether a candidate pair is related, from the edit distance over the stretch in which the rows overlap."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from seqtune.splits.candidates import Hits, overlap
from seqtune.splits.letters import Letters

_REACH = 2000  # letters on each side of a hit; the cost of an alignment grows with the square
_ENOUGH_SHARE, _ENOUGH_LETTERS = 0.2, 50  # an overlap counts if it is this much of the shorter row, or this long


class Candidate(NamedTuple):
    first: int
    second: int
    here: int  # where the overlap starts in the codes
    there: int
    length: int
    first_length: int
    second_length: int


class Aligner:
    def __init__(self, letters: Letters, known: int, identity: float | None) -> None:
        self._letters, self._identity = letters, identity or letters.rules.identity
        self._codes = letters.codes.data
        # In nats. With this much evidence, less than one of all the pairs of unrelated rows passes.
        self._surprise = 2 * math.log(max(known, 100)) + 1

    def candidates(self, hits: Hits) -> Iterator[Candidate]:
        before, after = np.minimum(overlap(self._letters, hits.first, hits.second, hits.here, hits.there), _REACH)
        lengths = self._letters.lengths
        columns = [hits.first, hits.second, hits.here - before, hits.there - before, before + after]
        columns += [lengths[hits.first], lengths[hits.second]]
        return map(Candidate, *(column.tolist() for column in columns))

    def compare(self, pair: Candidate) -> tuple[float, bool]:
        """The share of the first row that the second matches, and whether they are related."""
        letters, (first, second, here, there, length, first_length, second_length) = self._letters, pair
        shorter, longer = sorted((first_length, second_length))
        if letters.family == "text":  # a quotation does not make a near-duplicate
            enough = shorter >= self._identity * longer and length >= _REACH
        else:
            enough = length >= min(_ENOUGH_SHARE * shorter, _ENOUGH_LETTERS)
        edits = self._edits(here, length, there, length)
        share = (1 - edits / length) * (1 if length >= _REACH else length / first_length)
        shifts = 1 if length == longer else shorter + longer
        related = (enough or length == longer) and self._is_related(here, there, length, length, edits, shifts)
        if length < longer <= 2 * _REACH and shorter >= longer / 2:
            # End to end as well: a long insertion, such as an exon, throws the rest off the hit's diagonal.
            here = int(letters.starts[first])
            there = int(letters.starts[second] if there < letters.size else 2 * letters.size - letters.ends[second])
            edits = self._edits(here, first_length, there, second_length)
            share = max(share, 1 - edits / longer)
            related = related or self._is_related(here, there, first_length, second_length, edits, 1)
        return share, related

    def _edits(self, here: int, length: int, there: int, other_length: int) -> int:
        codes = self._codes
        return Levenshtein.distance(bytes(codes[here : here + length]), bytes(codes[there : there + other_length]))

    def _is_related(self, here: int, there: int, length: int, other_length: int, edits: int, shifts: int) -> bool:
        letters, longer = self._letters, max(length, other_length)
        if edits > (1 - self._identity) * longer + 1e-9:
            return False
        forward = there if there < letters.size else 2 * letters.size - there - other_length
        blanks = (letters.blank[here : here + length], letters.blank[forward : forward + other_length])
        telling = longer - int(max(map(np.count_nonzero, blanks)))
        if edits >= telling:
            return False
        first, second = letters.codes[here : here + length], letters.codes[there : there + other_length]
        if telling < longer:
            first, second = first[~blanks[0]], second[~blanks[1][:: 1 if forward == there else -1]]
        choices = letters.choices(first, second, telling - edits)
        return _surprise(telling, edits, choices) >= self._surprise + math.log(shifts)


def _surprise(length: int, edits: int, choices: float) -> float:
    """Minus the log of the chance that a random sequence comes within so many edits of a given one."""
    if edits > length * (1 - 1 / choices):
        return 0.0
    places = math.lgamma(length + 1) - math.lgamma(edits + 1) - math.lgamma(length - edits + 1)
    # An edit is one of the other letters, or else a gap on either side.
    return length * math.log(choices) - places - edits * math.log(choices + 1)
