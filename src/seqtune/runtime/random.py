"""Seed torch from a hash, for the length of one piece of work."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from seqtune.seeds import derive_seed


@contextmanager
def seeded(device: torch.device, *keys: int | str) -> Iterator[None]:
    """Draw from a stream that depends only on the keys, then give the caller's own stream back."""
    seed = derive_seed(*keys)
    source = _generator(device)
    state = source.get_state()
    source.manual_seed(seed)
    try:
        yield
    finally:
        source.set_state(state)


def _generator(device: torch.device) -> torch.Generator:
    if device.type == "cuda":
        torch.cuda.init()
        return torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]
    if device.type == "mps":
        return torch.mps._get_default_mps_generator()
    return torch.default_generator
