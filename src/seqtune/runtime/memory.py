"""Keep freed memory for the next batch.

glibc hands large blocks back to the system at once, and every page of the next one then costs a fault.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# mallopt's names: M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_MMAP_MAX.
_MOST_SPARE, _SMALLEST_MAPPED, _MOST_MAPPINGS = -1, -3, -4
_KEEPING = {_MOST_SPARE: 2**30, _MOST_MAPPINGS: 0}
# glibc cannot say what its settings were. These are where its defaults settle once large blocks have been freed.
_USUAL = {_MOST_SPARE: 2**26, _SMALLEST_MAPPED: 2**25, _MOST_MAPPINGS: 2**16}

_keeping = False


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    global _keeping
    if _keeping or platform.libc_ver()[0] != "glibc":
        yield
        return
    _keeping = True
    _set(_KEEPING)
    try:
        yield
    finally:
        _set(_USUAL)
        _keeping = False


def _set(settings: dict[int, int]) -> None:
    for name, value in settings.items():
        ctypes.CDLL(None).mallopt(name, value)
