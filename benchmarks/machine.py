"""Name the hardware and versions behind a figure, and measure its best matrix multiply."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

# Rows, inputs and outputs.
_SHAPES = {"cpu": [(1024, 768, 768), (1024, 768, 3072)], "cuda": [(8192, 8192, 8192), (32768, 768, 3072)]}
_SECONDS = 0.1


def describe() -> str:
    return probe_apart("cpu", [])["name"]


def probe_apart(device: str, precisions: list[str]) -> dict[str, Any]:
    # In a process of its own: a child inherits its parent's peak memory, so the parent must stay small.
    return json.loads(subprocess.check_output([sys.executable, __file__, device, *precisions], text=True))


def probe(device: str, precisions: list[str]) -> dict[str, Any]:
    """The machine's `name`, and for each precision the most FLOPs a second."""
    import torch
    import transformers

    features = torch.cpu.get_capabilities()
    bf16 = " with bf16" if features.get("avx512_bf16") or features.get("amx_bf16") else ""
    name = f"{features.get('cpu_name')}, {torch.backends.cpu.get_cpu_capability()}{bf16}"
    name += f", {torch.get_num_threads()} threads"
    name = f"{torch.cuda.get_device_name()} with {name}" if device == "cuda" else name
    rates = {precision: _best_rate(device, precision) for precision in precisions}
    return {"name": f"{name}; torch {torch.__version__}, Transformers {transformers.__version__}", **rates}


def _best_rate(device: str, precision: str) -> float:
    import torch

    from seqtune import kernels
    from seqtune.model.linear import OneDnnLinear, onednn_works

    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    products = [
        torch.nn.functional.linear,
        *[OneDnnLinear.apply] * (device == "cpu" and precision == "fp32" and onednn_works()),
    ]
    wait, rates = torch.cuda.synchronize if device == "cuda" else lambda: None, []
    for count, inputs, outputs in _SHAPES[device]:
        rows, weight = (torch.randn(size, inputs, device=device, dtype=dtype) for size in (count, outputs))
        works = [partial(product, rows, weight, None) for product in products]
        if device == "cpu" and kernels.multiplies(dtype):
            works.append(partial(kernels.linear, rows, [weight.float()], None, torch.cat, dtype))
        rates += [2 * count * inputs * outputs / _least_seconds(work, wait) for work in works]
    return max(rates)


def _least_seconds(work: Callable[[], Any], wait: Callable[[], None]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < _SECONDS:
        started = time.perf_counter()
        for _ in range(10):
            work()
        wait()
        times.append(time.perf_counter() - started)
    return min(times) / 10


if __name__ == "__main__":
    print(json.dumps(probe(sys.argv[1], sys.argv[2:])))
