"""The policy does not train here, so that what is checked is the rewards alone."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import IdentityEnv
from stable_baselines3.common.vec_env import VecNormalize
from tasks import FROZEN, Counter, Drift, Watch, mean_return

from benchmarks.suite.envs.diagnostic import Clock, KeyToDoor, Rain, Timed
from sb3_selfimitation import SIPPO
from sb3_selfimitation.credit import redistribution
from sb3_selfimitation.credit.redistribution import Mode
from sb3_selfimitation.credit.reward_model import MAX_ROWS
from sb3_selfimitation.envs import DelayedReward, EpisodicReward, MaskedReward


def last_rewards(make_env, steps, normalize=VecNormalize):
    dense = []
    model = SIPPO("MlpPolicy", normalize(make_vec_env(make_env, 4)), **FROZEN)
    model.learn(
        steps, Watch(lambda callback: dense.append([info["dense"] for info in callback.locals["infos"]])), log_interval=None
    )
    return model, model.rollout_buffer.returns.ravel(), np.ravel(dense[-250:])


def nonlinear(state, action):
    return abs(state[0]) - np.hypot(state[1], state[2]) + np.sin(state[2]) - action[0] ** 2


@pytest.mark.parametrize(
    ("wrapper", "mode"), [(EpisodicReward, Mode.SPREAD), (DelayedReward, Mode.SPREAD), (MaskedReward, Mode.UNMASKED)]
)
def test_recovers_a_nonlinear_reward(wrapper, mode):
    model, rewards, dense = last_rewards(lambda: wrapper(Drift(nonlinear, 50)), 12_000)
    assert model.logger.name_to_value["self_imitation/redistribution_mode"] == mode
    assert model.logger.name_to_value["self_imitation/redistribution_fit"] > 0.85
    assert np.corrcoef(rewards, dense)[0, 1] > (0.6 if mode == Mode.UNMASKED else 0.9)  # masking leaves 0.2
    assert len(model._agent.credit.by_segment.sums) <= MAX_ROWS


class Crashing(Drift):
    """Pays progress toward the origin. Its last step pays a fine instead, and throws the state about."""

    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.state = np.ones(3)
        return np.ones(3, np.float32), {}

    def step(self, action):
        before = np.abs(self.state).sum()
        state, _, _, crashed, _ = super().step(action)
        reward = -5.0 if crashed else before - np.abs(state).sum()
        thrown = state + crashed * self.np_random.normal(0, 3, 3).astype(np.float32)
        return thrown, reward, crashed, False, {"dense": np.nan if crashed else reward}


def test_a_crash_does_not_hide_the_progress_before_it():
    _, rewards, dense = last_rewards(lambda: EpisodicReward(Crashing(length=50)), 6000)
    before_crash = np.isfinite(dense)
    assert np.corrcoef(rewards[before_crash], dense[before_crash])[0, 1] > 0.9


class Queues(Drift):
    """Actions add work to three queues. The task terminates, and is charged for the length of the first."""

    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.state = np.zeros(3)
        return np.zeros(3, np.float32), {}

    def step(self, action):
        before, self.t = self.state[0], self.t + 1
        self.state = self.state + np.append(1 + action, np.float64(0.5)) * self.np_random.random(3)
        reward = before - self.state[0]
        return self.state.astype(np.float32), reward, self.t == self.length, False, {"dense": reward}


def test_a_charge_for_the_last_state_goes_to_the_steps_that_built_it():
    _, rewards, dense = last_rewards(lambda: EpisodicReward(Queues()), 6000)
    assert np.corrcoef(rewards, dense)[0, 1] > 0.8


class PayLate(gym.Wrapper):
    """Pays ``now(action)`` at once, and the rest of each reward ``lag`` steps later, every few steps, or at the end."""

    def __init__(self, env, now=lambda action: 0.0, lag=10**9, every=10**9):
        super().__init__(env)
        self.now, self.lag, self.every, self.owed = now, lag, every, []

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.owed.append(reward - (paid := self.now(action)))
        while len(self.owed) > (0 if truncated or self.unwrapped.t % self.every == 0 else self.lag):
            paid += self.owed.pop(0)
        return observation, paid, terminated, truncated, info


def control_cost(action):
    return -0.1 * action @ action


@pytest.mark.parametrize(
    "timing",
    [
        {"now": lambda _: -0.01},
        {"now": control_cost},
        {"now": control_cost, "every": 20},
        {"lag": 30},
        {"now": control_cost, "lag": 30},
    ],
    ids=["step cost", "control cost", "every 20 with a cost", "lag", "lag with a cost"],
)
def test_recovers_a_late_reward_on_top_of_an_immediate_one(timing):
    _, rewards, dense = last_rewards(lambda: PayLate(Drift(length=100), **timing), 12_000)
    assert np.corrcoef(rewards, dense)[0, 1] > 0.9


def test_the_first_action_gets_the_credit_for_a_key_that_shows_only_at_the_door():
    model = SIPPO("MlpPolicy", make_vec_env(KeyToDoor, 4, seed=0), **FROZEN).learn(16_000)
    buffer = model.rollout_buffer
    first = buffer.observations[..., 0] == 1
    took_key = buffer.actions[first, 0] == (buffer.observations[first][:, 4:].argmax(1) + 1) % 4
    assert np.corrcoef(buffer.returns[first], took_key)[0, 1] > 0.95


def test_a_flag_that_the_model_cannot_predict_stays_where_it_was_paid():
    class Gamble(Drift):
        def step(self, action):
            observation, _, _, ended, info = super().step(action)
            return observation, float(ended and self.np_random.random() < 0.4), ended, False, info

    model, rewards, _ = last_rewards(Gamble, 8000)
    np.testing.assert_allclose(rewards, model.rollout_buffer.rewards.ravel(), atol=1e-5)


def test_a_score_that_stops_varying_is_not_taken_for_a_flag():
    model = SIPPO("MlpPolicy", make_vec_env(lambda: EpisodicReward(Clock()), 4), **FROZEN).learn(4000)
    model.policy.action_net.bias.data[1] = 20
    model.learn(12_000, reset_num_timesteps=False)
    assert model._agent.credit.by_segment.pays_flags
    assert model._agent.credit.mode == Mode.SPREAD


class Coin(Timed):
    """The third action may win 1, which is paid 47 steps later. Nothing shows it in between."""

    observation_space, length = gym.spaces.Box(0, 1, (1,)), 50

    def observe(self):
        return [self.t == 2]

    def pay(self, action):
        return action * (self.t == 2)


def test_a_flag_that_an_early_step_decides_is_moved_there():
    model = SIPPO("MlpPolicy", make_vec_env(lambda: EpisodicReward(Coin()), 4), **FROZEN).learn(8000)
    observations, rewards = np.float32(np.arange(50) == 2)[:, None], np.arange(50) == 49
    won, lost = (model.credit(observations, np.full(50, action), action * rewards) for action in (1, 0))
    assert (won - lost)[2] == pytest.approx(1, abs=0.1)


def test_finds_the_catches_in_a_picture():
    dense = []

    def noting(reward):
        dense.append(reward)
        return reward

    env = make_vec_env(lambda: EpisodicReward(gym.wrappers.TransformReward(Rain(), noting)))
    model = SIPPO("MlpPolicy", env, **FROZEN | {"n_steps": 2000}).learn(20_000)
    assert np.corrcoef(model.rollout_buffer.returns.ravel(), dense[-2000:])[0, 1] > 0.6


def test_the_fit_is_not_flattered_by_what_the_start_decides():
    class Lucky(Drift):
        def step(self, action):
            luck = 100 * self.state[2] * (self.t == 0)
            observation, _, *rest = super().step(action)
            return observation, luck + self.np_random.normal(), *rest

    model, _, _ = last_rewards(lambda: EpisodicReward(Lucky(length=2)), 4000)
    assert model._agent.credit.fit_quality > 0.9
    assert model.logger.name_to_value["self_imitation/redistribution_fit"] < 0.2


def test_a_rollout_taken_in_parts_gives_the_same_sums(monkeypatch):
    def payouts_and_sums():
        model = last_rewards(lambda: DelayedReward(Drift(length=70), 30), 2000)[0]._agent.credit.by_segment
        return np.column_stack([model.payouts, model.sums])

    whole = payouts_and_sums()
    monkeypatch.setattr(redistribution, "_FEATURES_AT_ONCE", 10_000)
    np.testing.assert_allclose(payouts_and_sums(), whole, atol=1e-3)


def test_recovers_a_reward_for_the_choice_in_a_state_that_is_then_gone():
    env = make_vec_env(lambda: EpisodicReward(IdentityEnv(5, ep_length=20)), 4, seed=0)
    buffer = SIPPO("MlpPolicy", env, **FROZEN).learn(4000).rollout_buffer
    assert np.corrcoef(buffer.returns.ravel(), (buffer.observations == buffer.actions).ravel())[0, 1] > 0.95


def test_works_from_twenty_episodes():
    _, rewards, dense = last_rewards(lambda: EpisodicReward(Drift(length=100)), 2000)
    assert np.corrcoef(rewards, dense)[0, 1] > 0.95


@pytest.mark.parametrize(
    "reward",
    [
        nonlinear,
        lambda state, _: float(state[0] > 1),
        lambda state, _: max(state[1], 0),
        lambda state, a: float(np.sin(9 * state[2] * a[0]) > 0.8),
    ],
    ids=["dense", "goal region", "often zero", "hard to predict"],
)
def test_rewards_that_belong_to_their_steps_are_left_alone(reward):
    model, rewards, _ = last_rewards(lambda: Drift(reward), 12_000)
    np.testing.assert_allclose(rewards, model.rollout_buffer.rewards.ravel(), atol=1e-5)


def test_one_wild_observation_does_not_flatten_later_rewards():
    def make_env():
        count = itertools.count()
        return EpisodicReward(
            TransformObservation(Drift(length=70), lambda obs: obs * (1e6 if next(count) == 1005 else 1), None)
        )

    _, rewards, dense = last_rewards(make_env, 12_000, normalize=lambda env: env)
    assert np.corrcoef(rewards, dense)[0, 1] > 0.9
    assert rewards.std() > 0.05


def test_a_payout_at_the_time_limit_is_not_bootstrapped():
    env = Counter(4, reward=lambda _, step: float(step == 4))
    model = SIPPO("MlpPolicy", env, redistribute=False, n_steps=64, n_epochs=1, seed=0)
    model.policy.value_net.bias.data += 100
    model.learn(64)
    assert np.abs(model.rollout_buffer.returns[3::4]).max() < 10


def test_learns_a_users_episodic_wrapper_under_a_default_vec_normalize():
    env = VecNormalize(make_vec_env(lambda: EpisodicReward(gym.make("Pendulum-v1")), 4))
    model = SIPPO("MlpPolicy", env, n_steps=512, seed=0).learn(90_000)
    assert mean_return(model) > -500  # random play gets about -1200
