"""Private random generators, so that our draws and the program's do not shift each other."""

import zlib
from enum import IntEnum

import numpy as np
import torch as th


class Purpose(IntEnum):
    IMITATION = 2
    ACTIONS = 3
    DIVERSITY = 4
    SEARCH = 5


def _entropy(seed: int | None) -> int:
    return zlib.crc32(th.get_rng_state().numpy().tobytes()) if seed is None else seed


def generator(seed: int | None, purpose: Purpose) -> np.random.Generator:
    """Without a seed it follows torch's global state, as PPO does, but draws nothing from it."""
    return np.random.default_rng([_entropy(seed), int(purpose)])


def minibatch_generator(seed: int | None) -> np.random.Generator:
    """It starts where SB3's seed puts NumPy's global generator, so a run's minibatches are those of PPO."""
    bits = np.random.MT19937()
    bits.state = np.random.RandomState(_entropy(seed)).get_state(legacy=False)  # type: ignore[assignment]
    return np.random.Generator(bits)
