"""Tokenized rows with their targets, as a task takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from seqtune.data.tokenize import Template, Tokenizer
from seqtune.data.windows import EncodedRows, Pack
from seqtune.errors import plural
from seqtune.notices import Notice


class Encoded(Protocol):
    """`lengths` and `sizes` take an array of rows: the tokens of one of a row's sequences, and of all of them."""

    @property
    def lengths(self) -> Any: ...

    @property
    def sizes(self) -> Any: ...

    def pack(self, rows: np.ndarray) -> Pack: ...


@dataclass(frozen=True)
class Examples:
    encoded: Encoded
    labels: np.ndarray | None = None


class Translations:
    """Inputs, each with the text that a decoder should write for it."""

    def __init__(self, inputs: EncodedRows, texts: Sequence[str], tokenizer: Tokenizer, max_length: int) -> None:
        nothing, end = np.zeros(0, dtype=np.int32), np.array([tokenizer.special_ids["eos"]], dtype=np.int32)
        template = Template([nothing, end], [nothing, np.zeros_like(end)], [0])
        self.texts, self.pack, self._unknown_id = texts, inputs.pack, tokenizer.unknown_id
        self.targets = EncodedRows([tokenizer.encode(texts, "text")], template, max_length, "truncate")
        self.lengths, self.sizes = inputs.lengths, inputs.sizes + self.targets.sizes

    def notices(self, rows: np.ndarray) -> list[Notice]:
        notices, [tokens] = [], self.targets.inputs
        if cut := int((self.targets.full > self.targets.kept)[rows].sum()):
            message = (
                f"The limit is {self.targets.max_length:,} tokens, so {plural(cut, 'longer target')} will be cut for "
                "the loss. Generated text is scored against the whole target."
            )
            notices.append(Notice("truncated", cut, message))
        owners = np.searchsorted(tokens.offsets, np.flatnonzero(tokens.ids == self._unknown_id), side="right") - 1
        if unknown := len(np.intersect1d(owners, rows)):
            message = (
                f"The model has no token for some characters of {plural(unknown, 'target')}, and cannot write them."
            )
            notices.append(Notice("unknown-tokens", unknown, message))
        return notices
