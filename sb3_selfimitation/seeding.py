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


def generator(seed: int | None, purpose: Purpose) -> np.random.Generator:
    """Without a seed it follows torch's global state, as PPO does, but draws nothing from it."""
    entropy = zlib.crc32(th.get_rng_state().numpy().tobytes()) if seed is None else seed
    return np.random.default_rng([entropy, int(purpose)])
