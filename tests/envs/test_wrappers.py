import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from tasks import Counter

from sb3_selfimitation.envs import DelayedReward, EpisodicReward, MaskedReward

REWARDS = st.lists(st.floats(-100, 100), min_size=1, max_size=30)


def play(env, actions=None, seed=0):
    env.reset(seed=seed)
    steps = []
    while not steps or not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(np.zeros(env.action_space.shape, np.float32) if actions is None else actions(len(steps))))
    return steps


def paying(rewards):
    return Counter(len(rewards), reward=lambda _, step: rewards[step - 1])


@given(REWARDS)
def test_episodic_pays_the_sum_at_the_end(rewards):
    env = EpisodicReward(paying(rewards))
    env.reset()
    env.step(None)  # an abandoned episode leaves nothing owed
    steps = play(env)
    assert [step[1] for step in steps] == pytest.approx([0] * (len(rewards) - 1) + [sum(rewards)])
    assert steps[-1][2:4] == (False, True)


@given(REWARDS, st.integers(1, 12))
def test_delayed_pays_each_window(rewards, delay):
    paid = [step[1] for step in play(DelayedReward(paying(rewards), delay))]
    for start in range(0, len(rewards), delay):
        window = rewards[start : start + delay]
        assert paid[start : start + delay] == pytest.approx([0] * (len(window) - 1) + [sum(window)])


@given(REWARDS, st.floats(0, 1))
def test_masked_pays_the_reward_or_nothing(rewards, mask_prob):
    env = MaskedReward(paying(rewards), mask_prob)
    steps = play(env)
    assert all(step[1] in (0, reward) for step, reward in zip(steps, rewards, strict=True))
    assert steps[-1][4]["true_return"] == pytest.approx(sum(rewards))
    assert [step[1] for step in play(env)] == [step[1] for step in steps]


def test_masking_rate():
    assert np.mean([step[1] for step in play(MaskedReward(paying([1.0] * 5000)))]) == pytest.approx(0.1, abs=0.02)


def test_an_episodic_id_pays_at_its_time_limit():
    actions = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    dense, episodic = (
        play(gym.make(f"{form}Swimmer-v5", max_episode_steps=20), actions.__getitem__) for form in ("", "Episodic")
    )
    assert episodic[-1][1] == pytest.approx(sum(step[1] for step in dense))


def test_sparse_pays_for_speed_only_past_the_threshold():
    for threshold, pays in ((1.0, False), (-1.0, True)):
        for obs, reward, _, _, info in play(gym.make("SparseHopper-v5", threshold=threshold)):
            assert obs[0] == info["x_position"]
            assert reward == pytest.approx(pays * info["x_velocity"] + info["reward_survive"] + info["reward_ctrl"])


def test_maze():
    env = gym.make("DeceptiveMaze-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    up = play(env, lambda _: np.array([0, 5]))
    assert len(up) == 250
    assert 0.43 <= up[-1][0][1] < 0.45
    near = play(env, lambda t: np.array([t < 12, 0]))
    far = play(env, lambda t: np.array((1, 0.45) if t < 30 else (0, 1) if t < 52 else (-1, 0) if t < 80 else (0, 0)))
    assert (near[-1][1], far[-1][1]) == (1, 10)
    assert env.render().shape == (256, 256, 3)


@pytest.mark.parametrize(("wrapper", "name", "value"), [(DelayedReward, "delay", 0), (MaskedReward, "mask_prob", -0.1)])
def test_wrong_arguments_are_named(wrapper, name, value):
    with pytest.raises(ValueError, match=name):
        wrapper(Counter(), **{name: value})
