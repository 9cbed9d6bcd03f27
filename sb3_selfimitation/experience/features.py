"""Flat vectors for the small networks, from any observation and action space that PPO takes."""

import math
from typing import NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape

from sb3_selfimitation.functional.observations import Observations, flatten, map_obs

_VALUES_AT_ONCE = 1 << 20  # a rollout of float images or one-hot rows would be many times the size of the buffer
_LARGEST = 1e12  # so that squares, and their sums, are finite in single precision


class Layout(NamedTuple):
    """The sizes of an agent's features. A saved agent keeps the layout that it learned with.

    :param image_features: An image with more values is averaged over a grid, down to about this many
    :param image_aspect: A grid is an image if its sides are this many times its channels. Smaller ones hold symbols.
    :param max_features: Any other array with more values is folded down to about this many
    :param max_products: The most products of state and action features that a reward model gets
    :param n_buckets: The size of its table of discrete actions and symbols
    :param recall: Whether a reward model also sees the episode's past, as a recurrent policy does
    :param geometry: Whether it sees distances from the origin, and offsets between the things in an image
    """

    image_features: int = 1024
    image_aspect: int = 2
    max_features: float = 1024
    max_products: int = 512
    n_buckets: int = 256
    recall: bool = False
    geometry: bool = True


def _channels_first(images: np.ndarray) -> np.ndarray:
    """The channels are the shortest axis."""
    return np.moveaxis(images, -1, -3) if np.argmin(images.shape[-3:]) == 2 else images


def _pool(images: np.ndarray, n_features: int) -> np.ndarray:
    images = _channels_first(images)
    channels, height, width = images.shape[-3:]
    side = max(4, math.isqrt(n_features // channels))
    kernel = (math.ceil(height / side), math.ceil(width / side))
    return th.nn.functional.avg_pool2d(th.tensor(images, dtype=th.float32), kernel, ceil_mode=True).numpy()


def _fold(values: np.ndarray, n_features: int) -> np.ndarray:
    """Two count sketches. Their widths have no common factor, so that one-hot rows stay distinct."""
    signed, sketches = values * np.random.default_rng(0).choice(np.array([-1, 1], np.float32), values.shape[1]), []
    for width in (n_features // 2, n_features // 2 - 1):
        whole = values.shape[1] // width * width
        sketches.append(signed[:, :whole].reshape(len(values), -1, width).sum(1))
        sketches[-1][:, : values.shape[1] - whole] += signed[:, whole:]
    return np.hstack(sketches)


class Encoder:
    """Discrete values become one-hot, and images a coarse grid of averages: no second CNN is trained."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, layout: Layout | None = None):
        self._observation_space, self._action_space, self.layout = observation_space, action_space, layout or Layout()
        self.has_one_choice = isinstance(action_space, spaces.Discrete)
        blank = map_obs(lambda shape: np.zeros((1, *shape)), get_obs_shape(observation_space))
        self.n_state_features, self.n_action_features = self.states(blank, 1).shape[-1], spaces.flatdim(action_space)

    def _is_image(self, space: spaces.Space) -> bool:
        sides = sorted(space.shape or ())
        return len(sides) == 3 and sides[1] >= self.layout.image_aspect * sides[0]

    def _features(self, space: spaces.Space, values: np.ndarray) -> np.ndarray:
        """A row for each observation, or a grid if it is an image."""
        layout, shape = self.layout, space.shape or ()
        if self._is_image(space) and math.prod(shape) > layout.image_features:
            return np.clip(_pool(values.reshape(-1, *shape), layout.image_features), -_LARGEST, _LARGEST)
        flat = np.clip(flatten(space, values, (len(values),)), -_LARGEST, _LARGEST)
        if flat.shape[1] > layout.max_features:
            return _fold(flat, int(layout.max_features))
        return flat.reshape(-1, *shape) if self._is_image(space) else flat

    def image_columns(self) -> list[np.ndarray]:
        """For each image in the observation, which state features hold its ``(channels, height, width)``."""
        space, found, start = self._observation_space, [], 0
        for part in space.values() if isinstance(space, spaces.Dict) else [space]:
            features = self._features(part, np.zeros((1, *get_obs_shape(part))))[0]
            if features.ndim == 3:
                found.append(_channels_first(start + np.arange(features.size).reshape(features.shape)))
            start += features.size
        return found

    def _part(self, space: spaces.Space, values: Observations, n_rows: int) -> np.ndarray:
        if isinstance(space, spaces.Dict):
            return np.hstack([self._part(part, values[key], n_rows) for key, part in space.items()])
        rows, at_once = values.reshape(n_rows, -1), max(1, _VALUES_AT_ONCE // spaces.flatdim(space))
        blocks = [self._features(space, rows[start : start + at_once]) for start in range(0, n_rows, at_once)]
        return (np.concatenate(blocks) if len(blocks) > 1 else blocks[0]).reshape(n_rows, -1)

    def states(self, observations: Observations, *leading: int) -> np.ndarray:
        return self._part(self._observation_space, observations, math.prod(leading)).reshape(*leading, -1)

    def actions(self, actions: np.ndarray) -> np.ndarray:
        space = self._action_space
        if not isinstance(space, spaces.Box):
            return flatten(space, actions, actions.shape[:-1])
        low, high = space.low.ravel(), space.high.ravel()
        return ((2 * actions - low - high) / np.where(high > low, high - low, 1)).astype(np.float32)
