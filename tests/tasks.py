"""Small envs and helpers for the tests."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

FAST = {"n_steps": 32, "batch_size": 16, "n_epochs": 1, "seed": 0, "device": "cpu"}
# With gamma 0, the critic's targets are the rewards themselves.
FROZEN = {"n_steps": 250, "batch_size": 1000, "n_epochs": 1, "learning_rate": 0, "gamma": 0, "imitation_coef": 0, "seed": 0}
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")


def python(*arguments, check=True):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=200)
    assert not check or result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result


class Random(gym.Env):
    """Any spaces. Episodes last 3 to 8 steps, and pay a random sum at the end."""

    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = observation_space or spaces.Box(-1, 1, (3,))
        self.action_space = action_space or spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.left = self.np_random.integers(3, 9)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action, self.action_space.dtype))
        self.left -= 1
        ended, timed_out = self.left == 0, self.np_random.random() < 0.5
        reward = self.np_random.normal() if ended else 0.0
        return self.observation_space.sample(), reward, ended and not timed_out, ended and timed_out, {}


class Counter(gym.Env):
    """Observes (its tag, the episode's number, the step). ``reward(episode, step)`` is paid, and the limit truncates."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(-0.1, 0.1, (1,))

    def __init__(self, length=10, tag=0, reward=lambda episode, step: float(episode)):
        self.length, self.tag, self.reward, self.episode, self.t = length, tag, reward, -1, 0

    def observe(self):
        return np.array([self.tag, self.episode, self.t], np.float32)

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), self.reward(self.episode, self.t), False, self.t == self.length, {}


class Drift(gym.Env):
    """A state that the action nudges, with a dense reward of any form."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, reward=lambda state, action: state[0] + 1.5, length=20):
        self.reward, self.length = reward, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.t = self.np_random.normal(size=3), 0
        return self.state.astype(np.float32), {}

    def step(self, action):
        self.state = 0.9 * self.state + 0.3 * np.append(action, np.float64(0)) + 0.3 * self.np_random.normal(size=3)
        self.t += 1
        reward = float(self.reward(self.state, action))
        return self.state.astype(np.float32), reward, False, self.t == self.length, {"dense": reward}


class Lock(gym.Env):
    """Pays 1 for ``length`` right choices in a row. A wrong one ends the episode."""

    action_space = spaces.Discrete(4)

    def __init__(self, length=12):
        self.observation_space = spaces.Discrete(length + 1)
        self.code = np.random.default_rng(0).integers(4, size=length)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        right = action == self.code[self.t]
        self.t += 1
        opened = right and self.t == len(self.code)
        return self.t, float(opened), bool(opened or not right), False, {}


class Quit(gym.Env):
    """A walk that pays nothing, in which the last action ends the episode with some probability."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal()
        return np.array([self.x], np.float32), {}

    def step(self, action):
        self.x = 0.5 * self.x + self.np_random.normal() + (action == 0) - (action == 1)
        return np.array([self.x], np.float32), 0.0, bool(action == 2 and self.np_random.random() < 0.2), False, {}


class Watch(BaseCallback):
    """Calls the given functions with itself."""

    def __init__(self, step=lambda _: None, rollout_end=lambda _: None):
        super().__init__()
        self.step, self.rollout_end = step, rollout_end

    def _on_step(self):
        return self.step(self) is not False

    def _on_rollout_end(self):
        self.rollout_end(self)


def weights(model):
    return np.concatenate([agent.policy.parameters_to_vector() for agent in getattr(model, "agents", [model])])


def mean_return(model):
    return np.mean([episode["r"] for episode in model.ep_info_buffer])
