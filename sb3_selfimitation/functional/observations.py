"""Treat array and Dict observations alike."""

from collections.abc import Callable
from typing import Any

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
        observations[index] = values.reshape(observations[index].shape)


def arrays_of(observations: Observations) -> list[Any]:
    """The arrays that make up the observations."""
    return list(observations.values()) if isinstance(observations, dict) else [observations]
