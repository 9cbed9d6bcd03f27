"""Tasks and wrappers that only the benchmarks use. The Zoo imports this through ``--gym-packages``."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnvWrapper


class EndAtTimeLimit(VecEnvWrapper):
    """Keeps PPO from bootstrapping on top of a payout for the whole episode."""

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        for index in np.flatnonzero(dones):
            infos[index]["TimeLimit.truncated"] = False
        return observations, rewards, dones, infos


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
