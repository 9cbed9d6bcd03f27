from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tasks import FAST, Counter, Random, Watch, weights

from sb3_selfimitation import CEM, SIPPO, SelfImitationCallback
from sb3_selfimitation.functional.advantages import gae

ALGORITHMS = {
    "PPO": partial(PPO, "MlpPolicy", **FAST),
    "A2C": partial(A2C, "MlpPolicy", n_steps=32, seed=0),
    "TRPO": partial(TRPO, "MlpPolicy", n_steps=32, batch_size=32, n_critic_updates=1, seed=0),
    "MaskablePPO": partial(MaskablePPO, "MlpPolicy", **FAST),
    "RecurrentPPO": partial(RecurrentPPO, "MlpLstmPolicy", policy_kwargs={"lstm_hidden_size": 8}, **FAST),
}


class Maskable(Random):
    def __init__(self):
        super().__init__(action_space=spaces.Discrete(3))

    def action_masks(self):
        return np.array([True, True, False])


def envs():
    return VecNormalize(make_vec_env(Maskable, 2))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_it_changes_what_is_learned_unless_it_is_off(name):
    def run(callback):
        return weights(ALGORITHMS[name](env=envs()).learn(640, callback))

    stock = run(None)
    np.testing.assert_array_equal(run(SelfImitationCallback(imitation_coef=0, redistribute=False)), stock)
    assert not np.allclose(run(SelfImitationCallback()), stock)


@pytest.mark.parametrize("name", ["PPO", "A2C", "TRPO", "RecurrentPPO"])
def test_no_reward_at_all(name):
    model = ALGORITHMS[name](env=Counter(reward=lambda *_: 0.0)).learn(128, SelfImitationCallback())
    assert np.isfinite(weights(model)).all()


@pytest.mark.parametrize("name", ["PPO", "A2C", "TRPO", "RecurrentPPO"])
def test_the_environments_stream_reproduces_the_algorithms_advantages(name):
    """A dense reward and tied returns leave nothing to change, so our GAE must equal the algorithm's."""
    callback, checked = SelfImitationCallback(), []
    model = ALGORITHMS[name](env=make_vec_env(partial(Counter, 7, reward=lambda _, step: step), 2))

    def compare(_):
        rollout, buffer = callback._recorder.finish(callback.agent.encoder, [model.policy]), model.rollout_buffer
        ours = gae(rollout.seen_rewards, rollout.values, rollout.bootstraps, rollout.dones, buffer.gamma * buffer.gae_lambda)
        np.testing.assert_allclose(ours, buffer.advantages, atol=1e-4)
        checked.append(rollout.truncated.any())

    model.learn(128, [Watch(rollout_end=compare), callback])
    assert checked == [True, True]


def test_an_episode_that_a_stop_interrupted_is_dropped():
    callback, model = SelfImitationCallback(), PPO("MlpPolicy", Counter(20), **FAST)
    model.learn(1000, [callback, Watch(lambda watch: watch.num_timesteps < 41)])
    model.learn(64, callback, reset_num_timesteps=False)
    assert {episode["length"] for episode in callback.best_episodes} == {20}


def test_save_and_load():
    callback = SelfImitationCallback(imitation_coef=lambda progress: progress / 2)
    PPO("MlpPolicy", envs(), **FAST).learn(640, callback)
    callback.save("callback")
    loaded = SelfImitationCallback.load("callback")
    np.testing.assert_equal(loaded.best_episodes, callback.best_episodes)
    resumed = [weights(PPO("MlpPolicy", envs(), **FAST).learn(128, each)) for each in (callback, loaded)]
    np.testing.assert_array_equal(*resumed)
    with pytest.raises(ValueError, match="spaces"):
        PPO("MlpPolicy", "CartPole-v1", **FAST).learn(32, loaded)


@pytest.mark.parametrize(("algorithm", "message"), [(CEM, "on-policy or off-policy"), (SIPPO, "imitates by itself")])
def test_wrong_algorithms_are_refused(algorithm, message):
    with pytest.raises(ValueError, match=message):
        algorithm("MlpPolicy", "CartPole-v1").learn(1, SelfImitationCallback())
