"""Sequences laid end to end as one array, and what counts as related in each alphabet."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqtune.data import alphabets

PADDING = 64  # on both sides, so that a seed or a window may be read past any row's end


@dataclass(frozen=True)
class Rules:
    identity: float  # the default of data.identity
    shortest: int  # below this length, unrelated rows are alike by chance
    seed_weights: tuple[int, int]  # the fewest and most letters in a seed
    seeds_per_row: tuple[int, int, int]  # for up to 10,000 rows, for 100,000, and for a million or more
    most_rounds: int
    excess: float  # how many standard deviations above chance a seed's surroundings must agree
    repeats: tuple[int, int]  # a run repeats itself if, at up to this period, this many letters in a row recur


RULES = {
    # Two copies that are each a tenth away from their parent are 81% identical.
    "dna": Rules(0.75, 16, (7, 16), (600, 400, 32), 8, 2.3, (6, 12)),
    "protein": Rules(0.3, 7, (3, 8), (3000, 1500, 48), 24, 3.5, (3, 6)),
    "text": Rules(0.7, 12, (8, 12), (128, 96, 16), 3, 2.3, (2, 8)),
}
# Prose is far more predictable than its letter counts suggest: about two bits a character.
_CHOICES_IN_TEXT = 4.0


class Letters:
    """Row i is codes[starts[i]:ends[i]]. For DNA the other strand follows: p pairs with 2 * size - 1 - p."""

    def __init__(self, sequences: Sequence[str], alphabet: str) -> None:
        self.sequences, self.family = sequences, alphabets.family(alphabet)
        self.rules, self.two_strands = RULES[self.family], self.family == "dna"
        self.lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        self.starts = PADDING + np.cumsum(self.lengths + 1) - self.lengths - 1
        self.ends = self.starts + self.lengths
        joined = "\0" * PADDING + "\0".join(sequences) + "\0" * (PADDING + 1)
        self.size = len(joined)
        forward = as_codes(joined)
        self.blank = self._uninformative(forward)
        """Letters that are no evidence of kinship: unknown ones, and runs that repeat themselves."""
        self.codes = forward
        if self.two_strands:
            self.codes = np.concatenate([forward, as_codes(alphabets.reverse_complement(joined))])
        spans = np.diff(self.starts, append=self.size)
        spans[0] += PADDING
        self.row_at = np.repeat(np.arange(len(sequences), dtype=np.int32), spans)

    def choices(self, first: np.ndarray, second: np.ndarray, matches: int = 0) -> float:
        """The size of the evenly used alphabet in which two letters would agree as often as in these codes.

        The `matches` of an alignment are left out. In short rows they would make any likeness look like chance.
        """
        if self.family == "text":
            return _CHOICES_IN_TEXT
        agreeing = int(np.bincount(first, minlength=256) @ np.bincount(second, minlength=256))
        return min(
            max((len(first) * len(second) - matches) / max(agreeing - matches, 1), 1.0),
            4.0 if self.two_strands else 20.0,
        )

    def _uninformative(self, codes: np.ndarray) -> np.ndarray:
        known = {"dna": alphabets.BASES, "protein": alphabets.RESIDUES}.get(self.family)
        is_blank = bytes(code == 0 or bool(known and chr(code) not in known) for code in range(256))
        blank = np.frombuffer(bytearray(codes.tobytes().translate(is_blank)), bool)
        longest_period, run = self.rules.repeats
        for period in range(1, longest_period + 1):
            starts = np.flatnonzero(all_of_next(codes[:-period] == codes[period:], run))
            for offset in range(run + period):
                blank[starts + offset] = True
        return blank


def as_codes(text: str) -> np.ndarray:
    """A byte for each character. Outside ASCII several characters share one, which is close enough to find seeds."""
    if text.isascii():
        return np.frombuffer(text.encode(), np.uint8)
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    return np.where(points < 128, points, 128 + points % 127).astype(np.uint8)


def as_matrix(sequences: Sequence[str], width: int) -> np.ndarray:
    """The first `width` codes of each sequence, with 0 past its end."""
    return as_codes("".join([sequence[:width].ljust(width, "\0") for sequence in sequences])).reshape(-1, width)


def consensus(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's commonest code, and the share of rows that have it."""
    width = matrix.shape[1]
    counts = np.bincount((matrix + 256 * np.arange(width)).ravel(), minlength=256 * width).reshape(width, 256)
    return counts.argmax(axis=1).astype(np.uint8), counts.max(axis=1) / len(matrix)


def all_of_next(flags: np.ndarray, count: int) -> np.ndarray:
    """Whether flags[i : i + count] are all set, for each i at which that many are left."""
    covered = 1
    while covered < count:
        step = min(covered, count - covered)
        flags, covered = flags[:-step] & flags[step:], covered + step
    return flags
