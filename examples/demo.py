"""SIPPO beside PPO on a pendulum that pays only when an episode ends. ``make demo`` runs this."""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_selfimitation import SIPPO
from sb3_selfimitation.envs import EpisodicReward
from sb3_selfimitation.plots import plot_curves


def late_pendulum():
    return EpisodicReward(gym.make("Pendulum-v1"))


class EndAtTimeLimit(gym.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or truncated, False, info


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 150_000
N_ENVS, WINDOW = 4, 20
curves = {}
for algorithm, make_env, settings, normalize in (
    (SIPPO, late_pendulum, {}, {}),
    # PPO is set up for a late reward: no discount, no clipping, and no bootstrap on the payout.
    (PPO, lambda: EndAtTimeLimit(late_pendulum()), {"gamma": 1.0, "gae_lambda": 0.99}, {"gamma": 1.0, "clip_reward": np.inf}),
):
    env = VecNormalize(make_vec_env(make_env, N_ENVS, seed=0), **normalize)
    print(f"Training {algorithm.__name__} for {steps:,} steps")
    algorithm("MlpPolicy", env, n_steps=512, seed=0, device="cpu", **settings).learn(steps, progress_bar=True)
    returns = np.ravel(env.env_method("get_episode_rewards"), order="F")
    smoothed = np.convolve(returns, np.ones(WINDOW) / WINDOW, mode="valid")
    curves[algorithm.__name__] = [(200 * (WINDOW + np.arange(len(smoothed))), smoothed)]

for name, [(_, smoothed)] in curves.items():
    print(f"{name}: mean return of the last {WINDOW} episodes is {smoothed[-1]:.0f}")
figure, axes = plt.subplots(layout="constrained")
plot_curves(axes, curves)
axes.set_title("Pendulum, paid at the end of each episode")
figure.savefig("demo.png")
print("saved demo.png")
