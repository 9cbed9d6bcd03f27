"""Train on a task that pays only when an episode ends, then save, load and evaluate."""

import gymnasium as gym
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_selfimitation import SIPPO
from sb3_selfimitation.envs import EpisodicReward

model = SIPPO("MlpPolicy", EpisodicReward(gym.make("CartPole-v1")), seed=0).learn(30_000)
model.save("sippo_cartpole")

loaded = SIPPO.load("sippo_cartpole", model.get_env())
print("mean return:", evaluate_policy(loaded, loaded.get_env())[0])
