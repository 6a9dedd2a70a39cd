"""Share rows out among training, validation and test, or among folds."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from seqtune import seeds
from seqtune.data import alphabets
from seqtune.data.columns import SPLIT_SPELLINGS
from seqtune.errors import UserError, quote

NAMES = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
UNLABELLED = -1
HELD_OUT_SHARE = 0.1


def number_groups(keys: Sequence[Hashable]) -> np.ndarray:
    """Number equal keys alike, from 0, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def copies(inputs: Sequence[Sequence[str]], alphabet: str) -> np.ndarray:
    """A number for each row that it shares with its exact copies, and for DNA with its reverse complement."""
    if alphabet != "dna":
        return number_groups(inputs[0] if len(inputs) == 1 else list(zip(*inputs, strict=True)))
    # All at once, which is several times quicker than row by row. It reverses the order of the rows too.
    others = [alphabets.reverse_complement(" ".join(column)).split(" ")[::-1] for column in inputs]
    if len(inputs) == 1:
        return number_groups(list(map(min, inputs[0], others[0])))
    rows = list(map(min, zip(*inputs, strict=True), zip(*others, strict=True)))
    return number_groups(rows)


def renumber(groups: np.ndarray) -> np.ndarray:
    """`number_groups` for an array of numbers."""
    _, first_row, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_row))[group_of_row]


def hold_out(groups: np.ndarray, strata: Sequence[str] | None, parts: Sequence[int], seed: int) -> np.ndarray:
    """Give each of `parts` a tenth of the rows, and of each stratum, without dividing a group. The rest is training."""
    deal = _Deal(groups, strata, [1 - HELD_OUT_SHARE * len(parts), *[HELD_OUT_SHARE] * len(parts)], seed)
    # Each class's first group stays, so training sees every class.
    first_of_class = np.full(deal.classes.max() + 1, len(deal.sizes))
    np.minimum.at(first_of_class, deal.classes, deal.groups)
    deal.bins[first_of_class] = 0
    return np.array([TRAIN, *parts])[deal.finish()]


def folds(groups: np.ndarray, strata: Sequence[str] | None, count: int, seed: int) -> np.ndarray:
    """Each row's fold, from 1. Folds get equal shares of the rows, and of each stratum, without dividing a group."""
    return _Deal(groups, strata, [1 / count] * count, seed).finish() + 1


class _Deal:
    """Deals groups into bins that should each get a share of every class."""

    def __init__(self, groups: np.ndarray, strata: Sequence[str] | None, shares: list[float], seed: int) -> None:
        groups = renumber(groups)
        sizes = np.bincount(groups)
        order = seeds.generator(seed, "split").permutation(len(sizes))
        # Groups that would overfill a bin go first, while the others can still make up for them.
        order = order[np.argsort(-np.where(sizes > 1.5 * min(shares) * len(groups), sizes, 0)[order], kind="stable")]
        self.groups, self.sizes = np.argsort(order)[groups], sizes[order]
        self.classes = number_groups(strata) if strata else np.zeros(len(groups), np.int64)
        self.bins = np.full(len(sizes), -1)
        self._shares = shares

    def finish(self) -> np.ndarray:
        """Each row's bin. Groups that were given one beforehand keep it."""
        movable = self.bins < 0
        self._deal_groups()
        self._deal_single_rows()
        for empty in np.setdiff1d(range(len(self._shares)), self.bins):  # a few large groups can leave a bin out
            spare = np.flatnonzero(movable & (np.bincount(self.bins)[self.bins] > 1))
            if len(spare):
                self.bins[spare[self.sizes[spare].argmin()]] = empty
        return self.bins[self.groups]

    def _deal_groups(self) -> None:
        """Each group goes to the bin that is furthest behind in the group's own classes."""
        width, several = int(self.classes.max()) + 1, self.sizes[self.groups] > 1
        keys, counts = np.unique((self.groups * width + self.classes)[several], return_counts=True)
        members = defaultdict(list)
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
            members[key // width].append((key % width, count))
        behind, overall = [[0.0] * width for _ in self._shares], [0.0] * len(self._shares)
        for group, classes in members.items():
            size, needs = self.sizes.item(group), []
            for place, share in enumerate(self._shares):
                overall[place] += share * size
                need = size * overall[place] / width  # matters where each class has too few groups to fill every bin
                for kind, count in classes:
                    behind[place][kind] += share * count
                    need += count * behind[place][kind]
                needs.append(need)
            if (chosen := self.bins.item(group)) < 0:
                chosen = self.bins[group] = needs.index(max(needs))
            overall[chosen] -= size
            for kind, count in classes:
                behind[chosen][kind] -= count

    def _deal_single_rows(self) -> None:
        """Rows without relatives make up what each bin still lacks of each class."""
        shares, bins = np.array(self._shares), self.bins[self.groups]
        lacking = np.outer(np.bincount(self.classes), shares)
        np.subtract.at(lacking, (self.classes[bins >= 0], bins[bins >= 0]), 1)
        single = np.flatnonzero(bins < 0)
        single = single[np.lexsort((self.groups[single], self.classes[single]))]
        kinds, starts = np.unique(self.classes[single], return_index=True)
        # Rounding is carried from one class to the next, so that many small classes still fill the small bins.
        carried = np.zeros(len(shares))
        for kind, rows in zip(kinds, np.split(single, starts[1:]), strict=False):
            wanted = np.maximum(lacking[kind], 0)
            wanted = wanted * len(rows) / wanted.sum() + carried
            counts = np.zeros(len(shares), int)
            if len(rows) > 2 * len(shares):
                counts = np.maximum(wanted - 2, 0).astype(int)
            for _ in range(len(rows) - counts.sum()):
                counts[(wanted - counts).argmax()] += 1
            carried = wanted - counts
            self.bins[self.groups[rows]] = np.repeat(range(len(shares)), counts)[: len(rows)]


def from_column(cells: Sequence[str], name: str, where: Callable[[int], str]) -> np.ndarray:
    for row, cell in enumerate(cells):
        if cell.lower() not in SPLIT_SPELLINGS:
            raise UserError(
                f"column {quote(name)} holds {quote(cell)}, which is not a split.",
                f"Use one of {', '.join(SPLIT_SPELLINGS)}. To keep equal values together, use --split group:{name}",
                where(row),
            )
    return np.array([SPLIT_SPELLINGS[cell.lower()] for cell in cells])


def names_splits(cells: Sequence[str]) -> bool:
    values = {cell.lower() for cell in set(cells)}
    return len(values) > 1 and values <= SPLIT_SPELLINGS.keys()
