"""Linear layers that join into one product, and take the faster matrix multiply where torch's default is slow.

AMD processors take our own kernel. Without it, those with AVX-512 take oneDNN, which torch ships and which is up to
twice as fast as its fp32 default (MKL). That is a private operator, so it is tried once before it is used.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from seqtune import kernels
from seqtune.runtime.device import cpu_features, uses_avx512

# oneDNN compiles a kernel for each shape and keeps it, so callers round their row counts up to a multiple of this.
ROW_MULTIPLE = 32
# Below these sizes its cost for each call outweighs its speed.
_FEWEST_ROWS = 128
_NARROWEST = 128
# Our kernel packs the weights at each call, which the few rows of one step of decoding would not repay.
_FEWEST_TO_PACK_FOR = 32
# A GPU's fastest products need a count of outputs that is a multiple of this, which few vocabularies are.
_OUTPUT_MULTIPLE = 8

Join = Callable[[Sequence[Tensor]], Tensor]

_prepared: dict[Hashable, tuple[Sequence[Tensor], Tensor]] | None = None


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return project(input, [self.weight], [self.bias])

    def reset_parameters(self) -> None:
        """Every weight is loaded or drawn by its model, so torch's own draw would only cost time."""


@contextmanager
def fixed_weights() -> Iterator[None]:
    """A promise that no weight changes inside, so that each is joined and cast only once.

    Gradients still reach the parameters, over any number of backward passes. Sharded weights come and go, so they
    are not fixed.
    """
    global _prepared
    outer = _prepared
    _prepared = {} if outer is None else outer
    try:
        yield
    finally:
        _prepared = outer


@contextmanager
def changing_weights() -> Iterator[None]:
    """Take back the promise of `fixed_weights`, for work that is recorded and then run again in later steps."""
    global _prepared
    outer, _prepared = _prepared, None
    try:
        yield
    finally:
        _prepared = outer


def project(
    rows: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor | None], join: Join | None = None
) -> Tensor:
    """Several linear layers as one product, with their outputs side by side. Either all have a bias, or none.

    `join` may reorder the outputs. It must save nothing for the backward pass, as views and `cat` do not.
    """
    device = rows.device.type
    cast = torch.get_autocast_dtype(device) if device != "meta" and torch.is_autocast_enabled(device) else None
    present = [bias for bias in biases if bias is not None]
    if _suits_kernel(rows, weights, cast or rows.dtype):
        bias = _prepare(present, join, None) if present else None
        return kernels.linear(rows, weights, bias, join or _end_to_end, cast or rows.dtype)
    weight, bias = _prepare(weights, join, cast), _prepare(present, join, cast) if present else None
    if torch.compiler.is_compiling():
        return functional.linear(rows, weight, bias)
    if (spare := -len(weight) % _OUTPUT_MULTIPLE) and rows.is_cuda and cast and len(rows) >= _FEWEST_ROWS:
        bias = None if bias is None else functional.pad(bias, (0, spare))
        return functional.linear(rows, functional.pad(weight, (0, 0, 0, spare)), bias)[..., :-spare]
    suits = rows.is_cpu and rows.ndim == 2 and len(rows) >= _FEWEST_ROWS and len(rows) % ROW_MULTIPLE == 0
    if suits and rows.dtype == torch.float32 and cast is None and onednn_is_faster():
        output: Tensor = OneDnnLinear.apply(rows, weight, bias)
        return output
    return functional.linear(rows, weight, bias)


def product_dtype() -> torch.dtype:
    """What a CPU multiplies in just now."""
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32


def filled(rows: Tensor) -> Tensor:
    """Add rows of zeros up to a count that suits oneDNN."""
    filler = -len(rows) % ROW_MULTIPLE
    if not filler or not rows.is_cpu or len(rows) + filler < _FEWEST_ROWS or kernels.multiplies(product_dtype()):
        return rows
    return torch.cat([rows, rows.new_zeros(filler, *rows.shape[1:])])


def coarse_size(count: int, least: int) -> int:
    """Round up to one of four sizes in each doubling, for work on a GPU that is planned anew for each size."""
    step = 1 << max(0, (count - 1).bit_length() - 3)
    return max(least, count + -count % step)


def _suits_kernel(rows: Tensor, weights: Sequence[Tensor], dtype: torch.dtype) -> bool:
    if not kernels.suits(rows) or rows.ndim != 2 or weights[0].dtype != torch.float32:
        return False
    return len(rows) >= (1 if torch.is_grad_enabled() else _FEWEST_TO_PACK_FOR) and kernels.multiplies(dtype)


def _prepare(parts: Sequence[Tensor], join: Join | None, cast: torch.dtype | None) -> Tensor:
    if len(parts) == 1 and cast is None:
        return parts[0]
    if torch.compiler.is_compiling() or _prepared is None or not isinstance(parts[0], nn.Parameter):
        return _joined(parts, join)
    key = (cast, torch.is_grad_enabled(), *((id(part), part.requires_grad) for part in parts))
    if key not in _prepared:
        joined = _joined(parts, join)
        _prepared[key] = parts, joined.to(cast or joined.dtype)  # holding the parts keeps their ids theirs
    return _prepared[key][1]


def _joined(parts: Sequence[Tensor], join: Join | None) -> Tensor:
    return parts[0] if len(parts) == 1 else (join or _end_to_end)(parts)


def _end_to_end(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts))


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        rows, weight = ctx.saved_tensors
        grad = grads[0].contiguous()
        for_rows, for_weight, for_bias = ctx.needs_input_grad
        return (
            _product(grad, weight.t()) if for_rows else None,
            _weight_gradient(grad, rows) if for_weight else None,
            grad.sum(0) if for_bias else None,
        )


def _weight_gradient(grad: Tensor, rows: Tensor) -> Tensor:
    if min(grad.shape[1], rows.shape[1]) < _NARROWEST:
        return grad.t() @ rows
    # The first operand is copied to transpose it, so the narrower one goes first.
    if grad.shape[1] <= rows.shape[1]:
        return _product(grad.t(), rows.t())
    return _product(rows.t(), grad.t()).t()


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows @ weight.T + bias"""
    output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return output


@cache
def onednn_is_faster() -> bool:
    """Decided by the processor's features and not by timing, so that two runs on one machine agree."""
    is_amd = cpu_features().get("sse4a", False)  # only AMD has these instructions
    return bool(is_amd and uses_avx512() and onednn_works())


def onednn_works() -> bool:
    rows, weight = torch.arange(12.0).view(3, 4), torch.arange(8.0).view(4, 2)
    try:
        return torch.equal(_product(rows, weight.t()), rows @ weight)
    except (AttributeError, RuntimeError):
        return False
