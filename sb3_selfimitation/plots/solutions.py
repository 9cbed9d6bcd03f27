"""Where each of an ensemble's solutions goes."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_selfimitation.functional.observations import Observations


def _play(agent: BaseAlgorithm, env: gym.Env, normalizer: VecNormalize | None, seed: int) -> tuple[np.ndarray, float]:
    observation: Observations = env.reset(seed=seed)[0]
    path, total, ended = [gym.spaces.flatten(env.observation_space, observation)], 0.0, False
    while not ended:
        action, _ = agent.predict(normalizer.normalize_obs(observation) if normalizer else observation)
        observation, reward, terminated, truncated, _ = env.step(action)
        path.append(gym.spaces.flatten(env.observation_space, observation))
        total, ended = total + float(reward), terminated or truncated
    return np.array(path), total


def plot_solutions(
    axes: Axes,
    solutions: Sequence[BaseAlgorithm],
    env: gym.Env,
    features: tuple[int, int] = (0, 1),
    n_episodes: int = 5,
    normalizer: VecNormalize | None = None,
) -> None:
    """Play each agent, and draw its paths in one colour, with a dot at each end. The legend has its mean return.

    :param env: One env, not a VecEnv. All agents get the same starts.
    :param features: The entries of the flattened observation to put on the two axes
    :param normalizer: The VecNormalize that the agents were trained with, if any
    """
    for index, agent in enumerate(solutions):
        paths, returns = zip(*(_play(agent, env, normalizer, seed) for seed in range(n_episodes)), strict=True)
        for path in paths:
            (line,) = axes.plot(*path[:, features].T, color=f"C{index}", alpha=0.7, marker="o", markevery=[-1])
        line.set_label(f"{index}: return {np.mean(returns):.4g}")
    axes.set(xlabel=f"feature {features[0]}", ylabel=f"feature {features[1]}")
    axes.legend(fontsize="small")
