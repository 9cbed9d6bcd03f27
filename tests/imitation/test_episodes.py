from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from tasks import FAST, Counter, Watch

from sb3_selfimitation import SIPPO
from sb3_selfimitation.experience.episodes import GrowingEpisode
from sb3_selfimitation.experience.normalization import Normalization
from sb3_selfimitation.imitation.best_episodes import RECENT_EPISODES, BestEpisodes
from sb3_selfimitation.imitation.paper import PaperEpisodes


def assert_whole(episode, length):
    tag, number, _ = episode["observations"][0]
    np.testing.assert_array_equal(episode["observations"], [[tag, number, step] for step in range(length)])
    assert episode["total_reward"] == number * length
    assert np.abs(episode["actions"]).max() <= np.float32(0.1)


@pytest.mark.parametrize("vec_env", [DummyVecEnv, partial(SubprocVecEnv, start_method="fork")])
def test_long_episodes_are_stored_whole_raw_and_unmixed(vec_env):
    lengths = (70, 85, 45)
    env = VecNormalize(vec_env([partial(Counter, length, tag) for tag, length in enumerate(lengths)]))
    episodes = SIPPO("MlpPolicy", env, n_best_episodes=20, **FAST).learn(3 * 192).best_episodes
    env.close()
    assert len(episodes) == 2 + 2 + 4
    for episode in episodes:
        assert_whole(episode, lengths[int(episode["observations"][0, 0])])


@given(lengths=st.lists(st.integers(1, 25), min_size=1, max_size=3), n_steps=st.integers(2, 12))
def test_assembly_with_any_lengths(lengths, n_steps):
    env = DummyVecEnv([partial(Counter, length, tag) for tag, length in enumerate(lengths)])
    kwargs = FAST | {"n_steps": n_steps, "batch_size": n_steps, "imitation_coef": 0, "redistribute": False}
    episodes = SIPPO("MlpPolicy", env, n_best_episodes=200, **kwargs).learn(3 * n_steps * len(lengths)).best_episodes
    assert len(episodes) == sum(3 * n_steps // length for length in lengths)
    for episode in episodes:
        assert_whole(episode, lengths[int(episode["observations"][0, 0])])


@pytest.mark.parametrize("reset", [True, False])
def test_an_interrupted_episode_is_not_spliced(reset):
    model = SIPPO("MlpPolicy", Counter(50), **FAST)
    model.learn(1000, Watch(lambda callback: callback.num_timesteps < 45))
    model.learn(200, reset_num_timesteps=reset)
    assert model.best_episodes
    for episode in model.best_episodes:
        assert_whole(episode, 50)


def test_an_episode_is_not_spliced_across_a_reset_by_the_user():
    model = SIPPO("MlpPolicy", Counter(50), **FAST).learn(32)
    model.env.reset()
    episodes = model.learn(200, reset_num_timesteps=False).best_episodes
    assert episodes
    for episode in episodes:
        assert_whole(episode, 50)


def test_an_episode_can_span_several_calls_of_learn():
    model = SIPPO("MlpPolicy", Counter(80), **FAST)
    for _ in range(3):
        model.learn(32, reset_num_timesteps=False)
    assert_whole(model.best_episodes[0], 80)


@pytest.mark.parametrize("stack_outside", [True, False])
def test_raw_observations_under_frame_stacking(stack_outside):
    env = DummyVecEnv([Counter])
    env = VecFrameStack(VecNormalize(env), 2) if stack_outside else VecNormalize(VecFrameStack(env, 2))
    model = SIPPO("MlpPolicy", env, **FAST).learn(64)
    np.testing.assert_allclose(model.best_episodes[0]["observations"][:, -1], np.arange(10), atol=1e-4)
    normalization = Normalization(env)
    np.testing.assert_allclose(normalization.to_policy(normalization.latest_raw(model._last_obs)), model._last_obs, atol=1e-4)


@given(pieces=st.lists(st.integers(1, 40), min_size=1, max_size=12), limit=st.integers(1, 30))
def test_past_the_limit_an_even_sample_is_kept(pieces, limit):
    growing, start = GrowingEpisode(max_bytes=limit * 16), 0
    for size in pieces:
        steps = np.arange(start, start + size, dtype=np.float32)[:, None]
        growing.extend(steps, steps, np.ones(size))
        start += size
    episode = growing.finish()
    assert len(episode["actions"]) <= limit
    assert episode["total_reward"] == episode["length"] == start
    np.testing.assert_array_equal(episode["observations"][:, 0], np.arange(0, start, episode["stride"]))


def test_training_goes_on_within_the_limit_when_no_episode_ends():
    model = SIPPO("MlpPolicy", Counter(length=-1), **FAST)
    model._agent.storage_bytes = 11 * 24 * 50  # 50 steps for each of ten stored episodes and one unfinished
    model.learn(1000)
    assert model.num_timesteps >= 1000
    assert 25 <= len(model._agent.assembler._unfinished[0].finish()["actions"]) <= 50


def episode(total, tag=0, length=1):
    growing = GrowingEpisode(1 << 20)
    growing.extend(np.full((length, 1), tag, np.float32), np.zeros((length, 1)), np.full(length, total / length))
    return growing


def filled(returns, capacity=3):
    buffer = BestEpisodes(capacity)
    for tag, total in enumerate(returns):
        buffer.add([episode(total, tag)])
    return buffer


@given(returns=st.lists(st.integers(-5, 5), min_size=1, max_size=40), shift=st.integers(-1000, 1000))
def test_ranking_ties_and_weights(returns, shift):
    buffer = filled(returns)
    expected = sorted(enumerate(returns), key=lambda pair: (-pair[1], -pair[0]))[:3]
    assert [(stored["observations"][0, 0], stored["total_reward"]) for stored in buffer.episodes] == expected
    margins = np.array([max(total - np.mean(returns), 0) for _, total in expected])
    np.testing.assert_allclose(buffer.weights(), margins / (margins.sum() or 1))
    np.testing.assert_allclose(filled([total + shift for total in returns]).weights(), buffer.weights(), atol=1e-9)


def test_a_lucky_episode_leaves_but_a_rare_success_stays():
    assert filled([3] + [-1, 1] * RECENT_EPISODES).returns.max() == 1
    rare = filled([1] + [0] * 3 * RECENT_EPISODES)
    assert rare.returns.max() == 1
    assert set(rare.sample(50, np.random.default_rng(0))[0].ravel()) == {0}


def test_the_published_ranking():
    buffer = PaperEpisodes(3)
    buffer.add([episode(10, length=10), episode(12, length=20), episode(11, length=2)])
    assert list(buffer.returns.round()) == [12, 11, 10]
    np.testing.assert_allclose(buffer.weights(), np.array([12, 11, 10]) / 33, atol=1e-6)
