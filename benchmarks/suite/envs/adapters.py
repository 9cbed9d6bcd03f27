"""Other packages' envs, in a form that SB3 takes. Each package is imported when its env is made."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from benchmarks.suite.envs.diagnostic import Step


class Bsuite(gym.Env):
    """Where bsuite counts regret, ``info["true_return"]`` is 1 minus the episode's: its return without the noise.

    :param load: Makes the bsuite env from a seed
    """

    def __init__(self, load: Callable[[int | None], Any]):
        self._load, self._env = load, load(None)
        self.observation_space = Box(-np.inf, np.inf, (int(np.prod(self._env.observation_spec().shape)),))
        self.action_space = Discrete(self._env.action_spec().num_values)

    def _regret(self) -> float | None:
        return self._env.bsuite_info().get("total_regret")

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        if seed is not None:
            self._env = self._load(seed)
        self._earlier_regret = self._regret()
        return self._env.reset().observation.flatten(), {}

    def step(self, action: Any) -> Step:
        step = self._env.step(int(action))
        counted = step.last() and self._earlier_regret is not None
        info = {"true_return": 1 - (self._regret() - self._earlier_regret)} if counted else {}
        return step.observation.flatten(), float(step.reward), step.last(), False, info


def noisy_catch() -> gym.Env:
    from bsuite.experiments.catch_noise import catch_noise

    return Bsuite(lambda seed: catch_noise.load(noise_scale=0.3, seed=seed))


def discounting_chain() -> gym.Env:
    """The first action picks when 1 is paid. The chain that pays after 30 steps pays 1.1."""
    from bsuite.environments.discounting_chain import DiscountingChain

    return Bsuite(lambda seed: DiscountingChain(mapping_seed=3))


def umbrella(length: int, n_distractors: int) -> gym.Env:
    from bsuite.environments.umbrella_chain import UmbrellaChain

    return Bsuite(lambda seed: UmbrellaChain(length, n_distractors, seed))


def deep_sea(depth: int) -> gym.Env:
    from bsuite.environments.deep_sea import DeepSea

    return Bsuite(lambda seed: DeepSea(depth, seed=seed, mapping_seed=42))


def minatar(game: str) -> gym.Env:
    from minatar.gym import BaseEnv

    env = BaseEnv(game, use_minimal_action_set=True)
    space = Box(0, 1, (int(np.prod(env.observation_space.shape)),))
    return gym.wrappers.TransformObservation(env, lambda cells: cells.ravel().astype(np.float32), space)


def point_maze(layout: str) -> gym.Env:
    return gym.make(f"gymnasium_robotics:PointMaze_{layout}-v3", continuing_task=False)


class MaskedTaxi(gym.Wrapper):
    """Offers Taxi's own mask where MaskablePPO looks for it."""

    def __init__(self) -> None:
        super().__init__(gym.make("Taxi-v4"))

    def action_masks(self) -> np.ndarray:
        return self.unwrapped.action_mask(self.unwrapped.s).astype(bool)
