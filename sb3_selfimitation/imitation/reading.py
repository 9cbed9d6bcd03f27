"""Check the episodes that a user brings, and copy them."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape, maybe_transpose

from sb3_selfimitation.experience.episodes import compact
from sb3_selfimitation.functional.masks import MaskLayout
from sb3_selfimitation.functional.observations import Observations

# The arrays `observations` and `actions`, and maybe `action_masks`. With `rewards` come the totals of an `Episode`.
type Demonstration = dict[str, Any]

MAX_BYTES = 2 << 30  # for all demonstrations of one model
_LEAST_BYTES = 16 << 10  # what an episode counts for, however short, so that an endless iterator soon meets the limit
_ARRAYS = ("observations", "actions", "rewards", "action_masks")
_FIELDS = (*_ARRAYS, "terminations", "truncations", "total_reward", "length", "stride")


@contextmanager
def _naming(index: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"No episode was added, because of episode {index}. {error}") from error


def _fields(episode: Any) -> dict[str, Any]:
    """Those of a dict, or of an object such as Minari's ``EpisodeData``."""
    given = episode if isinstance(episode, Mapping) else {name: getattr(episode, name, None) for name in _FIELDS}
    for name in set(given) - set(_FIELDS):
        for meant in difflib.get_close_matches(str(name), set(_ARRAYS) - set(given), cutoff=0.9):
            raise ValueError(f"It has the key `{name}`, which should be `{meant}`")
    fields = {name: given[name] for name in _FIELDS if given.get(name) is not None}
    for name in ("observations", "actions"):
        if name not in fields:
            raise ValueError(f"It has no `{name}`. An episode is a dict of arrays, and this is a {type(episode).__name__}")
    return fields


def _bytes(values: Any) -> int:
    """The size of the stored copy, found without making it."""
    if isinstance(values, Mapping):
        return sum(map(_bytes, values.values()))
    if isinstance(values, Sequence) and not isinstance(values, str):
        return len(values) and len(values) * _bytes(values[0])
    array = np.asarray(values)
    return array.nbytes // (2 if array.dtype == np.float64 else 1)


def size_of(episode: Mapping[str, Any]) -> int:
    """What it counts for, against ``MAX_BYTES``."""
    return max(_LEAST_BYTES, sum(_bytes(episode[name]) for name in _ARRAYS if name in episode))


def _refuse_excess(n_bytes: int, cause: str = "It") -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(f"{cause} takes the demonstrations past their memory limit of {MAX_BYTES / 2**30:g} GiB")


def _numbers(name: str, values: Any, lengths: Sequence[int] | None = None) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"The rows of `{name}` must all have the same shape") from error
    if array.dtype.kind not in "biuf" or not array.ndim or not len(array):
        raise ValueError(f"`{name}` must hold numbers, in one row for each step, and at least one step")
    if lengths and len(array) not in lengths:
        raise ValueError(f"`{name}` must have one row for each of the {lengths[0]} `actions`, not {len(array)}")
    with np.errstate(over="ignore"):
        array = array.astype(np.float64) if name == "rewards" else compact(array[: lengths[0] if lengths else None])
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        raise ValueError(f"`{name}` must be finite, and step {np.argwhere(~finite)[0, 0]} is not")
    return array


def _copy_observations(values: Any, n_steps: int) -> Observations:
    if isinstance(values, Sequence | np.ndarray) and len(values) and isinstance(values[0], Mapping):  # a dict for each step
        values = {key: [dict(step).get(key) for step in values] for key in values[0]}
    if isinstance(values, Mapping):
        return {key: _numbers(f"observations[{key!r}]", part, (n_steps, n_steps + 1)) for key, part in values.items()}
    return _numbers("observations", values, (n_steps, n_steps + 1))


def _totals(fields: dict[str, Any], rewards: np.ndarray) -> dict[str, Any]:
    if rewards.ndim != 1:
        raise ValueError(f"`rewards` must hold one number for each step, not rows of shape {rewards.shape[1:]}")
    totals = {"total_reward": float(rewards.sum()), "length": len(rewards), "stride": 1}
    if fields.get("stride", 1) > 1:  # a best episode that was thinned: its rewards are only a sample
        totals = {name: type(value)(fields.get(name, value)) for name, value in totals.items()}
    if not np.isfinite(totals["total_reward"]):
        raise ValueError("`total_reward` must be finite")
    return totals


def _copy(fields: dict[str, Any]) -> Demonstration:
    actions = _numbers("actions", fields["actions"])
    n_steps = len(actions)
    episode = {"observations": _copy_observations(fields["observations"], n_steps), "actions": actions}
    if "rewards" in fields:
        rewards = _numbers("rewards", fields["rewards"], (n_steps,))
        episode |= {"rewards": rewards, **_totals(fields, rewards)}
    if "action_masks" in fields:
        episode["action_masks"] = _numbers("action_masks", fields["action_masks"], (n_steps, n_steps + 1))
    for name in ("terminations", "truncations"):
        if len(ends := np.flatnonzero(np.ravel(fields.get(name, ()))[:-1])):
            raise ValueError(f"`{name}` says that it ends at step {ends[0]} of {n_steps}. Split it there")
    return episode


