"""Wrappers that hold back or hide rewards. None of them changes ``terminated`` or ``truncated``."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from sb3_selfimitation.arguments import integer, number

type Step = tuple[Any, float, bool, bool, dict[str, Any]]


class EpisodicReward(gym.Wrapper, RecordConstructorArgs):
    """Pays nothing until the episode ends, then the sum of its rewards. Put it outside any time limit."""

    def __init__(self, env: gym.Env):
        RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._owed, self._steps = 0.0, 0

    def _is_payday(self) -> bool:
        return False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._owed, self._steps = 0.0, 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._owed += float(reward)
        self._steps += 1
        paid = 0.0
        if terminated or truncated or self._is_payday():
            paid, self._owed = self._owed, 0.0
        return observation, paid, terminated, truncated, info


class DelayedReward(EpisodicReward):
    """Pays what has accrued every ``delay`` steps, and at the episode's end.

    :param delay: Steps between payouts
    """

    def __init__(self, env: gym.Env, delay: int = 20):
        RecordConstructorArgs.__init__(self, delay=delay)
        super().__init__(env)
        self.delay = integer(1)("delay", delay)

    def _is_payday(self) -> bool:
        return self._steps % self.delay == 0


def mask_generator(seed: int | None) -> np.random.Generator:
    """A stream apart from the env's own, so that masking leaves start states as they are."""
    return np.random.default_rng(None if seed is None else [seed, 1])


class MaskedReward(gym.Wrapper, RecordConstructorArgs):
    """Zeroes each reward at random. ``info["true_return"]`` is the episode's unmasked return so far.

    :param mask_prob: The probability that a reward is lost
    """

    def __init__(self, env: gym.Env, mask_prob: float = 0.9):
        RecordConstructorArgs.__init__(self, mask_prob=mask_prob)
        gym.Wrapper.__init__(self, env)
        self.mask_prob = number(0, 1)("mask_prob", mask_prob)
        self._rng = mask_generator(None)
        self._true_return = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = mask_generator(seed)
        self._true_return = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._true_return += float(reward)
        paid = 0.0 if self._rng.random() < self.mask_prob else float(reward)
        return observation, paid, terminated, truncated, {**info, "true_return": self._true_return}


class SparseForwardReward(gym.Wrapper, RecordConstructorArgs):
    """Pays a locomotion task's forward reward only beyond a line. ``info["forward_return"]`` sums what was paid of it.

    :param threshold: The line's x position, in metres
    """

    def __init__(self, env: gym.Env, threshold: float):
        RecordConstructorArgs.__init__(self, threshold=threshold)
        gym.Wrapper.__init__(self, env)
        self.threshold = number()("threshold", threshold)
        self._forward_return = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._forward_return = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        forward = float(info["reward_forward"])
        paid = forward if info["x_position"] > self.threshold else 0.0
        self._forward_return += paid
        info = {**info, "reward_forward": paid, "forward_return": self._forward_return}
        return observation, float(reward) - forward + paid, terminated, truncated, info
