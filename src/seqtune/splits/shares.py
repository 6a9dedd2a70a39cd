"""Share rows out among training, validation and test, and count the copies that cross between them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from seqtune import seeds
from seqtune.data import alphabets
from seqtune.errors import UserError, quote

NAMES = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
UNLABELLED = -1
HELD_OUT_SHARE = 0.1

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("valid", "validation", "val", "dev"), VALID),
    **dict.fromkeys(("test", "testing"), TEST),
}


def number_groups(keys: Sequence[Hashable]) -> np.ndarray:
    """Number equal keys alike, from 0, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def copies(inputs: Sequence[Sequence[str]], alphabet: str) -> np.ndarray:
    """A number for each row that it shares with its exact copies, and for DNA with its reverse complement."""
    rows = list(zip(*inputs, strict=True))
    if alphabet == "dna":
        rows = [min(row, tuple(map(alphabets.reverse_complement, row))) for row in rows]
    return number_groups(rows)


def hold_out(groups: np.ndarray, strata: Sequence[str] | None, parts: Sequence[int], seed: int) -> np.ndarray:
    """Give each of `parts` a tenth of the rows, and of each stratum, without dividing a group. The rest is training."""
    _, first_row, group_of_row, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    by_stratum = defaultdict(list)
    for group in seeds.generator(seed, "split").permutation(len(sizes)).tolist():
        by_stratum[strata[first_row[group]] if strata else ""].append(group)
    split = np.full(len(sizes), TRAIN)
    # Rounding is carried from one stratum to the next, so that many small classes still fill the held-out parts.
    owed = dict.fromkeys(parts, 0.0)
    for members in by_stratum.values():
        for part in parts:
            owed[part] += HELD_OUT_SHARE * sizes[members].sum()
        for group in members[1:]:  # the first stays, so training sees every class
            neediest = max(parts, key=owed.__getitem__)
            if owed[neediest] >= sizes[group] / 2:
                split[group] = neediest
                owed[neediest] -= sizes[group]
    for part in parts:  # a few large groups can each overshoot a tenth
        spare = [group for members in by_stratum.values() for group in members[1:] if split[group] == TRAIN]
        if part not in split and len(spare) > 1:
            split[min(spare, key=sizes.__getitem__)] = part
    return split[group_of_row]


def from_column(cells: Sequence[str], name: str, where: Callable[[int], str]) -> np.ndarray:
    for row, cell in enumerate(cells):
        if cell.lower() not in _SPELLINGS:
            raise UserError(
                f"column {quote(name)} holds {quote(cell)}, which is not a split.",
                f"Use one of {', '.join(_SPELLINGS)}. To keep equal values together, use --split group:{name}",
                where(row),
            )
    return np.array([_SPELLINGS[cell.lower()] for cell in cells])


def names_splits(cells: Sequence[str]) -> bool:
    values = {cell.lower() for cell in set(cells)}
    return len(values) > 1 and values <= _SPELLINGS.keys()
