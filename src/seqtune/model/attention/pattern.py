"""What attention must compute, apart from how."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Pattern:
    """Which keys each query sees. It never sees those of another sequence."""

    lengths: np.ndarray
    device: torch.device
    key_lengths: np.ndarray | None = None  # given when the keys are another pack's
    causal: bool = False
    # Key position less query position, (n,) -> (heads, n), added to the scores.
    relative_bias: Callable[[Tensor], Tensor] | None = None
    window: int | None = None  # the farthest key, on either side
    layout: np.ndarray | None = None  # (heads or 1, blocks, blocks): whether a block of queries sees a block of keys
    block: int = 1  # tokens in a block of the layout
    flex: bool = False  # whether a layout may go to FlexAttention


@dataclass(frozen=True)
class Heads:
    """One layer's settings."""

    count: int
    scale: float
    dropout: float


class Attention(Protocol):
    def __call__(self, projected: Tensor, heads: Heads, key_value: Tensor | None = None) -> Tensor:
        """Each row of `projected` is a query, key and value; or only a query, when the keys are another pack's.

        Returns (rows, heads * head size). Rows after the last sequence are filler, and come out as zeros.
        """
