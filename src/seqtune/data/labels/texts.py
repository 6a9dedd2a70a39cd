"""Seq2seq targets: one column of free text."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from seqtune.data.labels.base import Labels, Target
from seqtune.errors import UserError, listing
from seqtune.notices import Notice


@dataclass(frozen=True)
class Texts(Labels):
    """A text is encoded as its hash, which tells equal from unequal. Outputs are (rows,): the generated strings."""

    @classmethod
    def labelled(cls, targets: Sequence[Target]) -> np.ndarray:
        if len(targets) > 1:
            problem = f"seq2seq takes one target, not {listing(target.name for target in targets)}."
            raise UserError(problem, "Name one --target.")
        return np.array([bool(cell) for cell in targets[0].cells], dtype=bool)

    @classmethod
    def fit(cls, targets: Sequence[Target], training_rows: np.ndarray) -> Self:
        return cls([targets[0].name], [targets[0].name])

    def encode(self, targets: Sequence[Target], notices: list[Notice]) -> np.ndarray:
        return np.where(self.labelled(targets), hashes(targets[0].cells), np.nan)[:, None]

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def columns(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        return {"prediction": outputs.tolist()}

    def score(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, float | None]:
        """Only what hashes can tell. The other scores need the texts."""
        matches = labels[:, 0] == hashes(text.strip() for text in outputs)
        return {"exact_match": float(matches.mean()) if len(matches) else None}

    def describe(self, labels: np.ndarray) -> str:
        return f"{len(np.unique(labels)):,} different texts"


def hashes(texts: Iterable[str]) -> np.ndarray:
    """A whole number of 52 bits for each text, so that float64 holds it exactly."""
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return (np.frombuffer(digests, "<u8") >> 12).astype(np.float64)
