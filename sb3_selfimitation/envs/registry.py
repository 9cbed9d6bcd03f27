"""The ids of our tasks."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from sb3_selfimitation.envs.mujoco_tasks import TASKS
from sb3_selfimitation.envs.wrappers import EpisodicReward, MaskedReward, SparseForwardReward

SPARSE_THRESHOLDS = {"Hopper": 1.0, "HalfCheetah": 10.0, "Ant": 5.0}

# Each MuJoCo id that can be batched, with its form of reward and its Gymnasium task.
MUJOCO_IDS = {f"{form}{task}-v5": (form, task) for form in ("", "Episodic", "Noisy") for task in TASKS} | {
    f"Sparse{task}-v5": ("Sparse", task) for task in SPARSE_THRESHOLDS
}


def info_keywords(env_id: str) -> tuple[str, ...]:
    """What a task adds to its Monitor file."""
    form, _ = MUJOCO_IDS.get(env_id, ("", ""))
    return {"Noisy": ("true_return",), "Sparse": ("forward_return",)}.get(form, ())


def _make_task(task: str, **kwargs: Any) -> Any:
    return load_env_creator(str(gym.spec(f"{task}-v5").entry_point))(**kwargs)


def make_noisy(task: str, mask_prob: float, **kwargs: Any) -> gym.Env:
    return MaskedReward(_make_task(task, **kwargs), mask_prob)


def make_sparse(task: str, threshold: float, **kwargs: Any) -> gym.Env:
    return SparseForwardReward(_make_task(task, exclude_current_positions_from_observation=False, **kwargs), threshold)


def register_envs() -> None:
    gym.register("DeceptiveMaze-v0", "sb3_selfimitation.envs.maze:DeceptiveMaze", max_episode_steps=250)
    gym.register("RandomMaze-v0", "sb3_selfimitation.envs.layouts:random_maze", max_episode_steps=250)
    gym.register("FourGoals-v0", "sb3_selfimitation.envs.layouts:four_goals", max_episode_steps=100)
    gym.register("TwoRoutes-v0", "sb3_selfimitation.envs.layouts:two_routes", max_episode_steps=150)
    for task in TASKS:
        base = gym.spec(f"{task}-v5")
        limit = base.max_episode_steps
        # As an additional wrapper it goes outside the time limit, whose truncation it has to see.
        episodic = (EpisodicReward.wrapper_spec(),)
        gym.register(f"Episodic{task}-v5", base.entry_point, max_episode_steps=limit, additional_wrappers=episodic)
        noisy = {"task": task, "mask_prob": 0.9}
        gym.register(f"Noisy{task}-v5", f"{__name__}:make_noisy", max_episode_steps=limit, kwargs=noisy)
        if task in SPARSE_THRESHOLDS:
            sparse = {"task": task, "threshold": SPARSE_THRESHOLDS[task]}
            gym.register(f"Sparse{task}-v5", f"{__name__}:make_sparse", max_episode_steps=limit, kwargs=sparse)
