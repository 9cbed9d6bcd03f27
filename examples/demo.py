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

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 150_000
N_ENVS, WINDOW = 4, 20
curves = {}
for algorithm in (SIPPO, PPO):
    env = VecNormalize(make_vec_env(lambda: EpisodicReward(gym.make("Pendulum-v1")), N_ENVS, seed=0))
    print(f"Training {algorithm.__name__} for {steps:,} steps")
    algorithm("MlpPolicy", env, n_steps=512, seed=0, device="cpu").learn(steps, progress_bar=True)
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
