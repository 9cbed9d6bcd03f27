"""From one rollout, the stacked path, the general path and SB3's own PPO reach the same weights."""

from copy import deepcopy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import NatureCNN
from tasks import FAST, Random, weights
from torch import nn

from sb3_selfimitation import SIPPO
from sb3_selfimitation.engine.general import GeneralNetworks
from sb3_selfimitation.engine.stacked import StackedNetworks


class Subclassed(ActorCriticPolicy):
    """The same network, but not one that the stack may assume it knows."""


CASES = {
    "defaults": {},
    "uneven minibatches": {"batch_size": 21, "ent_coef": 0.05, "clip_range_vf": 0.01, "learning_rate": 3e-3},
    "target_kl": {"target_kl": 1e-3, "learning_rate": 3e-3, "normalize_advantage": False},
    "relu": {"policy_kwargs": {"activation_fn": nn.ReLU, "net_arch": {"pi": [8], "vf": [16, 8, 4]}}},
    "leaky relu": {"policy_kwargs": {"activation_fn": nn.LeakyReLU}, "clip_range": 0.01},
    "elu": {"policy_kwargs": {"activation_fn": nn.ELU}, "max_grad_norm": 1e3},
    "linear": {"policy_kwargs": {"net_arch": []}},
    "rmsprop": {"policy_kwargs": {"optimizer_class": th.optim.RMSprop, "optimizer_kwargs": {"eps": 1e-4}}},
    "weight decay": {"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1, "eps": 1e-5}}},
}


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("policy", "path"), [("MlpPolicy", StackedNetworks), (Subclassed, GeneralNetworks)])
def test_update_equals_ppo(env_id, case, policy, path):
    assert_updates_like_ppo(env_id, policy, path, CASES[case])


def gsde(**policy_kwargs):
    return spaces.Box(-1, 1, (2,)), {"use_sde": True, "policy_kwargs": policy_kwargs}


DISTRIBUTIONS = {
    "gSDE": gsde(),
    "gSDE, one std per feature": gsde(full_std=False),
    "gSDE, expln above 0": gsde(use_expln=True, log_std_init=0.5),
    "gSDE, expln below 0": gsde(use_expln=True, log_std_init=-0.5),
    "gSDE, squashed": gsde(squash_output=True, log_std_init=-2),
    "gSDE, linear": gsde(net_arch=[]),
    "MultiDiscrete": (spaces.MultiDiscrete([3, 1, 5, 2]), {}),
    "MultiBinary": (spaces.MultiBinary(4), {}),
}


@pytest.mark.parametrize("case", DISTRIBUTIONS)
def test_each_distribution_updates_like_ppo(case):
    space, kwargs = DISTRIBUTIONS[case]
    kwargs = kwargs | {"ent_coef": 0.3, "learning_rate": 2e-3}
    assert_updates_like_ppo(lambda: Random(action_space=space), "MlpPolicy", StackedNetworks, kwargs)


class Viewing(NatureCNN):
    def forward(self, images):
        return self.linear(self.cnn[:-1](images).view(len(images), -1))


def with_batch_norm(space):
    extractor = NatureCNN(space)
    extractor.cnn.insert(1, nn.BatchNorm2d(32))
    return extractor


def with_padding(space):
    extractor = NatureCNN(space)
    extractor.cnn[0] = nn.Conv2d(4, 32, 8, 4, padding=1)
    return extractor


IMAGE = spaces.Box(0, 255, (4, 44, 44), np.uint8)


@pytest.mark.parametrize(
    ("policy", "space", "extractor"),
    [
        ("CnnPolicy", IMAGE, {}),
        ("CnnPolicy", spaces.Box(0, 255, (1, 39, 46), np.uint8), {}),
        ("CnnPolicy", IMAGE, {"features_extractor_class": with_padding}),
        ("CnnPolicy", IMAGE, {"share_features_extractor": False}),
        ("CnnPolicy", spaces.Box(0, 1, (4, 44, 44)), {"normalize_images": False}),
        ("CnnPolicy", IMAGE, {"features_extractor_class": Viewing}),
        ("CnnPolicy", IMAGE, {"features_extractor_class": with_batch_norm}),
        ("MultiInputPolicy", spaces.Dict(image=IMAGE, grid=spaces.Box(0, 1, (2, 3, 2))), {}),
    ],
)
def test_images_update_like_ppo(policy, space, extractor, monkeypatch):
    monkeypatch.setattr("sb3_selfimitation.engine.images._VALUES_PER_THREAD", 50_000)  # several passes, of uneven size
    kwargs = {"n_epochs": 1, "learning_rate": 1e-5, "policy_kwargs": extractor}
    assert_updates_like_ppo(lambda: Random(space), policy, GeneralNetworks, kwargs)


def assert_updates_like_ppo(env, policy, path, kwargs):
    kwargs = {"n_steps": 32, "batch_size": 16, "n_epochs": 3, "seed": 0, "device": "cpu"} | kwargs
    ours = SIPPO(policy, make_vec_env(env, 2), imitation_coef=0, redistribute=False, **kwargs)
    stock = PPO(policy, make_vec_env(env, 2), **kwargs)
    assert type(ours._networks()) is path
    ours.set_logger(Logger(None, []))
    _, callback = stock._setup_learn(64)
    for seed in range(2):  # the second update starts from the optimiser state that the first one left
        stock.collect_rollouts(stock.env, callback, stock.rollout_buffer, 32)
        ours.rollout_buffer = deepcopy(stock.rollout_buffer)
        for model in (stock, ours):
            np.random.seed(seed)
            model.train()
        np.testing.assert_allclose(ours.policy.parameters_to_vector(), stock.policy.parameters_to_vector(), atol=2e-5)
        for own, theirs in zip(ours.policy.parameters(), stock.policy.parameters(), strict=True):
            np.testing.assert_allclose(own.grad, theirs.grad, rtol=1e-3, atol=1e-4)
        assert ours.logger.name_to_value.keys() == stock.logger.name_to_value.keys()
        for key, value in stock.logger.name_to_value.items():
            assert ours.logger.name_to_value[key] == pytest.approx(value, rel=2e-3, abs=1e-5), key


def test_a_dict_of_vectors_is_stacked_and_equals_ppo():
    space = spaces.Dict(z=spaces.Box(-1, 1, (2, 2)), key=spaces.Discrete(3), dials=spaces.MultiDiscrete([2, 3]))
    ours = SIPPO("MultiInputPolicy", Random(space), imitation_coef=0, redistribute=False, **FAST)
    stock = PPO("MultiInputPolicy", Random(space), **FAST)
    assert type(ours._networks()) is StackedNetworks
    np.random.seed(0)
    ours.learn(32)
    stock.rollout_buffer = ours.rollout_buffer
    stock.set_logger(Logger(None, []))
    np.random.seed(0)
    stock.train()
    np.testing.assert_allclose(weights(ours), weights(stock), atol=1e-5)
