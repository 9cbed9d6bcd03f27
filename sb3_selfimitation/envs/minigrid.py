"""MiniGrid's observations for an MLP. This module does not need MiniGrid itself."""

from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

_N_OBJECTS, _N_COLOURS, _N_STATES = 11, 6, 3
_CELL_CODES = np.array(
    [np.concatenate(bits) for bits in product(*map(np.eye, (_N_OBJECTS, _N_COLOURS, _N_STATES)))], np.float32
)
_STRIDES = np.array([_N_COLOURS * _N_STATES, _N_STATES, 1])


def one_hot_view(view: np.ndarray) -> np.ndarray:
    """Views of shape (..., width, height, 3) as (..., width * height * 20) bits: each cell's object, colour and state."""
    return _CELL_CODES.take(view @ _STRIDES, axis=0).reshape(*view.shape[:-3], -1)


class OneHotView(gym.ObservationWrapper, RecordConstructorArgs):
    """A MiniGrid agent's view as a flat vector of bits. The mission and the direction are left out."""

    def __init__(self, env: gym.Env):
        RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        space = env.observation_space
        shape = space["image"].shape if isinstance(space, gym.spaces.Dict) and "image" in space.spaces else None
        if shape is None or shape[2:] != (3,):
            raise ValueError(f"OneHotView needs MiniGrid's own observations, a Dict with an `image` of cells, not {space}")
        self.observation_space = gym.spaces.Box(0, 1, one_hot_view(np.zeros(shape, int)).shape)

    def observation(self, observation: dict[str, Any]) -> np.ndarray:
        return one_hot_view(observation["image"])
