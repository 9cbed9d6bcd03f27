import pickle

import numpy as np
import pytest
from gymnasium import spaces
from matplotlib.figure import Figure
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tasks import Counter, Drift, Random

from sb3_selfimitation import SIPPO, SelfImitationCallback, SVGDEnsemble
from sb3_selfimitation.envs import DelayedReward, EpisodicReward, MaskedReward
from sb3_selfimitation.plots import plot_credit

FROZEN = {"n_steps": 250, "batch_size": 1000, "n_epochs": 1, "learning_rate": 0, "seed": 0}


def play(env):
    """Observations with the final one, actions, rewards, and the rewards before any wrapper."""
    env.action_space.seed(1)
    observations, steps, done = [env.reset(seed=1)[0]], [], False
    while not done:
        action = env.action_space.sample()
        observation, reward, terminated, truncated, info = env.step(action)
        observations.append(observation)
        steps.append((action, reward, info.get("dense", reward)))
        done = terminated or truncated
    return observations, *map(np.array, zip(*steps, strict=True))


def trained(make_env, steps=10_000, policy="MlpPolicy", **kwargs):
    return SIPPO(policy, make_vec_env(make_env, 4, seed=0), **FROZEN | kwargs).learn(steps)


def episodic():
    return EpisodicReward(Drift())


@pytest.fixture(scope="module")
def model():
    return SIPPO("MlpPolicy", VecNormalize(make_vec_env(episodic, 4, seed=0)), **FROZEN).learn(2000)


@pytest.mark.parametrize("wrapper", [EpisodicReward, lambda env: DelayedReward(env, 7)])
def test_it_recovers_each_steps_reward(wrapper):
    *episode, dense = play(wrapper(Drift()))
    credit = trained(lambda: wrapper(Drift())).credit(*episode)
    assert credit.sum() == pytest.approx(episode[2].sum())
    assert np.abs(credit - dense).max() < 0.1 * dense.std()


def test_masked_rewards_keep_their_sum():
    *episode, dense = play(MaskedReward(Drift(length=50)))
    credit = trained(lambda: MaskedReward(Drift(length=50))).credit(*episode)
    assert credit.sum() == pytest.approx(episode[2].sum())
    assert np.corrcoef(credit, dense)[0, 1] > np.corrcoef(episode[2], dense)[0, 1] + 0.2


def test_dense_rewards_stay():
    observations, actions, rewards, _ = play(Drift())
    np.testing.assert_array_equal(trained(Drift, 2000).credit(observations, actions, rewards), rewards)


def test_what_the_model_misses_stays_at_the_payout(model):
    observations, actions, rewards, _ = play(episodic())
    bonus = 5.0 * (np.arange(20) == 19)
    difference = model.credit(observations, actions, rewards + bonus) - model.credit(observations, actions, rewards)
    np.testing.assert_allclose(difference, bonus, atol=1e-9)


def test_it_changes_nothing_and_needs_no_final_observation(model):
    observations, actions, rewards, _ = play(episodic())
    before, paid = pickle.dumps((model._agent.state_dict(), vars(model._agent.credit))), rewards.copy()
    np.testing.assert_array_equal(
        model.credit(observations, actions, rewards), model.credit(observations[:-1], actions, list(rewards))
    )
    assert pickle.dumps((model._agent.state_dict(), vars(model._agent.credit))) == before
    np.testing.assert_array_equal(rewards, paid)


def test_one_step_and_dict_observations():
    def make_env():
        return Random(spaces.Dict(place=spaces.Discrete(3), speed=spaces.Box(-1, 1, (2,))), spaces.Discrete(2))

    model, (observations, actions, rewards, _) = trained(make_env, 2000, policy="MultiInputPolicy"), play(make_env())
    assert model.credit(observations, actions, rewards).sum() == pytest.approx(rewards.sum())
    assert model.credit(observations[:1], actions[:1], [2.0]) == pytest.approx([2.0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o, a, r: (o[:-2], a, r), "`observations` must have one row for each"),
        (lambda o, a, r: (np.array(o)[:, :2], a, r), "`observations` must have shape"),
        (lambda o, a, r: (o, a[:-1], r), "one row for each of the 19 `actions`"),
        (lambda o, a, r: (o, a, r[:, None]), "`rewards` must hold one number for each step"),
    ],
)
def test_wrong_shapes(model, change, message):
    with pytest.raises(ValueError, match=message):
        model.credit(*change(*play(episodic())[:3]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: (SIPPO("MlpPolicy", episodic()), episodic()),
        lambda: (SelfImitationCallback(), episodic()),
        lambda: (trained(episodic, 1000, redistribute=False), episodic()),
        lambda: (trained(lambda: Counter(reward=lambda *_: 0.0), 1000), Counter()),
    ],
)
def test_no_payout_yet(make):
    owner, env = make()
    with pytest.raises(ValueError, match="no payout"):
        owner.credit(*play(env)[:3])


def test_the_callback_before_and_after_saving():
    callback, (*episode, dense) = SelfImitationCallback(), play(episodic())
    PPO("MlpPolicy", make_vec_env(episodic, 4, seed=0), **FROZEN).learn(3000, callback)
    callback.save("callback")
    assert np.corrcoef(callback.credit(*episode), dense)[0, 1] > 0.95
    np.testing.assert_array_equal(SelfImitationCallback.load("callback").credit(*episode), callback.credit(*episode))


def test_an_ensemble_answers_for_its_best_agent():
    ensemble = SVGDEnsemble("MlpPolicy", make_vec_env(episodic, 2, seed=0), n_agents=2, **FROZEN | {"batch_size": 250})
    episode = play(episodic())[:3]
    np.testing.assert_array_equal(ensemble.learn(2000).credit(*episode), ensemble.best_agent.credit(*episode))


def test_the_plot():
    axes = Figure().subplots()
    plot_credit(axes, [0, 0, 3], [2, 1, 0])
    assert {bars.get_label(): [top for _, (_, top) in bars.get_segments()] for bars in axes.collections} == {
        "paid": [0, 0, 3],
        "credit": [2, 1, 0],
    }
    with pytest.raises(ValueError, match="one number for each step"):
        plot_credit(axes, [0, 0, 3], [2, 1])
