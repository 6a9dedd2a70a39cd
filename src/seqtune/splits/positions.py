"""Rows that are all variants of one parent, and a split by the positions at which they differ from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Hamming, Levenshtein

from seqtune import seeds
from seqtune.splits import shares
from seqtune.splits.letters import as_matrix, consensus

_SAMPLE_ROWS = 1000
_FURTHEST = 0.25  # a variant differs from its parent in at most this share of the letters
_SHARE_OF_VARIANTS = 0.95  # of the rows; a library may hold a few controls
_LONGEST = 50_000


@dataclass(frozen=True)
class Parent:
    sequence: str
    typical_edits: float


def find_parent(sequences: Sequence[str]) -> Parent | None:
    """The consensus, if nearly all of these distinct sequences are close to it."""
    sample = sequences[:: max(1, len(sequences) // _SAMPLE_ROWS)]
    [(length, _)] = Counter(map(len, sample)).most_common(1)
    furthest = max(1, int(_FURTHEST * length))
    alike = [row for row in sample if abs(len(row) - length) <= furthest]
    if not 0 < length <= _LONGEST or len(alike) < max(3, _SHARE_OF_VARIANTS * len(sample)):
        return None
    codes, _ = consensus(as_matrix([row for row in alike if len(row) == length][:200], length))
    parent = codes.tobytes().decode()
    edits = np.array([Levenshtein.distance(row, parent, score_cutoff=furthest, score_hint=8) for row in sample])
    return Parent(parent, float(np.median(edits))) if (edits <= furthest).mean() >= _SHARE_OF_VARIANTS else None


def mutated(sequences: Sequence[str], parent: str) -> tuple[np.ndarray, np.ndarray]:
    """The row and the position of every mutation. A run of inserted or deleted letters counts once, where it starts."""
    rows, places = list[int](), list[int]()
    for row, sequence in enumerate(sequences):
        blocks = (Hamming if len(sequence) == len(parent) else Levenshtein).opcodes(parent, sequence).as_list()
        for kind, start, end, _, _ in blocks:
            if kind != "equal":
                found = range(start, end if kind == "replace" else start + 1)
                places += found
                rows += [row] * len(found)
    return np.array(rows, np.int64), np.array(places, np.int64)


def strangers(count: int, rows: np.ndarray, parent: str) -> np.ndarray:
    """Which rows are too unlike the parent to be its variants, given the row of each mutation."""
    return np.bincount(rows, minlength=count) > max(1, int(_FURTHEST * len(parent)))


def group(count: int, rows: np.ndarray, places: np.ndarray, seed: int) -> np.ndarray:
    """Each row's position, or -1 for the parent. Of several, the one that comes first in a seeded order."""
    order = seeds.generator(seed, "positions").permutation(places.max(initial=0) + 1)
    rank = np.full(count, len(order))
    np.minimum.at(rank, rows, np.argsort(order)[places])
    return np.append(order, -1)[rank]


def hold_out(
    count: int, rows: np.ndarray, places: np.ndarray, parts: Sequence[int], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's split and group. A held-out position takes every row that is mutated there, test before validation."""
    split, groups = np.full(count, shares.TRAIN), group(count, rows, places, seed)
    order = np.argsort(places, kind="stable")
    positions, starts = np.unique(places[order], return_index=True)
    rows_at = np.split(rows[order], starts[1:])
    for part in sorted(parts, reverse=True):
        owed = shares.HELD_OUT_SHARE * count
        for place in seeds.generator(seed, "held-out positions").permutation(len(positions)).tolist():
            free = np.unique(rows_at[place][split[rows_at[place]] == shares.TRAIN])
            if 0 < len(free) <= 2 * owed:
                split[free], groups[free] = part, positions[place]
                owed -= len(free)
    return split, groups
