"""Self-imitation as a callback on another algorithm, with its state saved beside the model."""

import gymnasium as gym
import numpy as np
from sb3_contrib import MaskablePPO
from sb3_contrib.common.envs import InvalidActionEnvDiscrete

from sb3_selfimitation import SelfImitationCallback
from sb3_selfimitation.envs import EpisodicReward

env: gym.Env = EpisodicReward(InvalidActionEnvDiscrete(dim=8, ep_length=20, n_invalid_actions=3))
callback = SelfImitationCallback()
model = MaskablePPO("MlpPolicy", env, n_steps=512, gamma=0.5, seed=0).learn(4000, callback)
model.save("maskable")
callback.save("maskable_imitation")

model = MaskablePPO.load("maskable", env)
model.learn(4000, SelfImitationCallback.load("maskable_imitation"), reset_num_timesteps=False)
print("mean return:", np.mean([episode["r"] for episode in model.ep_info_buffer]))
