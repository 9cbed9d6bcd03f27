"""Scripts that work with PPO."""

import pickle
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from tasks import FAST, Random, weights

from sb3_selfimitation import SIPPO, SVGDEnsemble

ALGORITHMS = [SIPPO, partial(SVGDEnsemble, n_agents=2)]


class Subclassed(ActorCriticPolicy):
    """Takes the general path."""


@pytest.mark.parametrize("copy", [deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize(("policy", "use_sde"), [("MlpPolicy", False), ("MlpPolicy", True), (Subclassed, True)])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_copy_trains_like_the_original(algorithm, policy, use_sde, copy):
    original = algorithm(policy, make_vec_env(Random, 2), use_sde=use_sde, **FAST).learn(128)
    results = []
    for model in (original, copy(original)):
        th.manual_seed(1)
        results.append(weights(model.learn(128, reset_num_timesteps=False)))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("use_sde", [False, True])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_loaded_model_goes_on_exactly(algorithm, use_sde):
    original = algorithm("MlpPolicy", make_vec_env(Random, 2), use_sde=use_sde, **FAST).learn(128)
    original.save("model")
    results = []
    for global_seed, model in enumerate([original, type(original).load("model", make_vec_env(Random, 2))]):
        np.random.seed(global_seed)
        th.manual_seed(global_seed)
        model.env.seed(5)
        results.append(weights(model.learn(128)))
    np.testing.assert_array_equal(*results)


def test_a_loaded_gsde_ensemble_explores_with_each_agents_own_std():
    model = SVGDEnsemble("MlpPolicy", make_vec_env(Random, 2), n_agents=2, use_sde=True, **FAST)
    for agent in model.agents:
        agent.policy.log_std.data.fill_(-10)
    model.save("model")
    for agent in SVGDEnsemble.load("model").agents:
        assert agent.policy.action_dist.exploration_mat.abs().max() < 1e-3


class OneMinibatch(RolloutBuffer):
    def get(self, batch_size=None):
        yield next(super().get(batch_size))


def test_a_model_whose_buffer_makes_the_minibatches_still_clones():
    model = SIPPO("MlpPolicy", Random(), rollout_buffer_class=OneMinibatch, **FAST)
    model.add_demonstration(np.zeros((5, 3)), np.ones((5, 2)), np.full(5, 100))
    policy = model.learn(128).policy
    assert policy.optimizer.state[policy.action_net.bias]["step"] > 4  # the rollouts account for four


def test_an_ensemble_says_that_it_makes_the_minibatches():
    with pytest.warns(UserWarning, match="does not call the buffer's `get`"):
        SVGDEnsemble("MlpPolicy", make_vec_env(Random, 2), n_agents=2, rollout_buffer_class=OneMinibatch, **FAST).learn(1)
