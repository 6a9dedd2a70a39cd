"""Compile the kernels for this processor, once, and load them."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from seqtune.data.corpus.cache import cache_folder

SWITCH = "SEQTUNE_KERNELS"
_SOURCES = Path(__file__).with_name("c")
_FLAGS = ["-std=gnu11", "-O2", "-shared", "-fPIC", "-ffp-contract=fast", "-fno-math-errno", "-mavx2", "-mfma"]
_AVX512 = ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
_BF16 = "-mavx512bf16"
_LONGEST_COMPILATION = 300
_DIGEST_BYTES = 32


@dataclass(frozen=True)
class Library:
    kernels: ctypes.CDLL
    parallel: ctypes.c_void_p  # starts torch's threads


@cache
def library() -> Library | str:
    """Or why there is none."""
    if os.environ.get(SWITCH) == "0":
        return f"{SWITCH} is 0"
    capability = torch.backends.cpu.get_cpu_capability()
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or capability not in ("AVX2", "AVX512"):
        return "they need Linux and AVX2"
    return load(flags_for(capability))


def flags_for(capability: str) -> list[str]:
    """Chosen from the processor's features, so that two runs on one machine agree."""
    features = torch.cpu.get_capabilities()
    wide = [*_AVX512, *[_BF16] * bool(features.get("avx512_bf16"))] if capability == "AVX512" else []
    return [*_FLAGS, *wide, *["-msse4a"] * bool(features.get("sse4a"))]


def load(flags: list[str]) -> Library | str:
    try:
        parallel = ctypes.cast(ctypes.CDLL(torch._C.__file__).GOMP_parallel, ctypes.c_void_p)
    except (AttributeError, OSError):
        return "this torch has no OpenMP"
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCES.glob("*.[ch]")))
    name = hashlib.sha256(sources + repr((flags, platform.libc_ver())).encode()).hexdigest()[:24] + ".so"
    for folder in _folders():
        with suppress(OSError):
            if _is_whole((folder / name).read_bytes()):
                return Library(ctypes.CDLL(str(folder / name)), parallel)
    if not (compiler := _compiler()):
        return "no C compiler was found"
    try:
        with tempfile.TemporaryDirectory() as scratch:
            built = _compile(compiler, flags, Path(scratch, name))
            for folder in _folders():
                with suppress(OSError):
                    return Library(ctypes.CDLL(str(_keep(built.read_bytes(), folder / name))), parallel)
            return Library(ctypes.CDLL(str(built)), parallel)
    except (OSError, subprocess.SubprocessError):
        return f"{compiler[0]} could not build them"


def _folders() -> Iterator[Path]:
    """Beside the bytecode it serves every user of an installation, and outlasts a job's home folder."""
    yield Path(__file__).with_name("__pycache__")
    with suppress(RuntimeError):  # a user may have no home folder
        yield cache_folder("kernels")


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "")) or [name for name in ("cc", "gcc", "clang") if shutil.which(name)][:1]


def _compile(compiler: list[str], flags: list[str], path: Path) -> Path:
    command = [*compiler, *flags, str(_SOURCES / "all.c"), "-o", str(path), "-lm"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LONGEST_COMPILATION)
    if done.returncode and _BF16.encode() in done.stderr and _BF16 in flags:  # GCC has it from version 10
        return _compile(compiler, [flag for flag in flags if flag != _BF16], path)
    done.check_returncode()
    return path


def _keep(content: bytes, path: Path) -> Path:
    """Loading a damaged library would kill the process, so it ends in a checksum, which the loader ignores."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content + hashlib.sha256(content).digest())
        return draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _is_whole(content: bytes) -> bool:
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]
