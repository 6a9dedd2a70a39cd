"""Randomness as a function: every random choice is drawn from a hash of the seed and what the choice is for."""

import hashlib

import numpy as np


def derive_seed(*keys: int | str) -> int:
    """Hash keys into 63 bits. Adding them would not do: torch's CPU generator reads only the low 32."""
    digest = hashlib.blake2b("\0".join(map(str, keys)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(*keys: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*keys))


def uniform(rows: np.ndarray, positions: np.ndarray, *keys: int | str) -> np.ndarray:
    """A number in [0, 1) for each token, which does not depend on the other tokens that it is drawn with."""
    mixed = _mix(_mix(rows.astype(np.uint64) + np.uint64(derive_seed(*keys))) + positions.astype(np.uint64))
    return (mixed >> np.uint64(11)) / 2.0**53


def shuffled(places: np.ndarray, count: int, *keys: int | str) -> np.ndarray:
    """The entries at `places` of a shuffle of range(count), which is never built: a Feistel network gives each."""
    half = np.uint64((max(2, count - 1).bit_length() + 1) // 2)
    low = (np.uint64(1) << half) - np.uint64(1)
    salts = [np.uint64(derive_seed(*keys, turn)) for turn in range(4)]
    values, open_ = places.astype(np.uint64), np.ones(len(places), dtype=bool)
    while open_.any():  # a value past the end goes through again
        left, right = values[open_] >> half, values[open_] & low
        for salt in salts:
            left, right = right, left ^ (_mix(right + salt) & low)
        values[open_] = left << half | right
        open_ = values >= count
    return values.astype(np.int64)


def _mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's hash."""
    values = values * np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
