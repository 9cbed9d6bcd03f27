"""Treat array and Dict observations alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

# An array, or a dict of arrays. Any, because SB3 annotates each of its buffers with only one of the two.
Observations = Any


def map_obs(function: Callable[..., Any], first: Observations, *others: Observations) -> Observations:
    """Apply ``function`` to the arrays, key by key if they are dicts."""
    if isinstance(first, dict):
        return {key: function(first[key], *(other[key] for other in others)) for key in first}
    return function(first, *others)


def take(observations: Observations, index: Any) -> Observations:
    """``observations[index]``."""
    return map_obs(lambda array: array[index], observations)


def put(observations: Observations, index: Any, values: Observations) -> None:
    """``observations[index] = values``, for values of the same size but maybe not the same shape."""
    if isinstance(observations, dict):
        for key, array in observations.items():
            put(array, index, values[key])
    else:
        observations[index] = np.asarray(values).reshape(observations[index].shape)


def _one_hot(space: spaces.Discrete | spaces.MultiDiscrete, values: np.ndarray, strict: bool) -> np.ndarray:
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    values = values.reshape(-1, len(counts)).astype(np.int64, copy=False)
    known = values.view(np.uint64) < counts.astype(np.uint64)  # a negative value reads as a huge one
    if strict and np.count_nonzero(known) < known.size:
        raise ValueError(
            f"The observation {values[~known.all(1)][0].squeeze()} is out of range for {space}. "
            "SB3's policies take values from 0 to n - 1, whatever the space's `start`."
        )
    ends = counts.cumsum()
    vectors = np.zeros((len(values), ends[-1]), np.float32)
    vectors[np.arange(len(values))[:, None], values * known + (ends - counts)] = known
    return vectors


def flatten(
    space: spaces.Space,
    values: Observations,
    leading: tuple[int, ...],
    strict: bool = False,
) -> np.ndarray:
    """Float vectors of shape ``(*leading, n)``, as SB3's ``FlattenExtractor`` makes them: discrete values become one-hot.

    :param strict: Whether a discrete value out of range is an error, as it is for a policy. Else it becomes zeros.
    """
    if isinstance(space, spaces.Dict):
        return np.concatenate([flatten(part, values[key], leading, strict) for key, part in space.items()], -1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        values = _one_hot(space, values, strict)
    return values.reshape(*leading, -1).astype(np.float32, copy=False)


def arrays_of(observations: Observations) -> list[Any]:
    """The arrays that make up the observations."""
    return list(observations.values()) if isinstance(observations, dict) else [observations]
