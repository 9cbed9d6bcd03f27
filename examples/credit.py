"""Ask the model which step earned a late reward. The first action may take a key, and a door pays for it 101 steps later."""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from stable_baselines3.common.env_util import make_vec_env

from sb3_selfimitation import SIPPO
from sb3_selfimitation.plots import plot_credit


class KeyToDoor(gym.Env):
    """Each step shows a cue. Between the key and the door, naming it pays 0.1, with as much noise."""

    DOOR = 101
    observation_space = gym.spaces.Box(0, 1, (8,))
    action_space = gym.spaces.Discrete(4)

    def observe(self):
        self.cue, at_door = self.np_random.integers(4), self.t >= self.DOOR
        return np.float32([self.t == 0, 0 < self.t < self.DOOR, at_door, at_door and self.has_key, *np.eye(4)[self.cue]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.has_key = 0, False
        return self.observe(), {}

    def step(self, action):
        if self.t == 0:
            self.has_key, reward = action == (self.cue + 1) % 4, 0.0
        elif self.t < self.DOOR:
            reward = 0.1 * (action == self.cue) + self.np_random.normal(0, 0.1)
        else:
            reward = 10.0 * self.has_key
        self.t += 1
        return self.observe(), reward, self.t > self.DOOR, False, {}


def play(model, take_key):
    """The same episode each time, but for its first action."""
    env = KeyToDoor()
    observations, actions, rewards = [env.reset(seed=0)[0]], [], []
    while env.t <= env.DOOR:
        action = model.predict(observations[-1], deterministic=True)[0] if env.t else (env.cue + take_key) % 4
        observation, reward, *_ = env.step(action)
        observations.append(observation)
        actions.append(action)
        rewards.append(reward)
    return observations, actions, rewards


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
model = SIPPO("MlpPolicy", make_vec_env(KeyToDoor, 8, seed=0), n_steps=256, batch_size=128, seed=0).learn(steps)

with_key, without_key = play(model, take_key=True), play(model, take_key=False)
credit = model.credit(*with_key)
gain = credit - model.credit(*without_key)
print(f"The key adds {gain.sum():.1f} to the return, all of it paid at step {KeyToDoor.DOOR}. The model gives it to:")
for step in np.argsort(-np.abs(gain))[:3]:
    print(f"  step {step:3}: {gain[step]:5.1f}")

figure, axes = plt.subplots(layout="constrained")
plot_credit(axes, with_key[2], credit)
axes.set_title("An episode that takes the key at step 0")
figure.savefig("credit.png")
print("saved credit.png")
