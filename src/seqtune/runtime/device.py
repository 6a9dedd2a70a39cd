"""Choose the device and the precision from what the hardware offers."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from seqtune import kernels
from seqtune.errors import UserError, plural
from seqtune.recipe import RuntimeSettings
from seqtune.runtime.group import ALONE, Group
from seqtune.runtime.memory import keeping_freed_memory

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# On a CPU, bf16 gains little unless the layers are this wide, or a language head has this many weights.
_NARROWEST_FOR_CPU_BF16 = 256
_SMALLEST_HEAD_FOR_CPU_BF16 = 2**20
_TINY_WIDTH = 64
# A CPU is fastest when one layer's activations stay in its cache.
_CPU_ACTIVATIONS = 2**19
_CPU_FEWEST_TOKENS = 1024
# Kept for the backward pass, for each token, layer and unit of width, with room to spare.
ACTIVATION_BYTES = 100
# For each token and word of the vocabulary: a logit, and its gradient on the way back, in fp32.
_LOGIT_BYTES = 10


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    micro_batch_tokens: int
    threads: int
    group: Group
    sharded: bool
    deterministic: bool

    def autocast(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.precision == "fp32" else torch.autocast(self.device.type, _DTYPES[self.precision])

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put torch's process-wide settings as this runtime wants them, for a while."""
        threads, strict = torch.get_num_threads(), self.deterministic and self.device.type == "cuda"
        torch.set_num_threads(self.threads)
        if strict := strict and not torch.are_deterministic_algorithms_enabled():
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
        # cuDNN's attention makes a plan for each new shape, and nearly every batch has one.
        with_cudnn = torch.backends.cuda.cudnn_sdp_enabled()
        torch.backends.cuda.enable_cudnn_sdp(False)
        try:
            with torch.cuda.device(self.device) if self.device.type == "cuda" else keeping_freed_memory():
                yield
        finally:
            torch.set_num_threads(threads)
            torch.backends.cuda.enable_cudnn_sdp(with_cudnn)
            if strict:
                torch.use_deterministic_algorithms(False)

    def describe(self) -> str:
        if self.device.type == "cpu":
            name = f"CPU, {plural(self.threads, 'thread')}"
        else:
            name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "Apple GPU"
        layout = f"{self.group.size} processes ({'FSDP' if self.sharded else 'DDP'}), each " * (self.group.size > 1)
        plain = self.device.type == "cpu" and not kernels.available()
        return f"{layout}{name}, {self.precision}" + (f", no fused kernels ({kernels.library()})" if plain else "")


def choose_runtime(
    settings: RuntimeSettings, width: int, layers: int, *, training: bool, group: Group = ALONE, vocabulary: int = 0
) -> Runtime:
    """`vocabulary` is how many logits the network gives for a token."""
    device = choose_device(settings.device, group)
    precision = settings.precision
    if precision == "auto":
        large = width >= _NARROWEST_FOR_CPU_BF16 or width * vocabulary >= _SMALLEST_HEAD_FOR_CPU_BF16
        pays = has_fast_bf16(device) and (device.type != "cpu" or (training and large))
        precision = "bf16" if pays else "fp32"
    elif precision == "bf16" and device.type == "cuda" and not has_fast_bf16(device):
        raise UserError(f"{torch.cuda.get_device_name(device)} has no bf16.", "Use --precision fp16 or fp32.")
    budget = settings.micro_batch_tokens or _token_budget(device, width, layers, vocabulary)
    threads, sharded = settings.threads or _threads(width), settings.strategy == "fsdp" and group.size > 1
    return Runtime(device, precision, budget, threads, group, sharded, settings.deterministic)


def choose_device(name: str, group: Group = ALONE) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    apple = torch.backends.mps.is_available() and group.size == 1
    device = torch.device(name if name != "auto" else "cuda" if gpus else "mps" if apple else "cpu")
    if device.type == "cuda" and gpus and group.size > 1:
        if (first := device.index or 0) + group.local_size > gpus:
            problem = f"{group.local_size} processes need a GPU each, but torch finds {max(0, gpus - first)} here."
            raise UserError(problem, "Lower --devices, or add --device cpu.")
        device = torch.device("cuda", first + group.local_rank)
    if (device.type == "cuda" and (device.index or 0) >= gpus) or (device.type == "mps" and not apple):
        raise UserError(f"--device is {name}, but torch finds no such device here.", "Use --device auto or cpu.")
    return device


def to_device(values: np.ndarray, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A GPU fetches it from pinned memory when its turn comes, so the host can go on to prepare later batches."""
    if device.type != "cuda":
        return torch.as_tensor(values, dtype=dtype, device=device)
    source = torch.as_tensor(values)
    pinned = torch.empty(source.shape, dtype=dtype or source.dtype, pin_memory=True)
    pinned.numpy()[...] = values  # torch's own copy would wake its threads
    return pinned.to(device, non_blocking=True)


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory", "bad_alloc", "could not create a primitive")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(word in str(error) for word in words)


def has_fast_bf16(device: torch.device) -> bool:
    """Without these instructions bf16 is emulated, and about ten times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = cpu_features()
    return device.type == "cpu" and uses_avx512() and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def uses_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()


@cache
def cpu_features() -> dict[str, Any]:
    return dict(torch.cpu.get_capabilities())


def _threads(width: int) -> int:
    """A tiny model gains little from more threads, and slows many times over when one must wait for a busy core."""
    available = torch.get_num_threads()
    return min(4, max(1, available // 2)) if width <= _TINY_WIDTH else available


def _token_budget(device: torch.device, width: int, layers: int, vocabulary: int) -> int:
    if device.type == "cpu":
        return max(_CPU_FEWEST_TOKENS, _CPU_ACTIVATIONS // width)
    # Total memory, not free memory, so that two runs on one machine cut their batches alike.
    memory = (
        torch.cuda.get_device_properties(device).total_memory
        if device.type == "cuda"
        else torch.mps.recommended_max_memory()
    )
    return int(min(2**16, max(512, memory / 2 / (ACTIVATION_BYTES * width * layers + _LOGIT_BYTES * vocabulary))))
