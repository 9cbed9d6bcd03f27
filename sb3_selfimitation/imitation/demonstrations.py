"""Check an episode that a user brings."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape, maybe_transpose

from sb3_selfimitation.experience.episodes import GrowingEpisode
from sb3_selfimitation.functional.masks import MaskLayout
from sb3_selfimitation.functional.observations import Observations


def _rows(name: str, values: Any, n_steps: int, shape: tuple[int, ...], space: spaces.Space) -> np.ndarray:
    array = np.asarray(values)
    if array.shape[1:] != shape and array.shape[1:] != space.shape:
        raise ValueError(f"Each row of `{name}` must have shape {space.shape}, not {array.shape[1:]}")
    if len(array) != n_steps:
        raise ValueError(f"`{name}` must have one row for each of the {n_steps} rewards, not {len(array)}")
    if not np.isfinite(array).all():
        raise ValueError(f"`{name}` must be finite")
    if not isinstance(space, spaces.Box) and not all(
        space.contains(row.reshape(space.shape).astype(space.dtype)) for row in array
    ):
        raise ValueError(f"`{name}` must lie in {space}")
    return array.reshape(n_steps, *shape)


def _observations(name: str, values: Any, n_steps: int, space: spaces.Space) -> Observations:
    if isinstance(space, spaces.Dict):
        if not isinstance(values, dict):  # a list with one dict per step
            values = {key: [step[key] for step in values] for key in values[0]}
        if values.keys() != space.spaces.keys():
            raise ValueError(f"`{name}` must have the keys {list(space)}, not {list(values)}")
        return {key: _observations(f"{name}[{key!r}]", values[key], n_steps, part) for key, part in space.items()}
    array = maybe_transpose(np.asarray(values), space)
    shape: Any = get_obs_shape(space)
    return _rows(name, array[:-1] if len(array) == n_steps + 1 else array, n_steps, shape, space).astype(space.dtype)


def _masks(masks: Any, actions: np.ndarray, space: spaces.Space) -> np.ndarray:
    layout = MaskLayout(space)
    masks = layout.checked(masks[:-1] if len(masks) == len(actions) + 1 else masks, "step", len(actions))
    if not (legal := layout.allows(masks, actions)).all():
        raise ValueError(f"`action_masks` forbids the action of step {legal.argmin()}")
    return masks


def as_episode(
    observations: Any,
    actions: Any,
    rewards: Any,
    observation_space: spaces.Space,
    action_space: spaces.Space,
    max_bytes: int,
    action_masks: Any = None,
) -> GrowingEpisode:
    """See ``SIPPO.add_demonstration``."""
    rewards = np.asarray(rewards, np.float64)
    if rewards.ndim != 1 or not len(rewards) or not np.isfinite(rewards).all():
        raise ValueError("`rewards` must hold one finite number for each step, and at least one step")
    actions = _rows("actions", actions, len(rewards), (get_action_dim(action_space),), action_space)
    if isinstance(action_space, spaces.Box):
        actions = np.clip(actions, action_space.low.ravel(), action_space.high.ravel())
    episode = GrowingEpisode(max_bytes)
    observations = _observations("observations", observations, len(rewards), observation_space)
    masks = [] if action_masks is None else [_masks(action_masks, actions, action_space)]
    episode.extend(observations, actions.astype(action_space.dtype), rewards, *masks)
    return episode
