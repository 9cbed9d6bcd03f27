"""What a user's wrappers, callbacks and buffers do to the rewards counts as it does with PPO."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecNormalize
from tasks import FAST, Counter, Random, Watch, weights

from sb3_selfimitation import SIPPO, SelfImitationCallback, SVGDEnsemble
from sb3_selfimitation.envs import EpisodicReward


@pytest.fixture(params=["SIPPO", "SVGDEnsemble", "callback first", "callback last"])
def train(request):
    """Gives the model and its best episodes."""

    def run(env, steps, *callbacks, **kwargs):
        ours = SelfImitationCallback()
        algorithm, callbacks = {
            "SIPPO": (SIPPO, [*callbacks]),
            "SVGDEnsemble": (partial(SVGDEnsemble, n_agents=2), [*callbacks]),
            "callback first": (PPO, [ours, *callbacks]),
            "callback last": (PPO, [*callbacks, ours]),
        }[request.param]
        model = algorithm("MlpPolicy", env, **FAST | kwargs).learn(steps, callbacks)
        return model, (ours if algorithm is PPO else model).best_episodes

    return run


class Edit(VecEnvWrapper):
    def __init__(self, venv, rewards=lambda rewards: rewards, observations=lambda observations: observations, space=None):
        super().__init__(venv, space)
        self.rewards, self.observations = rewards, observations

    def reset(self):
        return self.observations(self.venv.reset())

    def step_wait(self):
        observations, rewards, *rest = self.venv.step_wait()
        return self.observations(observations), self.rewards(rewards), *rest


def counters(reward=lambda *_: 0.0):
    return make_vec_env(partial(Counter, reward=reward), 2)


def assert_rewards(episodes, expected):
    assert episodes
    for episode in episodes:
        np.testing.assert_allclose(episode["rewards"], expected, atol=1e-4)


def test_a_bonus_outside_vec_normalize(train):
    assert_rewards(train(Edit(VecNormalize(counters()), lambda rewards: rewards + 2), 128)[1], 2)


def test_a_reward_taken_away_outside_vec_normalize_stays_away_even_if_it_was_clipped(train):
    env = VecNormalize(counters(lambda _, step: 1000.0 * (step == 10)), clip_reward=0.1)
    assert_rewards(train(Edit(env, np.zeros_like), 128)[1], 0)


def test_a_callback_that_replaces_each_reward(train):
    def replace(callback):
        callback.locals["rewards"][:] = 3

    assert_rewards(train(counters(lambda *_: 7.0), 128, Watch(replace))[1], 3)


def test_a_callback_that_writes_into_earlier_steps(train):
    def add(callback):
        if (buffer := callback.model.rollout_buffer).pos:
            buffer.rewards[buffer.pos - 1] += 5

    assert_rewards(train(counters(), 64, Watch(add))[1], 5)


def test_a_reward_that_a_callback_makes_infinite_raises(train):
    def spoil(callback):
        callback.locals["rewards"][1] = np.inf

    with pytest.raises(ValueError, match=r"Env 1 .* reward"), np.errstate(invalid="ignore"):
        train(counters(), 64, Watch(spoil))


def test_a_buffers_own_advantages_stay(train):
    class Own(RolloutBuffer):
        def compute_returns_and_advantage(self, *args, **kwargs):
            super().compute_returns_and_advantage(*args, **kwargs)
            self.advantages[:] = self.actions[..., 0]

    buffer = train(make_vec_env(Random, 2), 1280, rollout_buffer_class=Own)[0].rollout_buffer
    np.testing.assert_array_equal(buffer.advantages.ravel(), buffer.actions[..., 0].ravel())


def late_cart_poles(wrapper=lambda env: env):
    return make_vec_env(lambda: wrapper(EpisodicReward(gym.make("CartPole-v1"))), 2)


def test_a_wrapper_that_leaves_the_terminal_observation(train):
    env = Edit(late_cart_poles(), observations=lambda rows: np.tile(rows, 2), space=gym.spaces.Box(-np.inf, np.inf, (8,)))
    assert train(env, 1024)[1][0]["observations"].shape[1] == 8


def test_a_nan_that_only_a_terminal_observation_holds(train):
    class Blank(gym.Wrapper):
        def step(self, action):
            observation, reward, terminated, *rest = self.env.step(action)
            return observation * np.nan if terminated else observation, reward, terminated, *rest

    assert np.isfinite(weights(train(late_cart_poles(Blank), 1024)[0])).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_saturated_sensor(train):
    def saturate(rows):
        return np.where(rows == 5, np.finfo(np.float32).max, rows)

    model, _ = train(Edit(counters(lambda episode, step: episode % 3 * (step == 10)), observations=saturate), 2048)
    assert np.isfinite(weights(model)).all()
    assert np.isfinite(model.rollout_buffer.advantages).all()


@pytest.mark.parametrize("vec_env", [DummyVecEnv, partial(SubprocVecEnv, start_method="fork")])
@pytest.mark.filterwarnings("ignore:Evaluation environment")
def test_an_evaluation_on_the_training_env_splices_no_episodes(train, vec_env):
    env = vec_env([Counter, Counter])
    _, episodes = train(env, 256, EvalCallback(env, eval_freq=25, n_eval_episodes=2, verbose=0))
    env.close()
    assert episodes
    for episode in episodes:
        np.testing.assert_array_equal(episode["observations"][:, 2], range(10))


def test_our_file_opens_in_ppo_and_takes_the_callback():
    SIPPO("MlpPolicy", "CartPole-v1", **FAST).save("model")
    PPO.load("model", gym.make("CartPole-v1")).learn(128, callback := SelfImitationCallback())
    assert callback.best_episodes


def test_the_critics_targets_do_not_depend_on_the_moments_imitation_coef():
    def targets(coef):
        env = counters(lambda episode, step: 1000.0 * episode * (step == 10))
        return SIPPO("MlpPolicy", env, redistribute=False, imitation_coef=coef, **FAST).learn(64).rollout_buffer.returns

    np.testing.assert_array_equal(targets(lambda _: 0.0), targets(0.3))
    assert np.abs(targets(0.3)).max() < 20


def test_an_ensembles_agent_keeps_the_scale_of_its_rewards_when_saved_alone():
    SVGDEnsemble("MlpPolicy", counters(lambda *_: 1000.0), n_agents=2, **FAST).learn(128).best_agent.save("agent")
    assert np.abs(SIPPO.load("agent", counters(lambda *_: 1000.0)).learn(64).rollout_buffer.returns).max() < 100
