"""A convolution stem, which finds motifs in single letters before attention relates them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seqtune.model.batch import PackedBatch, owners, places
from seqtune.model.linear import coarse_size

# Convolution kernels are compiled for each length, so the strip is rounded up to a multiple of this many blocks.
_BLOCK_MULTIPLE = 64


@dataclass(frozen=True)
class Blocks:
    """A pack at the stem's coarser grain: each block stands for `stride` tokens of one sequence."""

    states: Tensor  # (blocks, width)
    lengths: np.ndarray
    positions: Tensor
    block_of_token: Tensor
    motifs: Tensor  # before pooling, at the `token_slots` of a strip
    token_slots: Tensor


class ConvolutionStem(nn.Module):
    """Convolve, take the maximum over each `stride` tokens, and convolve again.

    The pack is spread over one strip with zeros between its sequences, wider than either kernel reaches. So each
    sequence sees exactly what it would see alone. A `causal` stem looks only to the left, and needs a stride of 1.
    """

    def __init__(self, letter_width: int, width: int, kernels: list[int], stride: int, causal: bool = False) -> None:
        super().__init__()
        self.stride, self.causal = stride, causal
        self.motifs = nn.Conv1d(letter_width, width, kernels[0])
        self.context = nn.Conv1d(width, width, kernels[1])
        motif_reach, context_reach = (kernel - 1 if causal else kernel // 2 for kernel in kernels)
        self.gap_blocks = max(-(-motif_reach // stride), context_reach)

    def forward(self, letters: Tensor, batch: PackedBatch) -> Blocks:
        """`letters` is (tokens, letter width)."""
        lengths = -(-batch.lengths // self.stride)
        spans = lengths + self.gap_blocks
        starts = np.cumsum(spans) - spans
        strip_blocks = int(spans.sum() + -spans.sum() % _BLOCK_MULTIPLE)
        if letters.is_cuda:
            strip_blocks = coarse_size(strip_blocks, _BLOCK_MULTIPLE)
        token_slots = batch.index(np.repeat(starts * self.stride, batch.lengths)) + batch.positions
        positions = places(lengths)

        strip = letters.new_zeros(strip_blocks * self.stride, letters.shape[1]).index_copy(0, token_slots, letters)
        motifs = _convolve(strip, self.motifs, self.causal).relu()
        # A gap has picked up the bias and its neighbours, so empty it again. After ReLU, zeros alter no maximum.
        motifs = motifs * motifs.new_zeros(len(motifs), 1).index_fill_(0, token_slots, 1)
        pooled = _as_rows(functional.max_pool2d(_as_image(motifs), (1, self.stride))) if self.stride > 1 else motifs
        states = pooled + functional.gelu(_convolve(pooled, self.context, self.causal))

        first_block = np.cumsum(lengths) - lengths
        block_of_token = batch.index(first_block[owners(batch.lengths)]) + batch.positions // self.stride
        states = states.index_select(0, batch.index(np.repeat(starts, lengths) + positions))
        return Blocks(states.float(), lengths, batch.index(positions), block_of_token, motifs, token_slots)


def _convolve(rows: Tensor, layer: nn.Conv1d, causal: bool) -> Tensor:
    weight: Tensor = layer.weight[:, :, None]
    if causal:
        shifted = functional.pad(rows, (0, 0, layer.kernel_size[0] - 1, 0))
        return _as_rows(functional.conv2d(_as_image(shifted), weight, layer.bias))
    return _as_rows(functional.conv2d(_as_image(rows), weight, layer.bias, padding=(0, layer.kernel_size[0] // 2)))


def _as_image(rows: Tensor) -> Tensor:
    """(length, channels) seen as a channels-last image one pixel high, which needs no copy. Conv1d would make two."""
    return rows[None, None].permute(0, 3, 1, 2)


def _as_rows(image: Tensor) -> Tensor:
    return torch.permute(image, (0, 2, 3, 1)).flatten(0, 2)
