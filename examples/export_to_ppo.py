"""Start from a PPO file, train with SIPPO, and hand the result back to stock PPO."""

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_selfimitation import SIPPO
from sb3_selfimitation.envs import EpisodicReward

env = EpisodicReward(gym.make("CartPole-v1"))
PPO("MlpPolicy", env, seed=0).learn(2048).save("ppo")

model = SIPPO.load("ppo", env).learn(20_000)
model.export_ppo("exported")

stock = PPO.load("exported", env)  # this needs only Stable-Baselines3
print("mean return:", evaluate_policy(stock, stock.get_env())[0])
