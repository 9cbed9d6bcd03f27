"""Flat vectors for the small networks, from any observation and action space that PPO takes."""

import math

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape

from sb3_selfimitation.functional.observations import Observations, flatten, map_obs

IMAGE_FEATURES = 256  # an image with more values is averaged over a grid, down to about this many


def _pool(images: np.ndarray) -> np.ndarray:
    """The channels are the shortest axis."""
    if math.prod(images.shape[-3:]) <= IMAGE_FEATURES:
        return images
    if np.argmin(images.shape[-3:]) == 2:
        images = np.moveaxis(images, -1, -3)
    channels, height, width = images.shape[-3:]
    side = max(4, math.isqrt(IMAGE_FEATURES // channels))
    kernel = (math.ceil(height / side), math.ceil(width / side))
    # A few at a time, because a rollout of float images would be four times the size of the buffer.
    flat = images.reshape(-1, channels, height, width)
    parts = (th.tensor(flat[start : start + 32], dtype=th.float32) for start in range(0, len(flat), 32))
    return th.cat([th.nn.functional.avg_pool2d(part, kernel, ceil_mode=True) for part in parts]).numpy()


class Encoder:
    """Discrete values become one-hot, and images a coarse grid of averages: no second CNN is trained."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space):
        self._observation_space, self._action_space = observation_space, action_space
        blank = map_obs(lambda shape: np.zeros((1, *shape)), get_obs_shape(observation_space))
        self.n_state_features, self.n_action_features = self.states(blank, 1).shape[-1], spaces.flatdim(action_space)

    def states(self, observations: Observations, *leading: int) -> np.ndarray:
        return flatten(self._observation_space, observations, leading, _pool)

    def actions(self, actions: np.ndarray) -> np.ndarray:
        space = self._action_space
        if not isinstance(space, spaces.Box):
            return flatten(space, actions, actions.shape[:-1])
        low, high = space.low.ravel(), space.high.ravel()
        return ((2 * actions - low - high) / np.where(high > low, high - low, 1)).astype(np.float32)
