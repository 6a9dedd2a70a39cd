"""Hand tensors to a kernel."""

import ctypes
import mmap
import struct
from typing import NamedTuple, Self

import torch
from torch import Tensor

from seqtune.kernels.build import Library, library

_DTYPES = (torch.float32, torch.bfloat16)
_VALUES_IN_AN_ITEM = 2**14  # enough to repay waking a thread
_DRAWS = 2**32
_MAPPED_BYTES = 2**25  # from this size on, every block comes fresh from the system


def available() -> bool:
    return isinstance(library(), Library)


def suits(values: Tensor) -> bool:
    """Whether the kernels take this tensor. torch's compiler cannot see into them, and fuses its own."""
    return values.is_cpu and values.dtype in _DTYPES and not torch.compiler.is_compiling() and available()


def _loaded() -> Library:
    loaded = library()
    assert isinstance(loaded, Library)
    return loaded


def constant(name: str) -> int:
    return ctypes.c_int64.in_dll(_loaded().kernels, name).value


def unwritten(like: Tensor, *shape: int) -> Tensor:
    """Memory for a result that may be large, as logits are. Huge pages spare most of its page faults."""
    tensor = like.new_empty(shape)
    if tensor.nbytes >= _MAPPED_BYTES:
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start, size = ctypes.c_void_p(tensor.data_ptr() + skipped), ctypes.c_size_t(tensor.nbytes - skipped)
        _loaded().kernels.madvise(start, size, mmap.MADV_HUGEPAGE)
    return tensor


def run(kernel: str, items: int, *arguments: Tensor | float | None, threads: int = 0) -> None:
    """`arguments` are the fields of the kernel's struct, in order. Each kind must be that of its field."""
    loaded, codes, values = _loaded(), "", list[float]()
    for each in arguments:
        if isinstance(each, int | float):
            codes += "d" if isinstance(each, float) else "q"
            values.append(each)
        else:
            assert each is None or (each.is_cpu and each.is_contiguous() and each.dtype in (*_DTYPES, torch.int64))
            codes += "Qq"
            values += (0, 0) if each is None else (each.data_ptr(), each.dtype == torch.bfloat16)
    assert 8 * len(codes) == constant(f"{kernel}_bytes")
    counts = ctypes.c_int64(items), ctypes.c_int64(threads or torch.get_num_threads())
    loaded.kernels.run(loaded.parallel, getattr(loaded.kernels, kernel), struct.pack(codes, *values), *counts)


class Rows(NamedTuple):
    """A tensor as a matrix, with `each` rows in an item of work."""

    number: int
    width: int
    each: int

    @classmethod
    def of(cls, values: Tensor, fewest: int = 1) -> Self:
        width = max(1, values.shape[-1] if values.ndim else 1)
        return cls(values.numel() // width, width, max(fewest, _VALUES_IN_AN_ITEM // width))

    @property
    def items(self) -> int:
        return -(-self.number // self.each)

    def run(self, kernel: str, *arguments: Tensor | float | None) -> None:
        run(kernel, self.items, *self, *arguments)


class Dropout(NamedTuple):
    seed: int = 0
    threshold: int = 0
    scale: float = 1.0

    @classmethod
    def draw(cls, rate: float) -> Self:
        """The seed comes from torch's stream, so it is seeded, saved and replayed as torch's own dropout is."""
        if not rate:
            return cls()
        threshold = min(round(rate * _DRAWS), _DRAWS - 1)
        return cls(int(torch.randint(2**62, (), device="cpu")), threshold, _DRAWS / (_DRAWS - threshold))
