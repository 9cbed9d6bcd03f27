"""Which file and entry a run's settings come from."""

import math
from collections import OrderedDict
from collections.abc import Callable
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from gymnasium import spaces
from rl_zoo3.utils import get_wrapper_class
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.preprocessing import is_image_space

from sb3_selfimitation import SVGDEnsemble, arguments
from sb3_selfimitation.zoo import ALGORITHMS

type Entry = dict[str, Any]

_SHIPPED, _ZOO = (Path(str(files(package))) for package in ("sb3_selfimitation.hyperparams", "rl_zoo3"))
_ZOO_SETTINGS = (_ZOO if (_ZOO / "hyperparams").is_dir() else _ZOO.parent) / "hyperparams"  # a clone has them one level up
_SMALLEST_CNN_INPUT = 36  # pixels a side, for SB3's NatureCNN


def _entries(path: Path) -> dict[str, Entry]:
    return yaml.safe_load(path.read_bytes())


def _shipped_file(config: Path) -> Path | None:
    """Our files stand in for the Zoo's missing ones, and ``--conf-file`` may name one from any folder."""
    searched = config.parent in (Path(), _ZOO_SETTINGS) and not config.exists()
    return _SHIPPED / config.name if searched and (_SHIPPED / config.name).is_file() else None


def _observation_space(manager: Any, entry: Entry) -> spaces.Space:
    env_kwargs = manager.env_kwargs or entry.get("env_kwargs")
    wrap, wrap_vec_env = get_wrapper_class(entry), get_wrapper_class(entry, "vec_env_wrapper")
    with closing(make_vec_env(lambda: gym.make(manager.env_name.gym_id, **env_kwargs or {}), wrapper_class=wrap)) as env:
        return (wrap_vec_env(env) if wrap_vec_env else env).observation_space  # type: ignore[arg-type]


def _suits_cnn(space: spaces.Space) -> bool:
    return is_image_space(space) and sorted(space.shape or ())[1] >= _SMALLEST_CNN_INPUT


def _can_normalize(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and not _suits_cnn(space)


def _changes_for(space: spaces.Space, is_ppo: bool) -> Entry:
    """What a ``default`` entry, which is written for a Box of numbers, needs for other observations."""
    parts = space.spaces if is_ppo and isinstance(space, spaces.Dict) else {"": space}
    if any(isinstance(part, spaces.Dict | spaces.Tuple) for part in parts.values()):
        return {"env_wrapper": "gymnasium.wrappers.FlattenObservation"}
    if _can_normalize(space):
        return {}
    changes: Entry = {"normalize": {"norm_obs": False, "norm_reward": is_ppo}}
    if isinstance(space, spaces.Dict):
        changes["policy"] = "MultiInputPolicy"
        if keys := [key for key, part in parts.items() if _can_normalize(part)]:
            changes["normalize"] = {"norm_obs_keys": keys}
    elif is_ppo and _suits_cnn(space):
        changes["policy"] = "CnnPolicy"
    return changes


def _split_among_agents(entry: Entry) -> Entry:
    """The entry's number of envs, rounded up to a multiple of the agents."""
    sizes = {"n_envs": 1, "n_agents": _entries(_SHIPPED / "si_ensemble.yml")["default"]["n_agents"]}
    n_envs, n_agents = (arguments.integer(1)(key, entry.get(key, default)) for key, default in sizes.items())
    return {"n_agents": n_agents, "n_envs": math.ceil(n_envs / n_agents) * n_agents}


def _lists_task(entries: dict[str, Entry], manager: Any) -> bool:
    return manager.env_name.gym_id in entries or (manager._is_atari and "atari" in entries)


def _read_unlisted(original: Callable, manager: Any, may_borrow: bool) -> Entry:
    """For a task that our file does not list: the Zoo's entry for PPO, or else our ``default`` fitted to the task."""
    algorithm, typed = ALGORITHMS[manager.algo], manager.custom_hyperparams or {}
    is_ppo = issubclass(algorithm, PPO)
    zoos = _ZOO_SETTINGS / "ppo.yml"
    changes: Entry = {}
    if is_ppo and may_borrow and _lists_task(_entries(zoos), manager):
        manager.config = str(zoos)
        entry = original(manager)[0]
    else:
        manager._is_atari = False  # or the Zoo insists on an `atari` entry
        entry = original(manager)[0]
        if manager.is_minigrid(manager.env_name.gym_id) and "env_wrapper" not in entry:
            changes["env_wrapper"] = "minigrid.wrappers.FlatObsWrapper"  # as in the Zoo's entries: SB3 cannot read a mission
        changes |= _changes_for(_observation_space(manager, entry | changes), is_ppo)
    if issubclass(algorithm, SVGDEnsemble):
        changes |= _split_among_agents(entry)
    if changes := {key: value for key, value in changes.items() if key not in typed and value != entry.get(key)}:
        print(f"Changed for this task: {changes}")
    return entry | changes


def read_hyperparameters(original: Callable, manager: Any) -> tuple[Entry, Entry]:
    """The settings, and the copy of them that the Zoo saves for ``enjoy``."""
    config = Path(manager.config)
    if shipped := _shipped_file(config):
        manager.config = str(shipped)
    if manager.algo not in ALGORITHMS:
        return original(manager)
    if shipped and not _lists_task(_entries(shipped), manager):
        entry = _read_unlisted(original, manager, may_borrow=config.parent == _ZOO_SETTINGS)
    else:
        entry = original(manager)[0]
    entry = {key: arguments.from_text(value) for key, value in entry.items()}
    return entry, OrderedDict(sorted(entry.items()))
