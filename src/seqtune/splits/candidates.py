"""Find the pairs of rows that are worth aligning, without looking at all pairs.

A seed is a few letters at set distances. Rows that share one, and agree around it more than chance allows, are a
candidate pair. Each round uses another set of distances, and short rows take part in more rounds than long ones.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from seqtune import seeds
from seqtune.splits.letters import Letters, all_of_next

_NEIGHBOURS = 4  # of the rows that share a seed, each meets only so many, which keeps the work linear
_LOWEST_DENSITY = 1 / 16  # of seeds in a long row
_WINDOW = 48
_BLOCK = 1 << 17  # elements that stay in the cache
_FIRST_BYTES = np.tri(_WINDOW + 1, _WINDOW, -1, dtype=np.uint8).view(np.uint64)
# A key is a seed's hash, then its position, then a bit for its strand.
_HASH_SHIFT = 33


@dataclass(frozen=True)
class Hits:
    """Places at which two rows agree. `there` may lie on the second row's other strand."""

    first: np.ndarray
    second: np.ndarray
    here: np.ndarray
    there: np.ndarray
    score: np.ndarray

    def take(self, which: np.ndarray) -> "Hits":
        return Hits(*(column[which] for column in vars(self).values()))

    def best(self, count: int) -> "Hits":
        """One hit for each pair, scored by the sum of the pair's; and of those the `count` best of each first row."""
        if not len(self.first):
            return self
        pairs = self.first.astype(np.int64) << 32 | self.second
        order = np.argsort(pairs, kind="stable")
        starts, scores = np.flatnonzero(np.diff(pairs[order], prepend=-1)), self.score[order]
        sizes = np.diff(starts, append=len(order))
        highest = np.flatnonzero(scores == np.repeat(np.maximum.reduceat(scores, starts), sizes))
        one = self.take(order[highest[np.searchsorted(highest, starts)]])
        one.score[:] = np.add.reduceat(scores, starts)
        order = np.lexsort((-one.score, one.first))
        rank = np.arange(len(order)) - np.searchsorted(one.first, one.first)
        return one.take(order[rank < count])


def joined(hits: list[Hits]) -> Hits:
    return Hits(*map(np.concatenate, zip(*(vars(each).values() for each in hits), strict=True)))


