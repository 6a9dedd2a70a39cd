"""Norms that take a CPU's fused kernel where there is one."""

import torch
from torch import Tensor, nn

from seqtune import kernels


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor, *, for_product: bool = False) -> Tensor:
        """`for_product` says that only linear layers read the result, so it may come in their precision."""
        if not kernels.suits(input):
            return super().forward(input)
        return kernels.normalise(
            input, self.weight, self.bias, self.eps, centred=True, dtype=_dtype(input, for_product)
        )


class RmsNorm(nn.RMSNorm):
    def forward(self, x: Tensor, *, for_product: bool = False) -> Tensor:
        if not kernels.suits(x) or self.eps is None:
            return super().forward(x)
        return kernels.normalise(x, self.weight, None, self.eps, centred=False, dtype=_dtype(x, for_product))


class NoNorm(nn.Module):
    def forward(self, input: Tensor, *, for_product: bool = False) -> Tensor:
        return input


def _dtype(values: Tensor, for_product: bool) -> torch.dtype:
    halved = for_product and torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return torch.bfloat16 if halved else values.dtype
