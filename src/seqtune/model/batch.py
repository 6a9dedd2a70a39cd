"""The packed batch: sequences laid end to end, with no padding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from seqtune.data.windows import Pack
from seqtune.runtime.device import to_device


@dataclass(frozen=True)
class PackedBatch:
    """`tokens`, `segments` and `special` have an entry for each token.

    Lengths stay in NumPy, so that reading them never waits for a GPU.
    """

    tokens: Tensor
    segments: Tensor
    special: Tensor
    lengths: np.ndarray  # of each sequence
    windows: np.ndarray  # how many consecutive sequences each row has

    @classmethod
    def from_pack(cls, pack: Pack, device: torch.device) -> "PackedBatch":
        tokens, segments = (to_device(ids, device, torch.int64) for ids in (pack.tokens, pack.segments))
        batch = cls(tokens, segments, to_device(pack.special, device), pack.lengths, pack.windows)
        vars(batch)["tokens_on_host"] = pack.tokens  # so that nothing waits to fetch them back
        return batch

    @classmethod
    def of_tokens(cls, tokens: Tensor, lengths: np.ndarray) -> "PackedBatch":
        """Plain sequences, each a row of its own, with one segment and no token marked as special."""
        zeros = torch.zeros_like(tokens)
        return cls(tokens, zeros, zeros.bool(), lengths, np.ones_like(lengths))

    @property
    def device(self) -> torch.device:
        return self.tokens.device

    @cached_property
    def tokens_on_host(self) -> np.ndarray:
        return self.tokens.cpu().numpy()

    @cached_property
    def offsets(self) -> np.ndarray:
        """Sequence i is tokens[offsets[i]:offsets[i + 1]]."""
        return np.concatenate([[0], np.cumsum(self.lengths)])

    @cached_property
    def positions(self) -> Tensor:
        """Each token's place in its sequence, from 0."""
        return self.index(places(self.lengths))

    @cached_property
    def sequence_of_token(self) -> Tensor:
        return self.index(owners(self.lengths))

    def index(self, values: np.ndarray) -> Tensor:
        return to_device(values, self.device, torch.int64)

    def sequences(self, start: int, stop: int) -> "PackedBatch":
        """Some of the sequences, each as a row of its own."""
        span, lengths = slice(self.offsets[start], self.offsets[stop]), self.lengths[start:stop]
        return PackedBatch(self.tokens[span], self.segments[span], self.special[span], lengths, np.ones_like(lengths))


def owners(lengths: np.ndarray) -> np.ndarray:
    """[2, 3] -> [0, 0, 1, 1, 1]"""
    return np.repeat(np.arange(len(lengths)), lengths)


def places(lengths: np.ndarray) -> np.ndarray:
    """[2, 3] -> [0, 1, 0, 1, 2]"""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
