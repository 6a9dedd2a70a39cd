"""Norms that take a CPU's fused kernel where there is one."""

import torch
from torch import Tensor, nn

from seqtune import kernels
from seqtune.model.linear import product_dtype


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor, *, for_product: bool = False) -> Tensor:
        """`for_product` says that only linear layers read the result, so it may come in their precision."""
        if not (kernels.suits(input) and kernels.suits(self.weight)):
            return super().forward(input)
        dtype = _dtype(input, for_product)
        return kernels.normalise(input, self.weight, self.bias, self.eps, centred=True, dtype=dtype)


class RmsNorm(nn.RMSNorm):
    def forward(self, x: Tensor, *, for_product: bool = False) -> Tensor:
        if not (kernels.suits(x) and kernels.suits(self.weight)) or self.eps is None:
            return super().forward(x)
        return kernels.normalise(x, self.weight, None, self.eps, centred=False, dtype=_dtype(x, for_product))


class NoNorm(nn.Module):
    def forward(self, input: Tensor, *, for_product: bool = False) -> Tensor:
        return input


def _dtype(values: Tensor, for_product: bool) -> torch.dtype:
    halved = for_product and product_dtype() == torch.bfloat16
    return torch.bfloat16 if halved else values.dtype
