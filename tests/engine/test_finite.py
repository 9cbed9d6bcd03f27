import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from tasks import FAST, Watch, weights

from sb3_selfimitation import SIPPO, SVGDEnsemble
from sb3_selfimitation.engine.mlp import Perceptron

PLAIN = FAST | {"imitation_coef": 0, "redistribute": False}


class Subclassed(ActorCriticPolicy):
    """Takes the general path."""


def assert_finite(model):
    for agent in getattr(model, "agents", [model]):
        states = [value for state in agent.policy.optimizer.state.values() for value in state.values()]
        assert all(tensor.isfinite().all() for tensor in (*agent.policy.parameters(), *states))


@pytest.mark.filterwarnings("ignore:.*encountered in")
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("optimizer", [th.optim.Adam, th.optim.RMSprop])
@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
@pytest.mark.parametrize("algorithm", [SIPPO, SVGDEnsemble])
def test_a_bad_minibatch_is_skipped_and_the_others_train(algorithm, policy, optimizer, bad):
    kwargs = PLAIN | {"policy_kwargs": {"optimizer_class": optimizer}} | ({"n_agents": 2} if algorithm is SVGDEnsemble else {})
    model = algorithm(policy, make_vec_env("CartPole-v1", 2), **kwargs)
    before = weights(model)
    with pytest.warns(RuntimeWarning, match="gradient was skipped"):
        model.learn(1, Watch(rollout_end=lambda _: model.rollout_buffer.returns[0, :1].fill(bad)))
    assert_finite(model)
    assert not np.array_equal(weights(model), before)


@pytest.mark.parametrize("optimizer", [th.optim.Adam, th.optim.RMSprop])
@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
def test_an_update_that_diverges_is_undone(policy, optimizer):
    kwargs = {"batch_size": 32, "policy_kwargs": {"optimizer_class": optimizer, "optimizer_kwargs": {"eps": 0}}}
    model = SIPPO(policy, "CartPole-v1", **PLAIN | kwargs, vf_coef=0)  # the critic's step is 0 / 0
    before = weights(model)
    with pytest.warns(RuntimeWarning, match="update was undone"):
        model.learn(64)
    assert_finite(model)
    np.testing.assert_array_equal(weights(model), before)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("inputs", "upstream"), [(np.nan, 1), (np.inf, 1), (1, np.inf), (1, 1e30)])
def test_a_perceptron_skips_a_bad_step(inputs, upstream):
    network = Perceptron(2, 1, np.random.default_rng(0))
    for x, slope in ((1, 1), (inputs, upstream), (1, 1)):
        network(np.full((4, 2), x, np.float32))
        network.descend(np.full((4, 1), slope, np.float32))
    adam = network.optimizer
    assert adam.steps == [2] and np.isfinite([adam.parameters, adam.mean, adam.square]).all()
