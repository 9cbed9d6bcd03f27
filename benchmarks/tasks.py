"""Tasks and wrappers that only the benchmarks use. The Zoo imports this through ``--gym-packages``."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnvWrapper


class Approach(gym.Env):
    """A point and a random goal in a cube. Each step pays minus the distance between them."""

    observation_space = gym.spaces.Box(-1, 1, (6,))
    action_space = gym.spaces.Box(-1, 1, (3,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-0.5, 0.5, 6).astype(np.float32)
        return self.state.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.state[:3] = np.clip(self.state[:3] + 0.05 * action, -1, 1)
        return self.state.copy(), -float(np.linalg.norm(self.state[:3] - self.state[3:])), False, False, {}


class Reach(Approach):
    """The point must get within 0.08 of the goal. Only that is paid."""

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        state, reward, *_ = super().step(action)
        reached = reward > -0.08
        return state, float(reached), reached, False, {}


class Summarized(gym.Wrapper):
    """Pays once, at the end, a function of the episode's rewards and a random generator."""

    def __init__(self, env: gym.Env, summary: Callable[[list[float], np.random.Generator], float]):
        super().__init__(env)
        self._summary = summary

    def reset(self, **kwargs: Any) -> tuple[Any, dict]:
        self._rewards: list[float] = []
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._rewards.append(float(reward))
        payout = float(self._summary(self._rewards, self.np_random)) if terminated or truncated else 0.0
        return observation, payout, terminated, truncated, info


def summarized(task: str, summary: Callable[[list[float], np.random.Generator], float]) -> gym.Env:
    return Summarized(gym.make(task), summary)


def door_key() -> gym.Env:
    """MiniGrid's DoorKey-8x8. Each cell in view says whether it is a wall, door, key or goal, and whether it is locked."""
    import minigrid  # noqa: F401 (registers the id)

    def one_hot(observation: dict) -> np.ndarray:
        cells = observation["image"]
        return np.concatenate([cells[..., :1] == (2, 4, 5, 8), cells[..., 2:] == 2], axis=-1).ravel().astype(np.float32)

    return gym.wrappers.TransformObservation(gym.make("MiniGrid-DoorKey-8x8-v0"), one_hot, gym.spaces.Box(0, 1, (245,)))


class EndAtTimeLimit(VecEnvWrapper):
    """Keeps PPO from bootstrapping on top of a payout for the whole episode."""

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        for index in np.flatnonzero(dones):
            infos[index]["TimeLimit.truncated"] = False
        return observations, rewards, dones, infos


gym.register("Reach-v0", Reach, max_episode_steps=50)
gym.register("DoorKey-v0", door_key)
gym.register("Approach-v0", Approach, max_episode_steps=50)
for name, task, summary in [
    ("FinalFlag-v0", "Approach-v0", lambda rewards, _: rewards[-1] > -0.2),
    ("BestMoment-v0", "Approach-v0", lambda rewards, _: max(rewards)),
    ("WorstMoment-v0", "Pendulum-v1", lambda rewards, _: min(rewards[100:])),
    ("NoisyReturn-v0", "Approach-v0", lambda rewards, rng: sum(rewards) + rng.normal(0, 20)),
]:
    gym.register(name, summarized, kwargs={"task": task, "summary": summary})
# The far goal lies behind the start, inside a hook of walls. Positions are 100 times as large, and rewards 100 times as small.
gym.register(
    "HookMaze-v0",
    "sb3_selfimitation.envs:DeceptiveMaze",
    max_episode_steps=250,
    kwargs={
        "start": (0.6, 0.3),
        "walls": [(0.38, 0.45, 0.0, 0.7), (0.38, 0.7, 0.63, 0.7)],
        "goals": [(0.85, 0.2, 0.1, 0.01), (0.15, 0.35, 0.1, 0.1)],
        "size": 100.0,
    },
)
# Two walls make a zigzag. Positions are 20 times as small, and rewards 100 times as large.
gym.register(
    "ZigzagMaze-v0",
    "sb3_selfimitation.envs:DeceptiveMaze",
    max_episode_steps=250,
    kwargs={
        "start": (0.85, 0.85),
        "walls": [(0.45, 1.0, 0.62, 0.68), (0.0, 0.55, 0.3, 0.36)],
        "goals": [(0.6, 0.88, 0.1, 100.0), (0.4, 0.1, 0.1, 1000.0)],
        "size": 0.05,
    },
)
