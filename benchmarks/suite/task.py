"""What a task is, and the presets that both sides share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

from sb3_selfimitation.envs import EpisodicReward

type MakeEnvs = Callable[[int, int], VecEnv]


@dataclass(frozen=True)
class Preset:
    n_envs: int
    settings: dict[str, Any] = field(default_factory=dict)
    algorithm: type[BaseAlgorithm] = PPO
    policy: str = "MlpPolicy"
    by_callback: bool = False  # whether our side is the callback even though we have a drop-in algorithm

    def but(self, **settings: Any) -> Preset:
        return replace(self, settings=self.settings | settings)


SINGLE = Preset(1)
WIDE = Preset(8, {"n_steps": 256, "batch_size": 128})
BATCHED = Preset(16, {"n_steps": 128, "batch_size": 256, "n_epochs": 5})
BRISK = BATCHED.but(learning_rate=1e-3)
GRID = BRISK.but(n_epochs=4, ent_coef=0.01)
LSTM = Preset(16, {"n_steps": 64, "batch_size": 512, "n_epochs": 4, "learning_rate": 2e-3}, RecurrentPPO, "MlpLstmPolicy").but(
    policy_kwargs={"lstm_hidden_size": 32, "net_arch": [32]}
)
NORMALIZED: dict[str, Any] = {}
REWARDS_NORMALIZED = {"norm_obs": False}


@dataclass(frozen=True)
class Task:
    """
    :param make_envs: Takes the number of envs and a seed
    :param normalize: VecNormalize's arguments, or None to go without
    :param best: The best possible return, where it is known
    :param window: The number of last episodes whose mean is a run's return
    :param late: Rewards come late, so that the ``set-up`` side runs
    :param dense: The same task with each reward paid at once. Tasks may share one
    :param success: An episode succeeds if its return is above this
    :param stop_when_solved: Training stops when 90 of the last 100 episodes succeed
    :param regret_episodes: The number of first episodes over which the mean regret is recorded
    :param package: What the env imports, so that it can be imported once for all runs
    """

    name: str
    make_envs: MakeEnvs
    steps: int
    preset: Preset
    normalize: dict[str, Any] | None = None
    best: float | None = None
    window: int = 100
    late: bool = False
    dense: Task | None = None
    success: float | None = None
    stop_when_solved: bool = False
    regret_episodes: int = 0
    package: str = "gymnasium"
    held_back: bool = False


def copies(env: str | Callable[[], gym.Env], wrapper: Callable[[gym.Env], gym.Env] = lambda env: env) -> MakeEnvs:
    """The wrapper goes inside SB3's Monitor, as part of the task."""
    return lambda n_envs, seed: make_vec_env(lambda: wrapper(gym.make(env) if isinstance(env, str) else env()), n_envs, seed)


def reshaped(
    name: str,
    env: str | Callable[[], gym.Env],
    *details: Any,
    wrapper: Callable[[gym.Env], gym.Env] = EpisodicReward,
    dense_name: str = "",
    late: bool = True,
    **options: Any,
) -> Task:
    """A task whose rewards a wrapper delays or hides. The env without the wrapper is its dense form."""
    dense = Task(dense_name or name, copies(env), *details, **options)
    return replace(dense, name=name, make_envs=copies(env, wrapper), late=late, dense=dense)
