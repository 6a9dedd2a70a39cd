"""Cut the token stream into blocks and share them out. A block is a start and an end in the stream."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seqtune import seeds
from seqtune.data.corpus.cache import Mapped, split_by
from seqtune.data.corpus.stream import Stream

_MOST_HELD_OUT = 4096  # blocks, in validation and again in test
_STRETCHES = 32  # for each of them
_GAP_SHARE = 0.9
_CHUNK = 1 << 14  # blocks or documents at a time
_SPAN = 1 << 17  # tokens at a time

Blocks = np.ndarray  # (count, 2), in the order of the stream


@dataclass(frozen=True)
class Layout:
    """All that decides the blocks, beside the stream."""

    parts: list[int]  # of each segment
    join: bool
    truncate: bool
    room: int  # tokens in a full block, without the template's
    stride: int
    template_size: int
    gap_ids: list[int]  # what N becomes
    unknown_id: int | None
    hold_out: list[int]  # the parts to take from the training blocks
    keep_each_file: bool  # in training, as each round needs its own
    seed: int


def write(folder: Path, stream: Stream, layout: Layout) -> dict[str, Any]:
    counts, bounds, scratch = Counter[str](), [0], folder / "uncut.tmp"
    with scratch.open("wb") as file:
        for documents in stream.segments:
            for blocks in _without_gaps(_cut(stream, documents, layout, counts), stream, layout, counts):
                file.write(blocks.astype("<i8").tobytes())
            bounds.append(file.tell() // 16)
    facts = _share_out(folder, Mapped(scratch, "<i8"), list(map(range, bounds, bounds[1:])), layout)
    scratch.unlink()
    return facts | {name: int(counts[name]) for name in ("tokens", "unknown", "gaps", "truncated", "lost")}


def _pairs(values: Mapped, rows: range) -> Iterator[tuple[int, np.ndarray]]:
    for first in rows[::_CHUNK]:
        yield first, values[2 * first : 2 * min(first + _CHUNK, rows.stop)].reshape(-1, 2)


def _cut(stream: Stream, documents: range, layout: Layout, counts: Counter[str]) -> Iterator[Blocks]:
    stretches: Iterable[np.ndarray] = (edges for _, edges in _pairs(stream.documents, documents))
    if layout.join and documents:
        stretches = [stream.documents[[[2 * documents.start, 2 * documents.stop - 1]]]]
    for edges in stretches:
        excess = np.maximum(0, edges[:, 1] - edges[:, 0] - layout.room)
        if layout.truncate:
            counts.update(truncated=int(np.count_nonzero(excess)), lost=int(excess.sum()))
            excess[:] = 0
        firsts = np.concatenate([[0], np.cumsum(1 - (-excess // layout.stride))])
        for first in range(0, firsts[-1], _CHUNK):
            numbers = np.arange(first, min(first + _CHUNK, firsts[-1]))
            owners = np.searchsorted(firsts, numbers, side="right") - 1
            starts = edges[owners, 0] + (numbers - firsts[owners]) * layout.stride
            yield np.stack([starts, np.minimum(starts + layout.room, edges[owners, 1])], axis=1)


def _without_gaps(chunks: Iterator[Blocks], stream: Stream, layout: Layout, counts: Counter[str]) -> Iterator[Blocks]:
    """Leave out the blocks that are almost wholly N. Count the tokens of the others, each token once."""
    counted_to = 0
    for blocks in (near for chunk in chunks for near in split_by(chunk, chunk[:, 0] // _SPAN)):
        base = blocks[0, 0]
        ids = stream.ids[base : blocks[-1, 1]]
        ordinary = ids != stream.separator
        gaps = _sums(np.isin(ids, layout.gap_ids), blocks - base)
        kept = blocks[(gaps == 0) | (gaps < _GAP_SHARE * _sums(ordinary, blocks - base))]
        counts["gaps"] += len(blocks) - len(kept)
        if len(kept):
            fresh = np.stack([np.maximum(kept[:, 0], [counted_to, *kept[:-1, 1]]), kept[:, 1]], axis=1) - base
            counts["tokens"] += int(_sums(ordinary, fresh).sum())
            counts["unknown"] += int(_sums(ids == layout.unknown_id, fresh).sum())
            counted_to = kept[-1, 1]
            yield kept


def _sums(flags: np.ndarray, blocks: Blocks) -> np.ndarray:
    before = np.concatenate([[0], np.cumsum(flags)])
    return np.asarray(before[blocks[:, 1]] - before[blocks[:, 0]])


def _share_out(folder: Path, uncut: Mapped, segments: list[range], layout: Layout) -> dict[str, Any]:
    """Write the rows: training file by file, then validation, then test."""
    training = segments[: layout.parts.count(0)]
    given = {part for part, rows in zip(layout.parts, segments, strict=True) if rows}
    wanted = [] if 1 in given else [part for part in layout.hold_out if part not in given]
    numbers, parts = _choose(training[-1].stop, wanted, layout.seed)
    free = ~np.isin(numbers, [rows.start for rows in training if layout.keep_each_file])
    numbers, parts = numbers[free], parts[free]
    held = uncut[2 * numbers[:, None] + [0, 1]]
    digest, lengths = hashlib.sha256(), np.zeros(layout.room + 1, dtype=np.int64)
    file_ends, part_ends = [], []
    with (folder / "starts.bin").open("wb") as starts, (folder / "lengths.bin").open("wb") as sizes:

        def add(blocks: Blocks) -> None:
            blocks = blocks[blocks[:, 1] > blocks[:, 0]].astype("<i8")
            digest.update(blocks.tobytes())
            starts.write(blocks[:, 0].tobytes())
            sizes.write((blocks[:, 1] - blocks[:, 0] + layout.template_size).astype("<i4").tobytes())
            lengths[:] += np.bincount(blocks[:, 1] - blocks[:, 0], minlength=len(lengths))

        for rows in training:
            for first, blocks in _pairs(uncut, rows):
                add(_clear_of(blocks, first + np.arange(len(blocks)), held, numbers))
            file_ends.append(int(lengths.sum()))
        part_ends.append(int(lengths.sum()))
        for part in (1, 2):
            own, other = parts == part, parts > part  # where their windows meet, validation yields to test
            add(_clear_of(held[own], numbers[own], held[other], numbers[other]))
            for rows in (rows for owner, rows in zip(layout.parts, segments, strict=True) if owner == part):
                for _, blocks in _pairs(uncut, rows):
                    add(blocks)
            part_ends.append(int(lengths.sum()))
    present = np.flatnonzero(lengths).tolist() or [0]
    median = int(np.searchsorted(np.cumsum(lengths), lengths.sum() // 2, side="right"))
    return {
        "file_ends": file_ends,
        "part_ends": part_ends,
        "held_out": len(numbers),
        "lengths": [length + layout.template_size for length in (present[0], median, present[-1])],
        "digest": digest.hexdigest(),
    }


def _choose(total: int, parts: list[int], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the blocks to hold out, rising, and the part of each. The first block always trains."""
    parts = parts[: max(0, total - 1)]
    each = min(max(1, total // 10), _MOST_HELD_OUT)
    # Stretches are long enough that few blocks border on training, and many enough to sample the whole corpus.
    stretches = min(_STRETCHES, max(1, each // 4))
    sizes = np.repeat(np.diff(np.arange(stretches + 1) * each // stretches), len(parts))
    # One stretch lies in each zone, so the spare blocks are shared evenly between zones.
    spare = np.diff(np.arange(len(sizes) + 1) * (total - 1 - sizes.sum()) // max(1, len(sizes)))
    chance = seeds.generator(seed, "corpus split")
    starts = 1 + np.cumsum(spare + sizes) - spare - sizes + chance.integers(0, spare + 1)
    numbers = [number for start, size in zip(starts, sizes, strict=True) for number in range(start, start + size)]
    owners = [part for _ in range(stretches) for part in chance.permutation(parts)]
    return np.array(numbers, dtype=np.int64), np.repeat(np.array(owners, dtype=np.int64), sizes)


def _clear_of(blocks: Blocks, numbers: np.ndarray, others: Blocks, other_numbers: np.ndarray) -> Blocks:
    """Shorten overlapping windows until they share no token with `others`. One of those themselves becomes empty."""
    before = np.searchsorted(other_numbers, numbers, side="right")
    lowest = np.concatenate([[0], others[:, 1]])[before]
    highest = np.concatenate([others[:, 0], [np.iinfo(np.int64).max]])[before]
    return np.stack([np.maximum(blocks[:, 0], lowest), np.minimum(blocks[:, 1], highest)], axis=1)
