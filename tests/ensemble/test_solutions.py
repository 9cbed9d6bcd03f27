from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv
from tasks import FAST, weights

from sb3_selfimitation import SVGDEnsemble
from sb3_selfimitation.ensemble import roles
from sb3_selfimitation.envs.layouts import fewest_steps
from sb3_selfimitation.plots import plot_solutions


class Rails(gym.Env):
    """Whatever the agent does, it walks to ``end`` and rests there. Episodes from the tenth on earn ``gain`` more."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (3,)), gym.spaces.Discrete(2)

    def __init__(self, end, gain, unit=1.0):
        self.end, self.gain, self.unit, self.episode = np.array(end), gain, unit, 0

    def observe(self):
        place = self.end * min(1, self.t / 10) * (1, self.unit)
        return np.float32([*place, 50 * self.np_random.normal()])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.episode = 0, self.episode + 1
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), (self.t == 1) * (-500.0 + self.gain * (self.episode >= 10)), False, self.t == 32, {}


def trained(*rails):
    env = DummyVecEnv([partial(Rails, *each) for each in rails])
    settings = FAST | {"n_steps": 256, "batch_size": 256, "redistribute": False}
    return SVGDEnsemble("MlpPolicy", env, n_agents=len(rails), kernel="independent", **settings).learn(2560 * len(rails))


def indices(ensemble):
    return [ensemble.agents.index(agent) for agent in ensemble.solutions]


@pytest.mark.parametrize("unit", [1.0, 1e-3])
def test_one_good_agent_for_each_behaviour_best_first(unit):
    ends_and_gains = [((1, 0), 90), ((0, 1), 85), ((1.05, 0.02), 100), ((-1, 0), 75), ((0, -1), 95)]
    ensemble = trained(*[(*each, unit) for each in ends_and_gains])
    assert indices(ensemble) == [2, 4, 1]
    ensemble.save("ensemble")
    loaded = SVGDEnsemble.load("ensemble")
    assert indices(loaded) == [2, 4, 1]
    loaded.solutions[1].export_ppo("second")
    np.testing.assert_array_equal(weights(PPO.load("second")), weights(ensemble.agents[4]))


def test_one_behaviour_or_no_gain_gives_one_solution():
    assert indices(trained(((1, 0), 90), ((1, 0), 100), ((0.95, 0), 95))) == [1]
    assert len(trained(((1, 0), 0), ((0, 1), 0)).solutions) == 1
    untrained = SVGDEnsemble("MlpPolicy", "CartPole-v1")
    assert untrained.solutions == [untrained.best_agent]


def test_the_default_keeps_both_goals(monkeypatch):
    monkeypatch.setattr(roles, "PATIENCE", (40, 1000))
    monkeypatch.setattr(roles, "REVIEW", (10, 250))
    layout = {"start": (0.5, 0.5), "walls": [], "goals": [(0, 0, 0.5, 1.0), (1, 1, 0.5, 1.0)], "stride": 0.12}
    env = partial(gym.make, "DeceptiveMaze-v0", max_episode_steps=20, **layout)
    settings = {"n_steps": 128, "n_epochs": 5, "learning_rate": 3e-3, "seed": 0}
    ensemble = SVGDEnsemble("MlpPolicy", DummyVecEnv([env] * 4), n_agents=4, **settings)
    sides = set()
    while len(sides) < 2 and ensemble.num_timesteps < 100_000:
        solutions, axes = ensemble.learn(10_000, reset_num_timesteps=False).solutions, Figure().subplots()
        plot_solutions(axes, solutions, env(), n_episodes=1)
        sides = {line.get_xydata()[-1].sum() > 1 for line in axes.lines}
    assert sides == {False, True}
    assert len(axes.get_legend().texts) == len(solutions)


@pytest.mark.parametrize("layout", range(4))
def test_a_random_maze_hides_its_better_goal(layout):
    maze, again = (gym.make("RandomMaze-v0", layout=layout).unwrapped for _ in range(2))
    assert (maze.walls, maze.goals) == (again.walls, again.goals)
    far = fewest_steps(maze, 1)
    maze.walls = ()
    assert fewest_steps(maze, 0) <= 10 and fewest_steps(maze, 1) < far <= 80


def test_blocking_leaves_only_the_longer_route():
    free, blocked = (fewest_steps(gym.make("TwoRoutes-v0", blocked=each).unwrapped, 0) for each in (False, True))
    assert free < blocked < 50


def test_compass_actions_move_a_full_stride():
    env = gym.make("FourGoals-v0", discrete=True)
    moves = {tuple(np.round(-env.reset()[0] + env.step(action)[0], 3).astype(float).round(2)) for action in range(9)}
    assert moves == {(x, y) for x in (-0.02, 0, 0.02) for y in (-0.02, 0, 0.02)}
