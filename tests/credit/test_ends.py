"""What is paid when an episode ends, in the ways that people write it. The policy does not train here."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from tasks import FROZEN

from sb3_selfimitation import SIPPO
from sb3_selfimitation.credit.redistribution import Mode


class Goal(gym.Env):
    """Each step may arrive, by chance. ``pay(env)`` comes then, and ``otherwise`` at the time limit."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, pay, otherwise, chance):
        self.pay, self.otherwise, self.chance = pay, otherwise, chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.earned = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t, self.earned = self.t + 1, self.earned + 2 * action - 1
        arrived = self.t > 5 and self.np_random.random() < self.chance
        late = self.t == 40 and not arrived
        return np.float32([arrived]), arrived * self.pay(self) + late * self.otherwise, arrived, late, {}


def on_goal(*arguments, steps=12_000):
    return SIPPO("MlpPolicy", make_vec_env(lambda: Goal(*arguments), 4, seed=0), **FROZEN).learn(steps)


def rewards_of(model):
    """The last rollout's rewards as the critic sees them: of the steps that arrived, and of the others."""
    buffer = model.rollout_buffer
    paid, rewards = buffer.rewards.ravel(), buffer.returns.ravel()
    arrived = (paid != 0) & (paid != model.env.envs[0].unwrapped.otherwise)
    return rewards[arrived], rewards[~arrived]


@pytest.mark.parametrize(
    ("prize", "otherwise", "mode"),
    [
        pytest.param(lambda env: 1 - env.t / 100, 0, Mode.AS_PAID, id="shrinks with time"),
        pytest.param(lambda env: 6 - env.t / 100, 5, Mode.AS_PAID, id="tops a consolation"),
        pytest.param(lambda env: env.np_random.uniform(0.5, 1), 0, Mode.AS_PAID, id="varies by chance"),
        pytest.param(lambda env: 10 + env.earned, 0, Mode.SPREAD, id="depends on the actions"),
        pytest.param(lambda env: env.t, 40, Mode.SPREAD, id="grows with time"),
        pytest.param(lambda env: env.t // 10, 4, Mode.SPREAD, id="grows in a few steps"),
    ],
)
def test_a_prize_that_most_episodes_win_stays_at_the_goal_unless_the_steps_earn_it(prize, otherwise, mode):
    assert on_goal(prize, otherwise, 0.1)._agent.credit.mode == mode


def test_a_fine_for_the_time_taken_is_spread_even_while_most_episodes_run_out_of_time():
    assert on_goal(lambda env: -env.t, -40, 0.01)._agent.credit.mode == Mode.SPREAD


def test_a_small_fine_for_arriving_is_a_gain_beside_the_time_limits_even_once_none_runs_out_of_time():
    model = on_goal(lambda env: -2, -10, 0.02)
    model.env.env_method("set_wrapper_attr", "chance", 0.5)
    arrivals, others = rewards_of(model.learn(12_000, reset_num_timesteps=False))
    assert -10 not in model._agent.credit.by_segment.payouts
    assert arrivals.min() > 0
    assert not others.any()


@pytest.mark.parametrize(("fine", "informed"), [(-1, True), (0, False)])
def test_an_end_that_pays_nothing_is_something_to_go_on_if_the_time_limit_is_fined(fine, informed):
    signal = on_goal(lambda env: 0, fine, 0.02, steps=4000)._agent.signal
    assert (signal.rates[0] > 0.2) == informed


def test_a_crash_stays_a_flag_on_top_of_a_dense_reward():
    def envs():
        noise = np.random.default_rng(0)
        return gym.wrappers.TransformReward(Goal(lambda env: -100, 0, 0.3), lambda reward: reward + noise.normal())

    credit = SIPPO("MlpPolicy", make_vec_env(envs, 4, seed=0), **FROZEN).learn(12_000)._agent.credit
    assert credit.timing.at_ends
    assert credit.mode == Mode.AS_PAID


def test_a_large_prize_is_rescaled():
    arrivals, _ = rewards_of(on_goal(lambda env: 1000, 0, 0.02))
    assert 0 < arrivals.min() <= arrivals.max() < 20


def test_a_constant_in_a_score_for_lasting_does_not_become_a_prize_for_ending():
    arrivals, others = rewards_of(on_goal(lambda env: 1000 + env.t, 1040, 0.4))
    assert others.mean() > 0
    assert arrivals.mean() < 2 * others.mean()


def test_a_constant_in_the_payout_of_equally_long_episodes_reaches_no_step():
    arrivals, others = rewards_of(on_goal(lambda env: 1000 + env.earned, 0, 1))
    assert max(abs(arrivals.mean()), abs(others.mean())) < 0.3 * others.std()
