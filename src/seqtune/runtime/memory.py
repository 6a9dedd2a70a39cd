"""Keep freed memory for the next batch.

glibc hands the top of its heap back to the system at once, and every page of the next batch then costs a fault. Blocks
over 32 MB stay outside the heap, where their changing sizes cannot fragment it.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# glibc cannot say what its settings were. The last two are where its own settle once a large block has been freed.
_MOST_KEPT, _USUALLY_KEPT, _LARGEST_IN_HEAP = 2**30, 2**26, 2**25

_keeping = False


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    global _keeping
    if _keeping or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, _keeping = ctypes.CDLL(None), True
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_IN_HEAP)
    libc.mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, _USUALLY_KEPT)
        libc.malloc_trim(ctypes.c_size_t(_USUALLY_KEPT))
        _keeping = False
