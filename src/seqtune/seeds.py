"""Randomness as a function: every random choice is drawn from a hash of the seed and what the choice is for."""

import hashlib

import numpy as np


def derive_seed(*keys: int | str) -> int:
    """Hash keys into 63 bits. Adding them would not do: torch's CPU generator reads only the low 32."""
    digest = hashlib.blake2b("\0".join(map(str, keys)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(*keys: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*keys))
