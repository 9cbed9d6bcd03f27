"""Most models here do not train, so that what is checked is the batches alone."""

import pickle
from copy import deepcopy
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation, TransformReward
from sb3_contrib import QRDQN, TQC, CrossQ
from stable_baselines3 import DDPG, DQN, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tasks import Counter, Drift, Lock, Watch, weights

from sb3_selfimitation import SelfImitationCallback
from sb3_selfimitation.envs import DelayedReward, EpisodicReward

SMALL = {"buffer_size": 5000, "batch_size": 32, "train_freq": 25, "policy_kwargs": {"net_arch": [8]}, "seed": 0}


class Probe(TD3):
    """Plays at random, and keeps the last batch in place of learning from it."""

    def __init__(self, env, policy="MlpPolicy", **kwargs):
        super().__init__(policy, env, learning_starts=0, **SMALL | {"batch_size": 256, "device": "cpu"} | kwargs)

    def _sample_action(self, learning_starts, action_noise=None, n_envs=1):
        return super()._sample_action(np.inf, action_noise, n_envs)

    def train(self, gradient_steps, batch_size):
        self.batch = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)

    def _excluded_save_params(self):
        return [*super()._excluded_save_params(), "batch"]


def effort(_, action):
    return 1.5 + action[0]


def episodic():
    return EpisodicReward(Drift(effort))


def envs(make_env=episodic, n_envs=4):
    return make_vec_env(make_env, n_envs, seed=0)


def error(batch, rows=slice(None)):
    """Against the reward that ``effort`` gives each step, whose standard deviation is 0.58."""
    return float((batch.rewards[rows, 0] - 1.5 - batch.actions[rows, 0]).square().mean().sqrt())


def learned(model, steps=2500, **kwargs):
    return model.learn(steps, SelfImitationCallback(**kwargs))


def discrete(env):
    return TransformAction(env, lambda action: np.float32([action - 1, 0]), spaces.Discrete(3))


@pytest.mark.parametrize("algorithm", [SAC, TD3, DDPG, DQN, TQC, QRDQN, CrossQ])
def test_late_rewards_change_what_is_learned_and_dense_ones_do_not(algorithm):
    def run(wrapper, callback):
        make_env = (lambda: discrete(wrapper(Drift()))) if algorithm in (DQN, QRDQN) else lambda: wrapper(Drift())
        return weights(algorithm("MlpPolicy", envs(make_env), learning_starts=1500, **deepcopy(SMALL)).learn(1800, callback))

    np.testing.assert_array_equal(run(gym.Wrapper, SelfImitationCallback()), run(gym.Wrapper, None))
    assert not np.allclose(run(EpisodicReward, SelfImitationCallback()), run(EpisodicReward, None))


def as_dict(env):
    space = spaces.Dict(state=env.observation_space, tag=spaces.Discrete(2))
    return TransformObservation(env, lambda state: {"state": state, "tag": 1}, space)


def as_image(env):
    space = spaces.Box(0, 255, (20, 20, 3), np.uint8)
    return TransformObservation(env, lambda state: np.full(space.shape, 255 * (state > 0), np.uint8), space)


def wide_actions(env):
    return TransformAction(env, lambda action: action / 5 - 1, spaces.Box(0, 10, (2,)))


CASES = {
    "several envs": lambda: Probe(envs()),
    "one env, by episodes": lambda: Probe(episodic(), train_freq=(1, "episode")),
    "a running cost": lambda: Probe(envs(lambda: TransformReward(episodic(), lambda reward: reward - 0.01))),
    "dict": lambda: Probe(envs(lambda: as_dict(episodic())), "MultiInputPolicy"),
    "image": lambda: Probe(envs(lambda: as_image(episodic()))),
    "scaled actions": lambda: Probe(envs(lambda: wide_actions(episodic()))),
    "a buffer that wraps": lambda: Probe(envs(), buffer_size=310),
    "a buffer shorter than a rollout": lambda: Probe(envs(), buffer_size=90),
    "normalised observations": lambda: Probe(VecNormalize(envs(), norm_reward=False)),
}


@pytest.mark.parametrize("case", CASES)
def test_batches_get_each_steps_reward(case):
    model = learned(CASES[case]())
    assert error(model.batch) < 0.1
    assert model.replay_buffer.rewards.max() > 8  # as paid
    assert type(model.replay_buffer) is model.replay_buffer_class
    assert not model.batch.dones.any()


