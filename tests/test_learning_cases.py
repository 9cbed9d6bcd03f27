"""Kinds of task on which help can do harm, or on which a reward is late in an unusual way."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.suite.envs.diagnostic import Timed
from benchmarks.suite.quick import QUICK
from benchmarks.suite.task import BRISK
from benchmarks.suite.training import Run, train
from sb3_selfimitation import SIPPO

TASKS = {task.name: task for task in QUICK}


@pytest.mark.parametrize(
    ("name", "least"),
    [("lottery", 9.5), ("turncoat", 9.3), ("clock", 19.5), ("lookup", 0.9), ("jobs", -2.65), ("cue", 11.5), ("walk", 4)],
)
def test_reaches(name, least):
    assert train(Run(TASKS[name], "ours", seed=0))["return"] > least


class Forecast(Timed):
    """The first action must match a cue. The last step pays for that, and all others pay pure noise."""

    observation_space, length = Box(0, 1, (3,)), 40

    def start(self):
        self.cue, self.choice = self.np_random.integers(2), 0

    def observe(self):
        return [self.cue, self.choice, self.t / self.length]

    def pay(self, action):
        self.choice = self.choice if self.t else action
        return self.np_random.normal(0, 3) if self.t < self.length - 1 else self.choice == self.cue


def test_learns_an_early_choice_through_rewards_that_are_pure_noise():
    model = SIPPO("MlpPolicy", make_vec_env(Forecast, 16, seed=0), seed=0, **BRISK.settings).learn(60_000)
    assert all(np.mean(model.predict(np.tile(np.float32([cue, 0, 0]), (200, 1)))[0] == cue) > 0.8 for cue in (0, 1))
