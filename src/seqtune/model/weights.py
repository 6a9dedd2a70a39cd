"""Read and write weight files. Reading never runs code from the file."""

import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from seqtune.errors import UserError

_UNREADABLE = (OSError, SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, TypeError, ValueError)
_NUMBER_TYPES = ("float16", "float32", "float64", "int32", "int64", "bool")


def read_weights(paths: Iterable[Path]) -> dict[str, Tensor]:
    """Of a training checkpoint, only the model's weights."""
    weights: dict[str, Tensor] = {}
    for path in paths:
        state = read_training_state(path)
        state = state.get("model_state_dict", state)
        tensors = {
            str(name).removeprefix("module."): value
            for name, value in (state.items() if isinstance(state, dict) else ())
            if isinstance(value, Tensor)
        }
        if not tensors:
            raise _not_weights(path)
        weights |= tensors
    return weights


def read_training_state(path: Path) -> dict[str, Any]:
    """All that a file holds. A pickle may hold tensors, plain values and NumPy numbers, and nothing else."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_numpy_numbers()):
            state = torch.load(path, "cpu", weights_only=True)
    except (*_UNREADABLE, LookupError):
        raise _not_weights(path) from None
    if not isinstance(state, dict):
        raise _not_weights(path)
    return state


def write_weights(weights: Mapping[str, Tensor], path: Path) -> None:
    tensors = {name: tensor.detach().to("cpu").contiguous() for name, tensor in weights.items()}
    save_file(tensors, path, metadata={"format": "pt"})


def _numpy_numbers() -> list[Any]:
    """What rebuilds a NumPy scalar, under its names in NumPy 1 and 2."""
    scalar = np.float64().__reduce__()[0]
    names = [(scalar, f"numpy.{module}.multiarray.scalar") for module in ("core", "_core")]
    return [*names, np.dtype, *(type(np.dtype(name)) for name in _NUMBER_TYPES)]


def _not_weights(path: Path) -> UserError:
    problem = "this is damaged, or holds something other than plain weights."
    return UserError(problem, "Download or copy it again.", str(path))