def test_payouts_every_few_steps():
    assert error(learned(Probe(envs(lambda: DelayedReward(Drift(effort), 7)), buffer_size=10_000), 10_000).batch) < 0.1


def test_optimize_memory_usage():
    """Time limits then count as the end, so any constant for ending stays there."""
    kwargs = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    batch = learned(Probe(envs(), buffer_size=1000, **kwargs)).batch
    assert (batch.rewards[:, 0] - batch.actions[:, 0])[batch.dones[:, 0] == 0].std() < 0.1


def test_without_redistribution_batches_are_as_paid():
    callback, model = SelfImitationCallback(redistribute=False), Probe(envs())
    np.testing.assert_array_equal(model.learn(1000, callback).batch.rewards, Probe(envs()).learn(1000).batch.rewards)
    assert {episode["length"] for episode in callback.best_episodes} == {20}


def test_rewards_are_normalised_after_relabelling():
    env = VecNormalize(envs(), clip_reward=1)  # which every payout exceeds
    batch = learned(Probe(env)).batch
    assert error(batch._replace(rewards=env.unnormalize_reward(batch.rewards))) < 0.1


def test_each_reward_of_an_n_step_return_is_relabelled():
    def make_env():  # the observation shows the sum of the rewards so far
        class Total(gym.ObservationWrapper):
            observation_space = spaces.Box(-np.inf, np.inf, (1,))

            def step(self, action):
                self.total += effort(None, action)
                return super().step(action)

            def reset(self, **kwargs):
                self.total = 0.0
                return super().reset(**kwargs)

            def observation(self, _):
                return np.float32([self.total])

        return Total(episodic())

    batch = learned(Probe(envs(make_env), n_steps=3, gamma=1.0)).batch
    np.testing.assert_allclose(batch.rewards, batch.next_observations - batch.observations, atol=0.3)
    assert batch.rewards.mean() > 4


def lottery(draw):
    rng = np.random.default_rng(0)
    return envs(lambda: Counter(reward=lambda _, step: (step == 10) * draw(rng)))


def test_a_flag_that_stays_at_a_time_limit_is_not_bootstrapped():
    model = learned(Probe(lottery(lambda rng: float(rng.random() < 0.5))), 1500)
    assert model.batch.dones.any()
    np.testing.assert_array_equal(model.batch.dones, model.batch.rewards)
    assert model.replay_buffer.timeouts.sum() == model.replay_buffer.dones.sum()


def test_an_unproved_model_spreads_lumps_at_a_time_limit_within_bounds():
    """The episode's number is observed, so the model always meets new states."""
    model = learned(Probe(lottery(lambda rng: 50 + 5 * rng.normal()), batch_size=4000), 1500)
    batch = model.batch
    assert model.logger.name_to_value["self_imitation/redistribution_fit"] < 0.1
    assert not batch.dones.any() and batch.rewards.mean() == pytest.approx(5, abs=0.7)
    assert (batch.rewards[batch.next_observations[:, 2] < 10] - 5).abs().max() < 7


def test_a_flag_of_success_stays_as_it_is():
    def run(callback):
        return weights(DQN("MlpPolicy", envs(partial(Lock, 2)), **deepcopy(SMALL)).learn(3000, callback))

    np.testing.assert_array_equal(run(SelfImitationCallback()), run(None))


def test_an_episode_that_terminates_keeps_its_return():
    class Noisy(gym.Wrapper):
        def step(self, action):
            observation, reward, _, ended, info = super().step(action)
            return observation, reward + ended * self.np_random.normal(0, 0.5), ended, False, info

    callback, model = SelfImitationCallback(), Probe(envs(lambda: Noisy(episodic())), batch_size=2000)
    model.learn(4000, callback)
    labels, paid = callback._off_policy._adapter._labels.rewards[:1000], model.replay_buffer.rewards[:1000]
    sums = [array.reshape(50, 20, 4).sum(1) for array in (labels, paid)]
    assert np.mean(np.abs(sums[0] - sums[1]) < 1e-3) > 0.97  # but for those that are half relabelled
    assert labels[paid == 0].std() > 0.4


