"""Tiny tasks, each of which isolates one way in which help can mislead a learner."""

from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

type Step = tuple[Any, float, bool, bool, dict]


class Timed(gym.Env):
    """Ends after `length` steps. Unless `observe` is replaced, only the time is observed."""

    observation_space, action_space, length = Box(0, 1, (1,)), Discrete(2), 10

    def start(self) -> None:
        pass

    def pay(self, action: int) -> float:
        raise NotImplementedError

    def observe(self) -> list:
        return [self.t / self.length]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.t = 0
        self.start()
        return np.float32(self.observe()), {}

    def step(self, action: Any) -> Step:
        reward = float(self.pay(action))
        self.t += 1
        return np.float32(self.observe()), reward, self.t == self.length, False, {}


class Lottery(Timed):
    """Action 0 pays 1. Action 1 pays 0.2 on average, as a rare jackpot."""

    def pay(self, action: int) -> float:
        return 100 * (self.np_random.random() < 0.002) if action else 1


class Turncoat(Timed):
    """Action 0 pays 3 in the first 75 episodes. From then on only action 1 pays, and it pays 1."""

    n_episodes = 0

    def start(self) -> None:
        self.n_episodes += 1

    def pay(self, action: int) -> float:
        return 3 * (action == 0) if self.n_episodes <= 75 else action == 1


class Clock(Timed):
    """Action 1 pays 1. Every episode has the same observations."""

    length = 20

    def pay(self, action: int) -> float:
        return action


class Lookup(Timed):
    """The start decides most of the return. The first action decides the rest."""

    observation_space, action_space, length = Box(-9, 9, (34,)), Discrete(8), 2

    def start(self) -> None:
        self.luck, self.cue = self.np_random.normal(), self.np_random.integers(32)

    def observe(self) -> list:
        return [*np.eye(32)[self.cue], self.t, self.luck]

    def pay(self, action: int) -> float:
        return 2 * self.luck if self.t else action == self.cue % 8


class Jobs(Timed):
    """Order ten jobs on one machine, so that they are done early on average. Each action is used once."""

    observation_space, action_space = Box(0, 10, (11,)), Discrete(10)

    def start(self) -> None:
        self.left, self.now, self.total = self.np_random.uniform(0.1, 1, 10), 0.0, 0.0

    def observe(self) -> list:
        return [*self.left, self.total / 10]

    def action_masks(self) -> np.ndarray:
        return self.left > 0

    def pay(self, action: int) -> float:
        self.now += self.left[action]
        self.total += self.now
        self.left[action] = 0
        return -self.now / 10


class Cue(Timed):
    """The right action is shown once, at the start."""

    observation_space, length = Box(0, 1, (3,)), 12

    def start(self) -> None:
        self.cue = self.np_random.integers(2)

    def observe(self) -> list:
        return [*np.eye(2)[self.cue] * (self.t == 0), self.t / 12]

    def pay(self, action: int) -> float:
        return action == self.cue


class KeyToDoor(Timed):
    """The first action may take a key. Then come 100 steps of small, noisy rewards, and a door that pays 10 for the key."""

    observation_space, action_space, length = Box(0, 1, (8,)), Discrete(4), 102

    def start(self) -> None:
        self.key, self.cue = False, self.np_random.integers(4)

    def observe(self) -> list:
        return [self.t == 0, 0 < self.t <= 100, self.t > 100, self.key and self.t > 100, *np.eye(4)[self.cue]]

    def pay(self, action: int) -> float:
        cue, self.cue = self.cue, self.np_random.integers(4)
        if self.t == 0:
            self.key = action == (cue + 1) % 4
            return 0
        return 10 * self.key if self.t > 100 else 0.1 * (action == cue) + self.np_random.normal(0, 0.1)


class Walk(gym.Env):
    """0.1 a step, and 3 at the goal. To run into the time limit earns 2, the least there is."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        self.t = self.x = 0
        return np.float32([0]), {}

    def step(self, action: Any) -> Step:
        self.t, self.x = self.t + 1, self.x + int(action)
        return np.float32([self.x / 10]), 0.1 + 3 * (self.x == 10), self.x == 10, self.t == 20 and self.x < 10, {}


class Decoy(gym.Env):
    """A corridor with 40 steps to leave it. The exit 3 cells to the left pays 1, and the one 15 to the right pays 5."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        self.t = self.x = 0
        return np.float32([0, 0]), {}

    def step(self, action: Any) -> Step:
        self.t, self.x = self.t + 1, self.x + 2 * int(action) - 1
        reward = {-3: 1.0, 15: 5.0}.get(self.x, 0.0)
        return np.float32([self.x / 15, self.t / 40]), reward, reward > 0, self.t == 40 and not reward, {}


class Rain(gym.Env):
    """25 drops fall in turn, each for 8 steps, in a picture of 36 by 36 pixels. Each pays 1 if the cup is below it."""

    observation_space, action_space = Box(0, 255, (1, 36, 36), np.uint8), Discrete(3)

    def _picture(self) -> np.ndarray:
        picture = np.zeros((1, 9, 4, 9, 4), np.uint8)
        picture[0, self.t % 8, :, self.drop] = picture[0, 8, :, self.cup] = 255
        return picture.reshape(1, 36, 36)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.t, self.cup, self.drop = 0, 4, self.np_random.integers(9)
        return self._picture(), {}

    def step(self, action: Any) -> Step:
        self.t, self.cup, caught = self.t + 1, min(max(self.cup + int(action) - 1, 0), 8), False
        if self.t % 8 == 0:
            caught, self.drop = self.cup == self.drop, self.np_random.integers(9)
        return self._picture(), float(caught), self.t == 200, False, {}


class PayLate(gym.Wrapper):
    """Pays `now(action)` at once, and the rest of each reward `lag` steps later or at the end. The return stays the same."""

    def __init__(self, env: gym.Env, now: Callable[[Any], float] = lambda action: 0.0, lag: int = 10**9):
        super().__init__(env)
        self.now, self.lag = now, lag

    def reset(self, **kwargs: Any) -> tuple[Any, dict]:
        self.owed = deque()
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.owed.append(reward - (paid := self.now(action)))
        while len(self.owed) > (0 if terminated or truncated else self.lag):
            paid += self.owed.popleft()
        return observation, float(paid), terminated, truncated, info