def copied(episodes: Iterable[Any], used_bytes: int) -> list[Demonstration]:
    """Copies, with every check that needs no spaces.

    :param used_bytes: The size of the demonstrations that are there already
    """
    if isinstance(episodes, Mapping | str) or not isinstance(episodes, Iterable):
        raise ValueError(f"`episodes` must be a list or other iterable of episodes, not a {type(episodes).__name__}")
    if isinstance(episodes, Sequence):  # too large a list is refused before any of it is copied
        n_bytes = used_bytes
        for index, episode in enumerate(episodes):
            with _naming(index):
                _refuse_excess(n_bytes := n_bytes + size_of(_fields(episode)))
    copies = []
    for index, episode in enumerate(episodes):
        with _naming(index):
            fields = _fields(episode)
            if not index and hasattr(episodes, "total_steps"):  # and too large a Minari dataset before it is read
                step_bytes = sum(_bytes(fields[name]) // max(1, len(fields["actions"]) + 1) for name in _ARRAYS[:2])
                _refuse_excess(used_bytes + step_bytes * episodes.total_steps, "Its dataset")
            _refuse_excess(used_bytes := used_bytes + size_of(fields))
            copies.append(_copy(fields))
    return copies


def _lies_in(array: np.ndarray, space: spaces.Space) -> np.ndarray | np.bool_:
    """By element. A Box's bounds are left out, since envs overstep them, but its type must hold the value."""
    if isinstance(space, spaces.Box):
        with np.errstate(invalid="ignore"):
            return np.True_ if space.dtype.kind == "f" or array.dtype == space.dtype else array.astype(space.dtype) == array
    counts = 2 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", getattr(space, "n", None))
    offsets = array.reshape(len(array), -1) - np.ravel(getattr(space, "start", 0))
    return (offsets >= 0) & (offsets < np.ravel(counts)) & (offsets % 1 == 0)  # type: ignore[arg-type]


def _rows(name: str, array: np.ndarray, shape: Any, space: spaces.Space) -> np.ndarray:
    if array.shape[1:] not in (shape, space.shape):
        raise ValueError(f"Each row of `{name}` must have shape {space.shape}, not {array.shape[1:]}")
    if not (inside := _lies_in(array, space)).all():
        raise ValueError(f"`{name}` must lie in {space}, and step {np.argwhere(~inside)[0, 0]} does not")
    return array.reshape(len(array), *shape).astype(np.float32 if space.dtype == np.float64 else space.dtype, copy=False)


def _fitted_observations(name: str, values: Observations, space: spaces.Space) -> Observations:
    keys = list(values) if isinstance(values, dict) else None
    if isinstance(space, spaces.Dict):
        if set(keys or ()) != set(space):
            raise ValueError(f"`{name}` must have the keys {list(space)}, not {keys}")
        return {key: _fitted_observations(f"{name}[{key!r}]", values[key], part) for key, part in space.items()}
    if keys is not None:
        raise ValueError(f"`{name}` must be an array, not a dict")
    return _rows(name, maybe_transpose(values, space) if values.ndim == 4 else values, get_obs_shape(space), space)


def _masks(masks: np.ndarray, actions: np.ndarray, space: spaces.Space) -> np.ndarray:
    layout = MaskLayout(space)
    masks = layout.checked(masks, "step", len(actions))
    if not (legal := layout.allows(masks, actions)).all():
        raise ValueError(f"`action_masks` forbids the action of step {legal.argmin()}")
    return masks


def _fit(episode: Demonstration, observation_space: spaces.Space, action_space: spaces.Space) -> Demonstration:
    episode["observations"] = _fitted_observations("observations", episode["observations"], observation_space)
    actions = _rows("actions", episode["actions"], (get_action_dim(action_space),), action_space)
    if isinstance(action_space, spaces.Box):
        actions = np.clip(actions, action_space.low.ravel(), action_space.high.ravel()).astype(actions.dtype)
    if "action_masks" in episode:
        episode["action_masks"] = _masks(episode["action_masks"], actions, action_space)
    return episode | {"actions": actions}


def fitted(copies: list[Demonstration], observation_space: spaces.Space, action_space: spaces.Space) -> list[Demonstration]:
    """What ``copied`` returned, checked against the spaces and shaped as in a rollout buffer."""
    for index, episode in enumerate(copies):
        with _naming(index):
            copies[index] = _fit(episode, observation_space, action_space)
    return copies


def read_one(episode: Any, observation_space: spaces.Space, action_space: spaces.Space) -> Demonstration:
    """With the same checks, but no memory limit."""
    return _fit(_copy(_fields(episode)), observation_space, action_space)
