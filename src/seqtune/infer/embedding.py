"""A model's states as vectors: one for each row, or one for each base, residue or word."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqtune.checks.mutants import what_is_read
from seqtune.data.columns import input_names
from seqtune.data.stitching import Stitching
from seqtune.data.table import Table
from seqtune.data.windows import EncodedRows
from seqtune.errors import UserError, quote
from seqtune.infer import letters
from seqtune.infer.forward import map_rows
from seqtune.infer.predictor import Predictor
from seqtune.model.batch import PackedBatch, owners
from seqtune.notices import Notice

POOLS = ("mean", "first", "none")
_NUMBERS_AT_ONCE = 2**25  # of vectors for each letter


@dataclass(frozen=True)
class Embedded:
    """Consecutive rows of a table. Row i has `counts[i]` of the vectors."""

    rows: np.ndarray
    vectors: np.ndarray
    counts: np.ndarray
    letters: list[str] | None = None  # what each vector stands for, if they are not pooled


def check_pool(pool: str) -> None:
    if pool not in POOLS:
        raise UserError(f"pool is {quote(pool)}.", 'Use "mean", "first" or "none".')


def embed(
    predictor: Predictor, table: Table, inputs: list[str], pool: str, layer: int | None, notices: list[Notice]
) -> np.ndarray | list[np.ndarray]:
    """(rows, width); or with the pool `none`, a (letters, width) array for each row."""
    parts = list(embed_in_parts(predictor, table, inputs, pool, layer, notices))
    if pool != "none":
        return parts[0].vectors
    return [row for part in parts for row in np.split(part.vectors, np.cumsum(part.counts)[:-1])]


def embed_in_parts(
    predictor: Predictor, table: Table, inputs: list[str], pool: str, layer: int | None, notices: list[Notice]
) -> Iterator[Embedded]:
    """Layer 0 is the embeddings, and -1 the last. A row with no input gets NaN, or no vectors if they are unpooled."""
    check_pool(pool)
    # In a list, a row of two is a pair. In a file with no header, the second column may be a label.
    is_list = table.header is None and not table.named
    usual = table.names[:2] if is_list else predictor.card.inputs if predictor.card else ["sequence"]
    names = input_names(table, inputs, inputs or usual, [], notices)
    if pool == "none" and len(names) > 1:
        raise UserError("A vector for each letter needs one input, and these are pairs.", "Name one with --input.")
    cleaned = predictor.clean(table, names, notices)
    filled = predictor.filled(table, cleaned, notices)
    notices += [notice for notice in what_is_read(predictor.recipe) if notice not in notices]
    encoded = predictor.encode(cleaned, np.flatnonzero(filled), "mean", notices)
    backbone = predictor.backbone
    if layer is not None and -backbone.depth - 1 <= layer < 0:
        layer += backbone.depth + 1
    backbone.check_layer(layer)
    states = _States(predictor, encoded, layer)

    with predictor.console.counting("Embedding", int(filled.sum())) as advance:
        if pool != "none":
            vectors = np.full((len(table), backbone.width), np.nan, dtype=np.float32)
            if filled.any():
                function = states.means if pool == "mean" else states.firsts
                vectors[filled] = map_rows(function, encoded, np.flatnonzero(filled), predictor.runtime, advance)
            yield Embedded(np.arange(len(table)), vectors, np.ones(len(table), dtype=np.int64))
            return
        alphabet, [texts] = letters.alphabet_of(predictor), cleaned
        for rows in letters.runs([len(text) for text in texts], _NUMBERS_AT_ONCE // backbone.width):
            found, units = [np.zeros((0, backbone.width), dtype=np.float32)], list[str]()
            if len(present := rows[filled[rows]]):
                by_token = map_rows(states.tokens, encoded, present, predictor.runtime, advance)
                chosen = [texts[row] for row in present]
                for text, own, spans in zip(chosen, by_token, predictor.spans(chosen), strict=True):
                    found.append(letters.by_unit(own, spans, text, alphabet))
                    units += letters.units(text, alphabet)
            counts = np.array([len(letters.units(texts[row], alphabet)) for row in rows])
            yield Embedded(rows, np.concatenate(found), counts, units)


@dataclass(frozen=True)
class _States:
    predictor: Predictor
    encoded: EncodedRows
    layer: int | None

    def means(self, rows: np.ndarray) -> np.ndarray:
        """Each token counts once, however many windows hold it."""
        stitching, batch = Stitching(self.encoded, rows), self._batch(rows)
        owner = batch.index(owners(stitching.lengths))
        sums = torch.zeros(len(rows), self.predictor.backbone.width, device=batch.device)
        for own, states in self._of(batch, stitching.sources):
            sums.index_add_(0, owner[own], states)
        return (sums / batch.index(stitching.lengths).clamp(min=1)[:, None]).cpu().numpy()

    def firsts(self, rows: np.ndarray) -> np.ndarray:
        batch = self._batch(rows)
        windows = np.split(self._all(batch, batch.offsets[:-1]), np.cumsum(batch.windows)[:-1])
        return np.stack([each.mean(axis=0) for each in windows])

    def tokens(self, rows: np.ndarray) -> np.ndarray:
        stitching = Stitching(self.encoded, rows)
        return letters.ragged(stitching.by_row(self._all(self._batch(rows), stitching.sources)))

    def _batch(self, rows: np.ndarray) -> PackedBatch:
        return PackedBatch.from_pack(self.encoded.pack(rows), self.predictor.runtime.device)

    def _all(self, batch: PackedBatch, wanted: np.ndarray) -> np.ndarray:
        return np.concatenate([states.cpu().numpy() for _, states in self._of(batch, wanted)])

    def _of(self, batch: PackedBatch, wanted: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
        """The states of some tokens, in rising order. A very long row's windows pass a few at a time."""
        runtime = self.predictor.runtime
        for part in letters.runs(batch.lengths, 2 * runtime.micro_batch_tokens):
            start, stop = int(part[0]), int(part[-1]) + 1
            own = slice(*np.searchsorted(wanted, batch.offsets[[start, stop]]).tolist())
            places = batch.index(wanted[own] - batch.offsets[start])
            states = self.predictor.backbone(batch.sequences(start, stop), places, self.layer).float()
            if not states.sum().isfinite():
                raise self.predictor.not_finite()
            yield own, states
