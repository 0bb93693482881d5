"""Hashing, and pseudo-random numbers that are a deterministic function of an id.

Stored ids and all existing splits depend on these functions, so their values must never change.
"""

import zlib

import numpy as np


def compute_splitmix64(values: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 output function: a bijection of uint64 that mixes all bits."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def hash_to_uniform(ids: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """Map each id to a number in [0, 1), independently for each `seed` and `purpose`."""
    salt = compute_splitmix64(np.array([seed % 2**64], np.uint64)) ^ np.uint64(
        zlib.crc32(purpose.encode())
    )
    return (compute_splitmix64(ids ^ compute_splitmix64(salt)) >> np.uint64(11)) / 2.0**53
