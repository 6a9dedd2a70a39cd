"""Tasks that put a new head on a backbone's vectors."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch

from seqtune.data.examples import Encoded, Vectors
from seqtune.runtime.device import to_device
from seqtune.tasks.base import Task

LOSS = "loss"


class HeadedTask(Task):
    @abstractmethod
    def read(self, encoded: Encoded, rows: np.ndarray, device: torch.device) -> tuple[Any, ...]:
        """What the network needs to make these rows' vectors."""

    def vector_counts(self, encoded: Encoded, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows), dtype=np.int64)

    def inputs(self, encoded: Encoded, rows: np.ndarray, device: torch.device) -> tuple[Any, ...]:
        if isinstance(encoded, Vectors):
            return (to_device(encoded.of(rows), device),)
        return self.read(encoded, rows, device)
