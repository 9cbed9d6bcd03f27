"""Your own env, whose only reward is success, and one demonstration to get started."""

import gymnasium as gym
import numpy as np

from sb3_selfimitation import SIPPO


class CombinationLock(gym.Env):
    """Ten right digits in a row open it. A wrong one ends the episode."""

    CODE = (3, 1, 0, 2, 2, 1, 3, 0, 1, 2)
    observation_space = gym.spaces.Discrete(len(CODE) + 1)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.position, {}

    def step(self, action):
        if action != self.CODE[self.position]:
            return self.position, 0.0, True, False, {}
        self.position += 1
        opened = self.position == len(self.CODE)
        return self.position, float(opened), opened, False, {}


model = SIPPO("MlpPolicy", CombinationLock(), n_steps=256, seed=0)
model.add_demonstration(observations=range(10), actions=CombinationLock.CODE, rewards=[0] * 9 + [1])
model.learn(12_000)

print("best episode:", model.best_episodes[0]["actions"].ravel())
print("success rate:", np.mean([episode["r"] for episode in model.ep_info_buffer]))
