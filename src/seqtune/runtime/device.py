"""Choose the device and the precision from what the hardware offers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from seqtune.errors import UserError, plural
from seqtune.recipe import RuntimeSettings

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# Below this width the products are too small for bf16 to win back its casts on a CPU.
_NARROWEST_FOR_CPU_BF16 = 256
_TINY_WIDTH = 64
# A CPU is fastest when one layer's activations stay in its cache.
_CPU_ACTIVATIONS = 2**19
_CPU_FEWEST_TOKENS = 1024
# Kept for the backward pass, for each token, layer and unit of width, with room to spare.
_ACTIVATION_BYTES = 100


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    micro_batch_tokens: int
    threads: int

    def autocast(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.precision == "fp32" else torch.autocast(self.device.type, _DTYPES[self.precision])

    @contextmanager
    def limit_threads(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    def describe(self) -> str:
        if self.device.type == "cpu":
            return f"CPU, {plural(self.threads, 'thread')}, {self.precision}"
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "Apple GPU"
        return f"{name}, {self.precision}"


def choose_runtime(settings: RuntimeSettings, width: int, layers: int, *, training: bool) -> Runtime:
    device = choose_device(settings.device)
    precision = settings.precision
    if precision == "auto":
        on_cpu = device.type == "cpu"
        pays = has_fast_bf16(device) and (not on_cpu or (training and width >= _NARROWEST_FOR_CPU_BF16))
        precision = "bf16" if pays else "fp32"
    elif precision == "bf16" and device.type == "cuda" and not has_fast_bf16(device):
        raise UserError(f"{torch.cuda.get_device_name(device)} has no bf16.", "Use --precision fp16 or fp32.")
    budget = settings.micro_batch_tokens or _token_budget(device, width, layers)
    return Runtime(device, precision, budget, settings.threads or _threads(width))


def choose_device(name: str) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    apple = torch.backends.mps.is_available()
    device = torch.device(name if name != "auto" else "cuda" if gpus else "mps" if apple else "cpu")
    if (device.type == "cuda" and (device.index or 0) >= gpus) or (device.type == "mps" and not apple):
        raise UserError(f"--device is {name}, but torch finds no such device here.", "Use --device auto or cpu.")
    return device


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


def _token_budget(device: torch.device, width: int, layers: int) -> int:
    if device.type == "cpu":
        return max(_CPU_FEWEST_TOKENS, _CPU_ACTIVATIONS // width)
    # Total memory, not free memory, so that two runs on one machine cut their batches alike.
    memory = (
        torch.cuda.get_device_properties(device).total_memory
        if device.type == "cuda"
        else torch.mps.recommended_max_memory()
    )
    return int(min(2**16, max(512, memory / 4 / (_ACTIVATION_BYTES * width * layers))))
