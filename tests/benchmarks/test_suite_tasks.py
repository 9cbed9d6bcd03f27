from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO

from benchmarks.suite.envs.diagnostic import Clock, PayLate
from benchmarks.suite.envs.practical import FT06, Inventory, JobShop, has_four
from benchmarks.suite.quick import QUICK
from benchmarks.suite.slow import SLOW
from benchmarks.suite.training import random_actions, true_returns
from sb3_selfimitation.envs.minigrid import one_hot_view


def rewards_of(env, actions):
    env.reset(seed=0)
    return [env.step(action)[1] for action in actions]


def test_names_are_distinct_and_a_third_is_held_back():
    names = [task.name for task in QUICK + SLOW]
    assert len(set(names)) == len(names)
    assert len(QUICK) >= 30 and 3 * sum(task.held_back for task in QUICK) >= len(QUICK)


@pytest.mark.parametrize("task", QUICK + SLOW, ids=lambda task: task.name)
def test_a_task_steps_alike_from_the_same_seed(task):
    if not find_spec(task.package.partition(".")[0]):
        pytest.skip("needs the benchmarks extra")

    def play():
        env, rng = task.make_envs(1, 0), np.random.default_rng(0)
        env.action_space.seed(0)
        env.reset()
        return [env.step(random_actions(env, rng, task.preset.algorithm is MaskablePPO))[:3] for _ in range(25)]

    np.testing.assert_equal(play(), play())


def test_a_hidden_return_is_the_one_that_counts():
    assert true_returns([{}, {"episode": {"r": 1}}, {"episode": {"r": 1}, "true_return": 5}]) == [1, 5]


def test_late_pay_keeps_the_return():
    actions = [1] * 5 + [0] * 15
    assert rewards_of(PayLate(Clock(), lag=3), actions) == [0] * 3 + [1] * 5 + [0] * 12
    assert rewards_of(PayLate(Clock(), now=lambda action: -1), actions) == [-1] * 19 + [24]


def test_credit_moves_the_shops_income_to_the_last_day():
    on_credit, in_cash = (rewards_of(Inventory(on_credit), [2] * 40) for on_credit in (True, False))
    assert max(on_credit[:-1]) < 0 < max(in_cash[:-1])
    assert sum(on_credit) == pytest.approx(sum(in_cash))


def test_a_job_shops_return_is_minus_its_makespan():
    shop = JobShop()
    total = sum(rewards_of(shop, list(range(6)) * 6))
    assert total == -shop.machine_free.max() and not shop.action_masks().any()
    assert 55 <= -total < np.sum(FT06, axis=(0, 1))[1]


@pytest.mark.parametrize(
    ("cells", "wins"),
    [
        ([(0, 2), (0, 3), (0, 4), (0, 5)], True),
        ([(3, 0), (4, 0), (5, 0), (6, 0)], True),
        ([(0, 0), (1, 1), (2, 2), (3, 3)], True),
        ([(0, 3), (1, 2), (2, 1), (3, 0)], True),
        ([(0, 4), (0, 5), (1, 0), (1, 1)], False),
        ([(0, 0), (1, 0), (2, 0), (4, 0)], False),
    ],
)
def test_four_in_a_line_win(cells, wins):
    assert has_four(sum(1 << 7 * column + row for column, row in cells)) == wins


def test_views_are_coded_as_minigrid_codes_them():
    wrappers = pytest.importorskip("minigrid.wrappers")
    env = gym.make("MiniGrid-DoorKey-5x5-v0")
    view, _ = env.reset(seed=0)
    expected = wrappers.OneHotPartialObsWrapper(env).observation(view)["image"].ravel()
    np.testing.assert_array_equal(one_hot_view(view["image"][None])[0], expected)
