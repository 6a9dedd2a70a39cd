"""Read and write weight files. Reading never runs code from the file."""

import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from seqtune.errors import UserError


def read_weights(paths: Iterable[Path]) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for path in paths:
        try:
            pickled = path.suffix != ".safetensors"
            weights.update(torch.load(path, "cpu", weights_only=True) if pickled else load_file(path))
        except (OSError, SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, TypeError, ValueError):
            problem = "this is damaged, or holds something other than plain weights."
            raise UserError(problem, "Download or copy it again.", str(path)) from None
    return weights


def write_weights(weights: Mapping[str, Tensor], path: Path) -> None:
    tensors = {name: tensor.detach().to("cpu").contiguous() for name, tensor in weights.items()}
    save_file(tensors, path, metadata={"format": "pt"})