class Search:
    """The first `known` rows decide the settings, so that a query's result does not depend on the other queries."""

    def __init__(self, letters: Letters, known: int) -> None:
        self._letters, self._known = letters, known
        rules, lengths = letters.rules, letters.lengths[:known]
        sample = letters.codes[: letters.ends[known - 1]][:: 1 + int(lengths.sum()) // 100_000]
        sample = sample[sample != 0]
        self._choices = max(letters.choices(sample, sample), 2.0)
        # The shortest seed that has, on average, less than one chance partner.
        places = max(1, int(lengths.sum())) * (1 + letters.two_strands)
        weight = int(np.clip(math.ceil(math.log(places, self._choices)), *rules.seed_weights))
        self._weight = min(weight, max(3, int(np.median(lengths)) // 2 + 1))
        wanted = np.exp(np.interp(math.log10(known), (4, 5, 6), np.log(rules.seeds_per_row)))
        self._rounds_of_row = np.maximum(wanted / np.maximum(letters.lengths - self._weight, 1), _LOWEST_DENSITY)
        self._rounds = min(rules.most_rounds, math.ceil(self._rounds_of_row[:known].max()))
        self._windows = np.lib.stride_tricks.sliding_window_view(letters.codes, _WINDOW)

    def within(self, cluster: np.ndarray) -> Iterator[Hits]:
        """Hits between rows of different clusters. The caller may merge clusters, in place, between batches."""
        for turn, pattern in enumerate(self._patterns()):
            keys = self._keys(turn, pattern, 0, self._known)
            for start in range(0, len(keys), 8 * _BLOCK):
                block = keys[start : start + 8 * _BLOCK + _NEIGHBOURS]
                hashes, found = block >> _HASH_SHIFT, []
                shared = np.flatnonzero(hashes[:-1] == hashes[1:])
                for distance in range(1, _NEIGHBOURS + 1):
                    shared = shared[shared + distance < len(block)]
                    shared = shared[hashes[shared] == hashes[shared + distance]]
                    left, right = block[shared], block[shared + distance]
                    apart = cluster[self._row(left)] != cluster[self._row(right)]
                    found.append(self._extend(left[apart], right[apart], pattern, np.ones(apart.sum())))
                yield joined(found)

    def across(self) -> Iterator[Hits]:
        """Hits from the later rows to the known ones."""
        for turn, pattern in enumerate(self._patterns()):
            keys = self._keys(turn, pattern, 0, self._known)
            queries = self._keys(turn, pattern, self._known, len(self._letters.lengths))
            lowest = queries >> _HASH_SHIFT << _HASH_SHIFT
            starts = np.searchsorted(keys, lowest)
            counts = np.searchsorted(keys, lowest | (1 << _HASH_SHIFT) - 1, "right") - starts
            # Varies with the seed and its place in the row, so that common seeds do not all name the same rows.
            draw = (
                (queries >> _HASH_SHIFT).view(np.int64) + _position(queries) - self._letters.starts[self._row(queries)]
            )
            # A seed that many rows have says little about which is nearest, so most such are passed over.
            used = np.flatnonzero(draw % np.clip(counts // _NEIGHBOURS, 1, 16) == 0)
            found = []
            for neighbour in range(_NEIGHBOURS):
                used = used[counts[used] > neighbour]
                partners = keys[starts[used] + (draw[used] + neighbour) % counts[used]]
                found.append(self._extend(queries[used], partners, pattern, 1 / counts[used]))
                used = used[counts[used] <= 16 * _NEIGHBOURS]
            yield joined(found)

    def _patterns(self) -> list[tuple[int, ...]]:
        """Offsets of a seed's letters. For DNA they read the same backwards, so both strands have the same seeds."""
        weight, random = self._weight, seeds.generator("seed patterns")
        found = {tuple(range(weight)): None}
        for attempt in range(4 * self._rounds):
            steps = np.ones(weight - 1, int)
            if self._letters.two_strands:  # few gaps, since an insertion or deletion anywhere in its span spoils a seed
                np.add.at(steps, random.integers(weight - 1, size=1 + attempt // 8), 1)
                steps = np.maximum(steps, steps[::-1])
            else:
                np.add.at(steps, random.integers(weight - 1, size=random.integers(2, weight + 3)), 1)
            found[(0, *np.cumsum(steps).tolist())] = None
        return list(found)[: self._rounds]

    def _keys(self, turn: int, pattern: tuple[int, ...], first_row: int, end_row: int) -> np.ndarray:
        """The sorted seeds of some rows. Where only a share is wanted the hash picks it, so relatives pick alike."""
        letters, span, found = self._letters, pattern[-1] + 1, [np.empty(0, np.uint64)]
        limits = (np.clip(self._rounds_of_row - turn, 0, 1) * 0xFFFF).astype(np.uint16)
        end = int(letters.ends[end_row - 1])
        for start in range(int(letters.starts[first_row]), end, _BLOCK):
            size = min(_BLOCK, end - start)
            limit = limits[letters.row_at[start : start + size]]
            usable = all_of_next(~letters.blank[start : start + size + span - 1], span) & (limit > 0)
            if not usable.any():
                continue
            hashes, strand = self._hash(start, size, pattern), np.zeros(size, bool)
            if letters.two_strands:
                other = self._hash(2 * letters.size - start - size - span + 1, size, pattern)[::-1]
                hashes, strand = hashes + other, other < hashes
            hashes ^= hashes >> 15
            hashes *= 0x85EBCA6B
            kept = np.flatnonzero(usable & (hashes >> 16 <= limit))
            place = ((kept + start) << 1 | strand[kept]).view(np.uint64)
            found.append((hashes[kept] >> 1).astype(np.uint64) << _HASH_SHIFT | place)
        keys = np.concatenate(found)
        keys.sort()
        return keys

    def _hash(self, start: int, size: int, pattern: tuple[int, ...]) -> np.ndarray:
        codes = self._letters.codes[start : start + size + pattern[-1]].astype(np.uint32)
        hashes = np.zeros(size, np.uint32)
        for offset in pattern:
            hashes += codes[offset : offset + size]
            hashes *= 0x9E3779B1
        # Mixed, or the sum over both strands would lose most of what tells seeds apart.
        hashes ^= hashes >> 16
        return hashes

    def _row(self, keys: np.ndarray) -> np.ndarray:
        return self._letters.row_at[_position(keys)]

    def _extend(self, left: np.ndarray, right: np.ndarray, pattern: tuple[int, ...], worth: np.ndarray) -> Hits:
        """Keep the shared seeds around which the two rows go on agreeing."""
        size = _BLOCK // 8
        parts = [slice(start, start + size) for start in range(0, max(len(left), 1), size)]
        return joined([self._extend_block(left[part], right[part], pattern[-1] + 1, worth[part]) for part in parts])

    def _extend_block(self, left: np.ndarray, right: np.ndarray, span: int, worth: np.ndarray) -> Hits:
        letters, here, there = self._letters, _position(left), _position(right)
        first, second = letters.row_at[here], letters.row_at[there]
        flipped = ((left ^ right) & 1).astype(bool)
        there = np.where(flipped, 2 * letters.size - there - span, there)
        before, after = overlap(letters, first, second, here, there)
        width = np.minimum(before + after, _WINDOW)
        back = np.clip((_WINDOW - span) // 2, width - after, before)
        same = (self._windows[here - back] == self._windows[there - back]).view(np.uint64) & _FIRST_BYTES[width]
        # Each byte of the sum counts its own column, and the product adds the bytes up in the highest.
        agreeing = (sum(same.T) * np.uint64(0x0101010101010101) >> 56).astype(np.int64) - self._weight
        others, chance = width - self._weight, 1 / self._choices
        needed = others * chance + letters.rules.excess * np.sqrt(others * chance * (1 - chance))
        hits = Hits(first, second, here, there, worth * (agreeing + 1))
        return hits.take(np.flatnonzero(agreeing >= np.minimum(needed, 0.6 * others)))


def overlap(
    letters: Letters, first: np.ndarray, second: np.ndarray, here: np.ndarray, there: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far both rows reach before a hit, and from it on."""
    starts = np.where(there >= letters.size, 2 * letters.size - letters.ends[second], letters.starts[second])
    before = np.minimum(here - letters.starts[first], there - starts)
    return before, np.minimum(letters.ends[first] - here, starts + letters.lengths[second] - there)


def _position(keys: np.ndarray) -> np.ndarray:
    return (keys >> 1 & 0xFFFFFFFF).view(np.int64)
