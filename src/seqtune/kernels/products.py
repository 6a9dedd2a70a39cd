"""A linear layer's products, for AMD processors, on which torch's own leave much of the time to copies."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqtune.kernels.calling import available, constant, run, unwritten
from seqtune.kernels.gradients import gradient_targets

Join = Callable[[Sequence[Tensor]], Tensor]
Operand = tuple[Tensor | None, Tensor | None, int]  # a matrix, or the addresses of its rows; and its pitch

# As in c/linear.c.
_STRIP, _DEPTH = 48, 512
# A transposed left matrix is packed, and this many of its rows stay in the second cache.
_MOST_PACKED_ROWS = 192
_MOST_ROWS = 2064
_ITEMS_FOR_A_THREAD = 4
_ABILITIES = {torch.float32: "multiplies_fp32", torch.bfloat16: "multiplies_bf16"}


def multiplies(dtype: torch.dtype) -> bool:
    """Intel's processors keep torch's products, which Intel tunes for them."""
    return dtype in _ABILITIES and available() and bool(constant(_ABILITIES[dtype]))


def linear(rows: Tensor, weights: Sequence[Tensor], bias: Tensor | None, join: Join, dtype: torch.dtype) -> Tensor:
    """rows @ join(weights).T + bias, multiplied in `dtype`. `join` may only put the weights' rows in some order."""
    assert all(each.dtype == torch.float32 and each.shape[1:] == rows.shape[1:] for each in weights)
    assert dtype == torch.float32 or multiplies(dtype)
    assert bias is None or bias.shape == (sum(map(len, weights)),)
    return _Linear.apply(rows.to(dtype).contiguous(), bias, join, *(each.contiguous() for each in weights))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, bias: Tensor | None, join: Join, *weights: Tensor) -> Tensor:
        output = unwritten(rows, len(rows), sum(map(len, weights)))
        shape = (*output.shape, rows.shape[1])
        _multiply(_paired(rows), _joined(weights, join), _whole(output), shape, bias=bias, right_transposed=True)
        ctx.save_for_backward(rows if any(ctx.needs_input_grad[3:]) else None, *weights)
        ctx.join, ctx.weights = join, weights  # a saved tensor may come back as a copy
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (rows, *weights), grad = ctx.saved_tensors, grads[0].contiguous()
        (count, outputs), inputs = grad.shape, weights[0].shape[1]
        of_rows = grad.new_empty(count, inputs) if ctx.needs_input_grad[0] else None
        if of_rows is not None:
            _multiply(_paired(grad), _joined(weights, ctx.join), _whole(of_rows), (count, inputs, outputs))
        if rows is None:
            of_bias = grad.sum(0, dtype=torch.float32) if ctx.needs_input_grad[1] else None
            return of_rows, of_bias, None, *[None] * len(weights)
        of_bias = grad.new_empty(outputs, dtype=torch.float32) if ctx.needs_input_grad[1] else None
        targets, add, returned = gradient_targets(ctx.weights)
        out, shape = _joined(targets, ctx.join), (outputs, inputs, count)
        _multiply(_whole(grad), _whole(rows), out, shape, left_sums=of_bias, left_transposed=True, add=add)
        return of_rows, of_bias, None, *returned


def _whole(matrix: Tensor) -> Operand:
    return matrix, None, matrix.shape[1]


def _paired(matrix: Tensor) -> Operand:
    """bf16 is read two values at a time."""
    return _whole(functional.pad(matrix, (0, 1)) if matrix.shape[1] % 2 and matrix.itemsize == 2 else matrix)


def _joined(parts: Sequence[Tensor], join: Join) -> Operand:
    """Joining the addresses of the rows spares copying the rows."""
    if len(parts) == 1:
        return _whole(parts[0])
    addresses = [torch.from_numpy(part.data_ptr() + 4 * part.shape[1] * np.arange(len(part))) for part in parts]
    return None, join(addresses).contiguous(), 0


def _multiply(
    left: Operand,
    right: Operand,
    out: Operand,
    shape: tuple[int, ...],
    *,
    bias: Tensor | None = None,
    left_sums: Tensor | None = None,
    left_transposed: bool = False,
    right_transposed: bool = False,
    add: bool = False,
) -> None:
    """`shape` is the rows and columns of the result, and the length of each sum."""
    assert left[0] is not None
    (rows, columns, _), threads, panel = shape, torch.get_num_threads(), constant("panel_columns")
    rows_each, columns_each = _item_shape(rows, columns, panel, threads, left_transposed)
    # A packed panel, and for each row its sum and either its packed values or its partial results.
    words = _DEPTH * panel + rows_each * (1 + (_DEPTH if left_transposed else panel))
    room = torch.empty(threads, words, dtype=torch.float32)
    run(
        "multiply",
        -(-rows // rows_each) * -(-columns // columns_each),
        *(*left, *right, *out, bias, left_sums, room, *shape, left_transposed, right_transposed, add),
        *(left[0].dtype == torch.bfloat16, rows_each, columns_each, room.shape[1]),
        threads=threads,
    )


def _item_shape(rows: int, columns: int, panel: int, threads: int, left_transposed: bool) -> tuple[int, int]:
    """Large items pack less often, and small ones keep every thread busy to the end."""
    wanted, panels = 1 if threads == 1 else _ITEMS_FOR_A_THREAD * threads, -(-columns // panel)
    if left_transposed:
        down = -(-rows // _MOST_PACKED_ROWS)
        panels_each = -(-panels // -(-wanted // down))
    else:
        down, panels_each = max(-(-rows // _MOST_ROWS), -(-wanted // panels)), 1
    return -(-rows // (down * _STRIP)) * _STRIP, panels_each * panel
