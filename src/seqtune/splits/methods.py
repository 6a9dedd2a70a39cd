"""The ways to divide the rows that are free to move, and the choice among them."""

from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from seqtune.data.table import Rows
from seqtune.errors import UserError, plural, quote
from seqtune.notices import Notice
from seqtune.splits import clusters, positions, shares
from seqtune.splits.relations import Relations
from seqtune.splits.shares import HELD_OUT_SHARE, TEST, TRAIN, VALID
from seqtune.splits.split import Request

_PIECES = 50  # into which a cluster of nearly all rows is cut
_LARGE_SHARE = 0.25  # of the rows; a cluster with more is cut where whole ones cannot be held out
_MOST_UNEVEN = 3.5  # how many times larger or smaller than its share a held-out part may be
_RANDOM = "at random, copies kept together"
_FEWEST_ROWS = 10  # below which no method is better than another


@dataclass(frozen=True)
class Division:
    """Arrays have an entry for each free row."""

    parts: np.ndarray
    groups: np.ndarray
    folds: np.ndarray | None
    method: str
    notices: list[Notice] = field(default_factory=list)
    keeps_relatives: bool = False  # no held-out row has a relative among the other free rows
    inseparable: bool = False  # nearly every row is related to nearly every other
    groups_are_related: bool = True  # if not, the bootstrap needs other groups