class Goal(gym.Wrapper):
    def __init__(self):
        super().__init__(episodic())
        space = self.env.observation_space
        self.observation_space = spaces.Dict(observation=space, achieved_goal=space, desired_goal=space)

    def observe(self, state):
        return {"observation": state, "achieved_goal": state, "desired_goal": np.zeros(3, np.float32)}

    def reset(self, **kwargs):
        state, info = super().reset(**kwargs)
        return self.observe(state), info

    def step(self, action):
        state, *rest = super().step(action)
        return self.observe(state), *rest

    def compute_reward(self, achieved, desired, infos):
        return -np.abs(achieved - desired).sum(-1)


def test_hers_goals_keep_their_own_rewards():
    model = learned(Probe(envs(Goal), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer))
    batch = model.batch
    real = (batch.observations["desired_goal"] == 0).all(1)
    assert 0 < real.sum() < 100 and error(batch, real) < 0.1
    distances = (batch.next_observations["achieved_goal"] - batch.observations["desired_goal"]).abs().sum(1)
    np.testing.assert_allclose(batch.rewards[~real, 0], -distances[~real], atol=1e-5)
    model.save_replay_buffer("buffer")
    assert b"sb3_selfimitation" not in Path("buffer.pkl").read_bytes()


def test_files_saved_in_mid_run_hold_nothing_of_ours():
    def save(watch):
        if watch.num_timesteps == 2000:
            assert type(model.replay_buffer) is not ReplayBuffer and isinstance(model.replay_buffer, ReplayBuffer)
            model.save_replay_buffer("buffer")
            model.save("model")
            saved.append(model.replay_buffer.rewards.copy())

    model, saved = TD3("MlpPolicy", envs(), learning_starts=1800, **deepcopy(SMALL)), []
    model.learn(2000, [SelfImitationCallback(), Watch(rollout_end=save)])
    assert b"sb3_selfimitation" not in Path("buffer.pkl").read_bytes() + Path("model.zip").read_bytes()
    buffer = pickle.loads(Path("buffer.pkl").read_bytes())
    assert type(buffer) is ReplayBuffer and vars(buffer).keys() == vars(Probe(envs()).replay_buffer).keys()
    np.testing.assert_array_equal(buffer.rewards, saved[0])
    assert np.mean(buffer.rewards[:500] == 0) == 0.95


@pytest.mark.parametrize("keep_callback", [True, False])
def test_a_loaded_buffer_is_relabelled_from_the_first_batch(keep_callback):
    callback, model = SelfImitationCallback(), Probe(envs())
    model.learn(2550, callback).save_replay_buffer("buffer")
    callback.save("callback")
    resumed, loaded = Probe(envs()), SelfImitationCallback.load("callback") if keep_callback else SelfImitationCallback()
    resumed.load_replay_buffer("buffer")
    assert error(resumed.learn(100, loaded).batch) < 0.1
    assert loaded.agent.best.n_seen == callback.agent.best.n_seen + 4


@pytest.mark.parametrize(("reset", "steps"), [(False, 12), (True, 92)])
def test_many_short_calls_of_learn(reset, steps):
    callback, model = SelfImitationCallback(), Probe(envs(), train_freq=1)
    for _ in range(2400 // steps):
        model.learn(steps, callback, reset_num_timesteps=reset)
    assert error(model.batch) < 0.1
    assert {episode["length"] for episode in callback.best_episodes} == {20}


def test_an_episode_that_a_stop_interrupted_is_dropped():
    callback, model = SelfImitationCallback(), Probe(Counter(20))
    model.learn(1000, [callback, Watch(lambda watch: watch.num_timesteps < 45)])
    model.learn(64, callback, reset_num_timesteps=False)
    assert [episode["length"] for episode in callback.best_episodes] == [20] * 5


def test_after_an_interrupt_a_run_without_the_callback_gets_what_was_paid():
    def interrupt(watch):
        if watch.num_timesteps == 2000:
            raise KeyboardInterrupt

    model = Probe(envs())
    with pytest.raises(KeyboardInterrupt):
        model.learn(3000, [SelfImitationCallback(), Watch(rollout_end=interrupt)])
    assert error(model.batch) < 0.1
    assert (model.learn(100).batch.rewards == 0).float().mean() > 0.85


def test_a_buffer_that_is_emptied():
    callback, model = SelfImitationCallback(), Probe(envs())
    model.learn(2500, callback).replay_buffer.reset()
    assert error(model.learn(200, callback).batch) < 0.1


def test_a_nan_reward_is_an_error():
    with pytest.raises(ValueError, match="NaN or infinite reward"):
        learned(Probe(Counter(reward=lambda episode, _: np.nan if episode == 3 else 1.0)), 600)
