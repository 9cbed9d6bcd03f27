import pickle
import tracemalloc
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from tasks import FAST, Random

from sb3_selfimitation import SIPPO
from sb3_selfimitation.engine.mlp import Perceptron
from sb3_selfimitation.functional.observations import flatten

PLAIN = FAST | {"imitation_coef": 0, "redistribute": False}


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=1),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], start=[1, 0]),
        spaces.Dict(x=spaces.Box(0, 1), key=spaces.Discrete(3, start=1)),
    ],
)
def test_an_observation_that_ppo_cannot_encode_is_an_error(space):
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    with pytest.raises(RuntimeError, match="Class values"):
        PPO(policy, Random(space), **FAST).learn(32)
    with pytest.raises(ValueError, match="out of range"):
        SIPPO(policy, Random(space), **FAST).learn(32)


def test_a_last_observation_that_nobody_reads_may_be_out_of_range():
    class Done(gym.Wrapper):
        def step(self, action):
            observation, reward, terminated, *rest = self.env.step(action)
            return 3 if terminated else observation, reward, terminated, *rest

    assert SIPPO("MlpPolicy", Done(Random(spaces.Discrete(3))), **FAST).learn(128).num_timesteps == 128


def test_a_value_out_of_range_has_no_features():
    vectors = flatten(spaces.MultiDiscrete([2, 3]), np.array([[1, 0], [2, 2], [0, -1]]), (3,))
    np.testing.assert_array_equal(vectors, [[0, 1, 1, 0, 0], [0, 0, 0, 0, 1], [1, 0, 0, 0, 0]])


@pytest.mark.parametrize("algorithm", [PPO, SIPPO])
def test_actions_count_from_zero_whatever_the_start(algorithm):
    env = gym.wrappers.TransformAction(Random(action_space=spaces.Discrete(3)), int, spaces.Discrete(3, start=1))
    assert set(algorithm("MlpPolicy", env, **FAST).learn(32).rollout_buffer.actions.ravel()) == {0, 1, 2}


@pytest.mark.parametrize("which", ["observation_space", "action_space"])
def test_a_rollout_is_never_one_hot_as_a_whole(which):
    env = make_vec_env(Random, 16, env_kwargs={which: spaces.Discrete(2000)})
    model = SIPPO("MlpPolicy", env, **PLAIN | {"n_steps": 256, "batch_size": 64, "policy_kwargs": {"net_arch": [4]}})
    tracemalloc.start()
    model.learn(1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * 16 * 256 * 2000 * 4


@pytest.mark.parametrize("copy", [deepcopy, lambda network: pickle.loads(pickle.dumps(network))])
def test_a_copy_of_a_perceptron_learns_like_the_original(copy):
    inputs = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)

    def train(network):
        for _ in range(3):
            network.descend(network(inputs) - inputs[:, :1])
        return network(inputs)

    original = Perceptron(2, 1, np.random.default_rng(0))
    before = train(original)
    twin = copy(original)
    after = train(original)
    np.testing.assert_array_equal(twin(inputs), before)
    np.testing.assert_array_equal(train(twin), after)
    assert not np.allclose(before, after)