class Divider:
    """Divides the `free` rows among training and the `wanted` parts, or among folds."""

    def __init__(self, request: Request, relations: Relations, free: np.ndarray, wanted: list[int]) -> None:
        self._request, self._relations, self._free, self._wanted = request, relations, free, wanted
        self._strata = [request.strata[row] for row in free.tolist()] if request.strata else None

    def divide(self) -> Division:
        request, relations = self._request, self._relations
        how, _, column = request.data.split.partition(":")
        if how == "random":
            return replace(self._by(np.arange(len(self._free)), "at random"), groups_are_related=False)
        if how == "group":
            return self._by(group_column(request, column)[self._free], f"groups of {quote(column)} kept together")
        notices = []
        if how == "auto" and all(table.is_bed for table in request.parts["train"]):
            chromosomes = group_column(request, "chrom")[self._free]
            if self._can_divide(chromosomes) and self._is_even(division := self._by(chromosomes, "by chromosome")):
                return replace(division, groups_are_related=False)
            count = plural(len(np.unique(chromosomes)), "chromosome")
            message = f"The intervals lie on {count}: too few, or too unequal, to hold whole ones out."
            notices = [Notice("split-fallback", 1, f"{message} They are split by their sequences.")]
        if how == "position" and not relations.parent:
            fix = "Use --split auto. If a column names the position, use --split group:COLUMN."
            raise UserError("--split position needs variants of one parent sequence, which these rows are not.", fix)
        if not relations.meaningful and how != "position" and TEST not in self._wanted:
            division = self._by(relations.copies[self._free], _RANDOM)  # the user's own test set is what counts
        elif relations.parent and (how == "position" or (how != "similarity" and len(self._free) >= _FEWEST_ROWS)):
            division = self._by_position()
        elif relations.parent:
            division = self._at_random("All rows are variants of one parent. To hold out positions: --split position.")
        elif relations.too_short:
            division = self._at_random("The inputs are too short for likeness to show that they are related.")
        else:
            division = self._by_similarity()
        return replace(division, notices=notices + division.notices)

    def _by(self, groups: np.ndarray, method: str) -> Division:
        data, seed = self._request.data, self._request.seed
        if not data.folds:
            return Division(shares.hold_out(groups, self._strata, self._wanted, seed), groups, None, method)
        if (count := len(np.unique(groups))) < data.folds:
            problem = f"--folds is {data.folds}, but the rows form only {plural(count, 'group')} ({method})."
            raise UserError(problem, "Use fewer folds, or another --split.")
        folds = shares.folds(groups, self._strata, data.folds, seed)
        parts, rest = np.full(len(groups), TEST), np.flatnonzero(folds != (data.fold or 1))
        strata = self._strata and [self._strata[row] for row in rest.tolist()]
        parts[rest] = shares.hold_out(groups[rest], strata, [VALID], seed) if VALID in self._wanted else TRAIN
        return Division(parts, groups, folds, method)

    def _at_random(self, reason: str) -> Division:
        division = self._by(self._relations.copies[self._free], _RANDOM)
        notice = Notice("split-fallback", 1, f"{reason} The split is random, with exact copies kept together.")
        return replace(division, notices=[notice] if len(self._free) >= _FEWEST_ROWS else [])

    def _by_position(self) -> Division:
        count, seed, folds = len(self._free), self._request.seed, self._request.data.folds
        rows, places = self._relations.mutations(self._free)
        assert self._relations.parent
        # A control that is unlike the parent has no position. It is dealt out like any other row.
        controls = positions.strangers(count, rows, self._relations.parent.sequence)
        rows, places = rows[~controls[rows]], places[~controls[rows]]
        groups, varied = positions.group(count, rows, places, seed), len(np.unique(places))
        own_groups = places.max(initial=0) + 1 + self._relations.copies[self._free][controls]
        groups[controls] = own_groups
        several = int(np.count_nonzero(np.bincount(rows) > 1))
        division = None
        if several and not folds:
            parts, groups = positions.hold_out(count, rows, places, self._wanted, seed)
            if controls.any():
                strata = self._strata and list(compress(self._strata, controls))
                parts[controls], groups[controls] = shares.hold_out(own_groups, strata, self._wanted, seed), own_groups
            division = Division(parts, groups, None, "by mutated position")
        elif self._can_divide(groups):
            division = self._by(groups, "by mutated position")
        start = f"All rows are variants of one parent, mutated at {plural(varied, 'position')}"
        if not division or not self._is_even(division):
            return self._at_random(f"{start}, and each position is in too many rows to hold it out.")
        message = f"{start}. Whole positions are held out, so scores are for positions that training has not seen."
        if several:
            message += f" Several positions are mutated in {plural(several, 'row')}, which may share "
            message += "any of them with training." if folds else "all but one with training."
        message += " To score new variants at known positions, use --split random."
        return replace(division, notices=[Notice("split-by-position", varied, message)])

    def _by_similarity(self) -> Division:
        relations, free, program = self._relations, self._free, self._request.data.cluster_with
        links = relations.links(free, "seqtune" if self._request.saved else program)
        groups = clusters.connected(len(free), links)
        method = "related rows kept together" + (", by MMseqs2" if program == "mmseqs2" else "")
        if self._can_divide(groups):
            return replace(self._by(groups, method), keeps_relatives=program == "seqtune")
        sizes = np.bincount(groups)
        reason = (
            f"Related rows chain together: the largest cluster holds {sizes.max():,} of {plural(len(free), 'row')}."
        )
        # On first copies only, so that no cut runs between exact copies.
        copies = shares.renumber(relations.copies[free])
        distinct = int(copies.max()) + 1
        # The smaller clusters stay whole, however the large ones are divided.
        large = sizes[groups] > _LARGE_SHARE * len(free)
        pieces = clusters.pieces(distinct, copies[links], max(2, distinct // _PIECES))[copies]
        pieces, singly = (shares.renumber(np.where(large, len(sizes) + cut, groups)) for cut in (pieces, copies))
        if self._can_divide(pieces):
            division = self._by(pieces, "stretches of related rows kept together")
            # Every fold must come to the same choice, so all of them judge it by the first.
            held_out = division.parts != TRAIN if division.folds is None else division.folds == 1
            _, related = relations.nearest(free[~held_out], free[held_out & large])
            if len(related) and related.mean() <= 0.5:
                message = f"{reason} It is cut into stretches, and only rows at a cut have relatives in another split."
                return replace(division, notices=[Notice("split-fallback", 1, message)])
        if not self._can_divide(singly):
            return replace(self._at_random(f"{reason} No cut separates them."), inseparable=True)
        message = f"{reason} No cut separates them, so its rows are split at random, with exact copies kept together."
        message += " Smaller clusters stay whole." * (not large.all())
        notices = [Notice("split-fallback", 1, message)] * (len(free) >= _FEWEST_ROWS)
        return replace(self._by(singly, _RANDOM), notices=notices, inseparable=True)

    def _can_divide(self, groups: np.ndarray) -> bool:
        """Whether enough groups and rows lie outside the largest group, which will train."""
        sizes, folds = np.unique(groups, return_counts=True)[1], self._request.data.folds
        if folds:
            return bool(len(sizes) >= folds and sizes.max() <= max(0.5, 1.5 / folds) * len(groups))
        needed = len(self._wanted)
        return bool(len(sizes) > needed and sizes.max() <= (1 - 0.75 * HELD_OUT_SHARE * needed) * len(groups))

    def _is_even(self, division: Division) -> bool:
        if division.folds is not None:
            return True
        held_out = np.bincount(division.parts, minlength=3)[self._wanted] / len(division.parts) / HELD_OUT_SHARE
        return bool(((held_out >= 1 / _MOST_UNEVEN) & (held_out <= _MOST_UNEVEN)).all())


def group_column(request: Request, column: str) -> np.ndarray:
    """A number for each row of the training files."""
    rows = Rows(request.parts["train"])
    keys = rows.text(column)
    if "" in keys:
        raise UserError(f"column {quote(column)} is empty.", "Give every row a group.", rows.where(keys.index("")))
    return shares.number_groups(keys)
