"""A point that goes to a goal, and returns that are noisy or no sum of rewards."""

from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.suite.envs.diagnostic import Step


class Approach(gym.Env):
    """A point and a random goal in a cube. Each step pays minus the distance between them."""

    observation_space = gym.spaces.Box(-1, 1, (6,))
    action_space = gym.spaces.Box(-1, 1, (3,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-0.5, 0.5, 6).astype(np.float32)
        return self.state.copy(), {}

    def step(self, action: np.ndarray) -> Step:
        self.state[:3] = np.clip(self.state[:3] + 0.05 * action, -1, 1)
        return self.state.copy(), -float(np.linalg.norm(self.state[:3] - self.state[3:])), False, False, {}


class Reach(Approach):
    """The point must get within 0.08 of the goal. Only that is paid."""

    def step(self, action: np.ndarray) -> Step:
        state, reward, *_ = super().step(action)
        reached = reward > -0.08
        return state, float(reached), reached, False, {}


def approach() -> gym.Env:
    return gym.wrappers.TimeLimit(Approach(), 50)


def reach() -> gym.Env:
    return gym.wrappers.TimeLimit(Reach(), 50)


class Summarized(gym.Wrapper):
    """Pays once, at the end, a function of the episode's rewards."""

    def summarize(self, rewards: list[float]) -> tuple[float, dict]:
        """The payout, and what to add to the last step's info."""
        raise NotImplementedError

    def reset(self, **kwargs: Any) -> tuple[Any, dict]:
        self._rewards: list[float] = []
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._rewards.append(float(reward))
        payout, notes = self.summarize(self._rewards) if terminated or truncated else (0.0, {})
        return observation, payout, terminated, truncated, info | notes


class NoisyReturn(Summarized):
    """The noise is so strong that the best episodes are mostly lucky ones."""

    def summarize(self, rewards: list[float]) -> tuple[float, dict]:
        return sum(rewards) + self.np_random.normal(0, 20), {"true_return": sum(rewards)}


class WorstMoment(Summarized):
    """Pays the worst reward of the episode's second half."""

    def summarize(self, rewards: list[float]) -> tuple[float, dict]:
        return min(rewards[len(rewards) // 2 :]), {}
