"""What the Zoo's ``ExperimentManager`` does differently for a run that names an algorithm, file or callback of ours."""

import inspect
from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_selfimitation import arguments
from sb3_selfimitation.envs.batched import can_batch, make_mujoco_vec_env
from sb3_selfimitation.envs.registry import info_keywords
from sb3_selfimitation.zoo import ALGORITHMS, callback_files
from sb3_selfimitation.zoo.settings import read_hyperparameters

_ZOO_RULES = {"n_timesteps": arguments.integer(1), "n_envs": arguments.integer(1), "frame_stack": arguments.integer(0)}
_ZOO_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf", "delta_std")


def _preprocess_hyperparams(original: Callable, manager: Any, hyperparams: dict[str, Any]) -> Any:
    """The Zoo's own errors for these keys do not name them."""
    for key in ("policy", "n_timesteps"):
        if hyperparams.get(key) is None:
            raise arguments.ArgumentError(
                f"`{key}` is missing from the entry for {manager.env_name.gym_id} in {manager.config}"
            )
    hyperparams |= arguments.check(hyperparams, _ZOO_RULES)
    rules = ALGORITHMS[manager.algo]._rules
    schedules = {key: hyperparams.pop(key) for key in _ZOO_SCHEDULES if key in hyperparams}
    processed, *rest = original(manager, hyperparams)
    return (processed | schedules | arguments.check(processed | schedules, rules), *rest)


def _create_envs(original: Callable, manager: Any, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
    manager = copy(manager)  # Optuna's threads share the original
    env_id, zoo_class, zoo_monitor = manager.env_name.gym_id, manager.vec_env_class, manager.monitor_kwargs
    env_kwargs = manager.eval_env_kwargs if eval_env else manager.env_kwargs
    as_we_monitor = {"info_keywords": info_keywords(env_id)}
    manager.monitor_kwargs = as_we_monitor | zoo_monitor if info_keywords(env_id) else zoo_monitor
    plain = zoo_class is DummyVecEnv and zoo_monitor in ({}, as_we_monitor)
    users_code = manager.env_wrapper or manager.vec_env_wrapper or manager.specified_callbacks  # it may need env objects
    if plain and not users_code and can_batch(env_id, env_kwargs):
        monitor_dir = None if eval_env or no_log else manager.save_path
        n_envs = max(n_envs, min(manager.n_eval_episodes, 16)) if eval_env else n_envs  # all episodes at once
        n_threads = max(0, getattr(manager.args, "num_threads", 0))
        manager.vec_env_class = lambda _: make_mujoco_vec_env(env_id, n_envs, None, monitor_dir, env_kwargs, n_threads)
    return original(manager, n_envs, eval_env, no_log)


def _replace(manager_class: Any, name: str, replacement: Callable, only_for_ours: bool) -> None:
    original = inspect.unwrap(getattr(manager_class, name))

    @wraps(original)
    def method(manager: Any, *args: Any, **kwargs: Any) -> Any:
        if only_for_ours and manager.algo not in ALGORITHMS:
            return original(manager, *args, **kwargs)
        return replacement(original, manager, *args, **kwargs)

    setattr(manager_class, name, method)


def extend(manager_class: Any) -> None:
    """Patch the class in place: ``rl_zoo3.train`` runs as ``__main__``, where it cannot be swapped."""
    _replace(manager_class, "read_hyperparameters", read_hyperparameters, only_for_ours=False)
    _replace(manager_class, "_preprocess_hyperparams", _preprocess_hyperparams, only_for_ours=True)
    _replace(manager_class, "create_envs", _create_envs, only_for_ours=True)
    _replace(manager_class, "create_callbacks", callback_files.create_callbacks, only_for_ours=False)
    _replace(manager_class, "save_trained_model", callback_files.save_trained_model, only_for_ours=False)
