"""The stack's distributions against SB3's own and autograd."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from tasks import FAST, Random, Watch

from sb3_selfimitation import SIPPO
from sb3_selfimitation.engine.general import GeneralNetworks
from sb3_selfimitation.engine.stacked import StackedNetworks
from sb3_selfimitation.engine.stock import can_stack

BOX, GSDE = spaces.Box(-1, 1, (2,)), {"use_sde": True, "log_std_init": -1}
CASES = {
    "Gaussian": (ActorCriticPolicy, BOX, {}),
    "gSDE": (ActorCriticPolicy, BOX, GSDE),
    "gSDE, one std per feature": (ActorCriticPolicy, BOX, GSDE | {"full_std": False}),
    "gSDE, expln": (ActorCriticPolicy, BOX, GSDE | {"use_expln": True, "log_std_init": 0}),
    "gSDE, squashed": (ActorCriticPolicy, BOX, GSDE | {"squash_output": True, "log_std_init": -2}),
    "Discrete": (ActorCriticPolicy, spaces.Discrete(4), {}),
    "MultiDiscrete": (ActorCriticPolicy, spaces.MultiDiscrete([3, 1, 5]), {}),
    "MultiBinary": (ActorCriticPolicy, spaces.MultiBinary(3), {}),
    "masked Discrete": (MaskableActorCriticPolicy, spaces.Discrete(4), {}),
    "masked MultiDiscrete": (MaskableActorCriticPolicy, spaces.MultiDiscrete([3, 2, 5]), {}),
    "masked MultiBinary": (MaskableActorCriticPolicy, spaces.MultiBinary(3), {}),
}


def two_agents(case, batch_size, alike):
    """Their networks, and observations and masks for them. If ``alike``, each agent's rows are all the same."""
    kind, space, kwargs = CASES[case]
    th.manual_seed(0)
    policies = [kind(spaces.Box(-1, 1, (3,)), space, lambda _: 1e-3, net_arch=[5], **kwargs) for _ in range(2)]
    for weights in (weights for policy in policies for weights in policy.parameters()):
        weights.data += 0.4 * th.randn_like(weights)
    assert can_stack(*policies)
    rng, n_rows, masks = np.random.default_rng(0), 1 if alike else batch_size, None
    observations = rng.normal(size=(2, n_rows, 3)).astype(np.float32).repeat(batch_size // n_rows, axis=1)
    if kind is MaskableActorCriticPolicy:
        draws = [rng.random((2, n_rows, count)) for count in getattr(policies[0].action_dist, "action_dims", [4])]
        masks = np.concatenate([part > 0.5 * part.max(-1, keepdims=True) for part in draws], -1)
        masks = masks.repeat(batch_size // n_rows, axis=1)
        assert not masks.all()
    networks = StackedNetworks(policies), GeneralNetworks(policies)
    for each in networks:
        each.start_rollout([np.random.default_rng(seed) for seed in range(2)], 1, batch_size)
    return networks, observations, masks


@pytest.mark.parametrize("case", CASES)
def test_gradients_equal_autograds(case):
    networks, observations, masks = two_agents(case, 16, alike=False)
    actions = networks[0].act(observations, masks).reshape(2, 16, -1)
    d_log_prob = np.random.default_rng(1).normal(size=(2, 16)).astype(np.float32)
    ours, torchs = ([*each.evaluate(observations, actions, masks), each.actor_gradient(d_log_prob, -0.7)] for each in networks)
    for own, expected in zip(ours, torchs, strict=True):
        np.testing.assert_allclose(np.broadcast_to(own, expected.shape), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_samples_follow_the_policy(case):
    networks, observations, masks = two_agents(case, 8000, alike=True)
    ours, torchs = (each.act(observations, masks).reshape(2, 8000, -1) for each in networks)
    spread = torchs.std(1)
    assert (abs(ours.mean(1) - torchs.mean(1)) <= 0.07 * spread).all()
    np.testing.assert_allclose(ours.std(1), spread, rtol=0.07)
    assert (networks[1].evaluate(observations, ours, masks)[1] > -30).all()  # none is illegal


def gsde_actions(callback=None, **kwargs):
    env = make_vec_env(Random, 2, env_kwargs={"observation_space": spaces.Box(1, 1, (3,))})
    model = SIPPO("MlpPolicy", env, use_sde=True, imitation_coef=0, redistribute=False, **FAST | kwargs)
    return model.learn(1, callback).rollout_buffer.actions


def steps_with_new_noise(actions):
    return (1 + np.flatnonzero(abs(np.diff(actions, axis=0)).max((1, 2)) > 1e-5)).tolist()


@pytest.mark.filterwarnings("ignore:.*Box")
@pytest.mark.parametrize(("frequency", "expected"), [(-1, []), (10, [10, 20, 30])])
def test_gsde_keeps_each_envs_noise_until_it_is_due(frequency, expected):
    actions = gsde_actions(sde_sample_freq=frequency)
    assert steps_with_new_noise(actions) == expected
    assert not np.allclose(actions[:, 0], actions[:, 1])


@pytest.mark.filterwarnings("ignore:.*Box")
def test_a_callback_can_draw_new_gsde_noise():
    redraw = Watch(lambda callback: callback.n_calls != 7 or callback.model.policy.reset_noise(2))
    assert steps_with_new_noise(gsde_actions(redraw)) == [7]
