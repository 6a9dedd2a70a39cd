"""Time the updates of a training loop, in the same way for either side of a race."""

import time
from typing import Any

import torch


class Stopwatch:
    """Waits for a GPU only at the start, the first update, the middle and the end."""

    def __init__(self, steps: int, device: str) -> None:
        self.steps, self.on_gpu, self.times = steps, device == "cuda", dict[int, float]()
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()
        self.after(0)

    def after(self, step: int) -> None:
        if step in (0, 1, self.steps // 2, self.steps):
            if self.on_gpu:
                torch.cuda.synchronize()
            self.times[step] = time.time()

    def reading(self) -> dict[str, Any]:
        times, middle = self.times, self.steps // 2
        return {
            "steps": self.steps,
            "seconds": {"train": times[self.steps] - times[0]},
            "settled": (times[self.steps] - times[middle]) / (self.steps - middle),
            "first_update_at": times[1],
            "gpu_megabytes": torch.cuda.max_memory_allocated() / 2**20 if self.on_gpu else None,
        }
