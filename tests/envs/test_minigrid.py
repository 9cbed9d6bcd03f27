import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from tasks import Random

from sb3_selfimitation.envs import OneHotView


def test_each_cell_sets_the_bits_of_its_object_colour_and_state():
    env = OneHotView(Random(spaces.Dict(image=spaces.Box(0, 255, (2, 1, 3), np.uint8))))
    bits = env.observation({"image": np.array([[[4, 1, 2]], [[10, 5, 0]]], np.uint8)})
    assert bits in env.observation_space
    assert np.flatnonzero(bits).tolist() == [4, 11 + 1, 17 + 2, 20 + 10, 31 + 5, 37 + 0]


def test_it_matches_minigrids_own_coding():
    wrappers = pytest.importorskip("minigrid.wrappers")
    ours, theirs = (wrap(gym.make("MiniGrid-KeyCorridorS3R3-v0")) for wrap in (OneHotView, wrappers.OneHotPartialObsWrapper))
    for seed in range(20):
        assert np.array_equal(ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0]["image"].ravel())


def test_other_observations_are_refused():
    with pytest.raises(ValueError, match="MiniGrid's own observations"):
        OneHotView(gym.make("CartPole-v1"))
