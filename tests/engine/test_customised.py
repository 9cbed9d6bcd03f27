"""What a user does to a policy or its optimiser has the effect that it has in PPO."""

from copy import deepcopy
from unittest.mock import patch

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from tasks import FAST, weights
from torch import nn
from torch.nn.utils import parametrizations
from torch.optim.optimizer import register_optimizer_step_pre_hook

from sb3_selfimitation import SIPPO, SVGDEnsemble

PLAIN = {"imitation_coef": 0, "redistribute": False}


def silence(parameter):
    parameter.grad.zero_()


def silence_first(optimizer, *_):
    silence(optimizer.param_groups[0]["params"][0])


def doubled_values(evaluate):
    def evaluate_actions(*args):
        values, *rest = evaluate(*args)
        return 2 * values, *rest

    return evaluate_actions


def tie(policy):
    policy.mlp_extractor.value_net[2].weight = policy.mlp_extractor.policy_net[2].weight
    policy.optimizer = th.optim.Adam(policy.parameters(), eps=1e-5)


def share_memory(policy):
    policy.mlp_extractor.value_net[2].weight.data = policy.mlp_extractor.policy_net[2].weight.data


def parametrise(policy):
    parametrizations.weight_norm(policy.action_net)
    policy.optimizer = th.optim.Adam(policy.parameters(), eps=1e-5)


def two_groups(policy):
    first, *rest = policy.parameters()
    policy.optimizer = th.optim.Adam([{"params": rest}, {"params": [first], "eps": 1.0}], eps=1e-5)


def step_only_the_critic(policy):
    policy.value_net.weight.sum().backward()
    policy.optimizer.step()


def patch_step(policy):
    step = policy.optimizer.step
    policy.optimizer.step = lambda: (step(), step())


EDITS = {
    "frozen layer": lambda policy: policy.action_net.requires_grad_(False),
    "frozen actor": lambda policy: [part.requires_grad_("value" in name) for name, part in policy.named_parameters()],
    "tensor hook": lambda policy: policy.action_net.weight.register_hook(lambda gradient: -gradient),
    "post-accumulate hook": lambda policy: policy.action_net.weight.register_post_accumulate_grad_hook(silence),
    "forward hook": lambda policy: policy.value_net.register_forward_hook(lambda _, __, values: 3 * values),
    "backward hook": lambda policy: policy.action_net.register_full_backward_hook(lambda _, inputs, __: (-inputs[0],)),
    "backward pre-hook": lambda policy: policy.action_net.register_full_backward_pre_hook(lambda _, outputs: (-outputs[0],)),
    "step hook": lambda policy: policy.optimizer.register_step_pre_hook(silence_first),
    "patched step": patch_step,
    "patched policy": lambda policy: setattr(policy, "evaluate_actions", doubled_values(policy.evaluate_actions)),
    "patched layer": lambda policy: setattr(policy.mlp_extractor.policy_net[1], "forward", th.sin),
    "patched distribution": lambda policy: setattr(policy.action_dist, "entropy", lambda: None),
    "another slope": lambda policy: setattr(policy.mlp_extractor.policy_net[1], "negative_slope", 0.5),
    "parametrisation": parametrise,
    "tied weights": tie,
    "shared memory": share_memory,
    "two groups": two_groups,
    "some weights left out": lambda policy: setattr(policy, "optimizer", th.optim.Adam(policy.mlp_extractor.parameters())),
    "partial state": step_only_the_critic,
}
EVERYWHERE = {
    "module hook": lambda: nn.modules.module.register_module_forward_hook(
        lambda module, _, output: 2 * output if type(module) is nn.Linear else None
    ),
    "step hook": lambda: register_optimizer_step_pre_hook(silence_first),
    "patched class": lambda: patch.object(
        ActorCriticPolicy, "evaluate_actions", doubled_values(ActorCriticPolicy.evaluate_actions)
    ),
}


def assert_updates_like_ppo(edit):
    kwargs = FAST | {"ent_coef": 0.1, "learning_rate": 1e-3, "policy_kwargs": {"activation_fn": nn.LeakyReLU}}
    ours, stock = SIPPO("MlpPolicy", "CartPole-v1", **kwargs | PLAIN), PPO("MlpPolicy", "CartPole-v1", **kwargs)
    ours.set_logger(Logger(None, []))
    _, callback = stock._setup_learn(32)
    for model in (ours, stock):
        edit(model.policy)
    stock.collect_rollouts(stock.env, callback, stock.rollout_buffer, 32)
    ours.rollout_buffer = deepcopy(stock.rollout_buffer)
    for model in (ours, stock):
        np.random.seed(0)
        model.train()
    np.testing.assert_allclose(weights(ours), weights(stock), atol=2e-5)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_policy_updates_like_ppo(edit):
    assert_updates_like_ppo(EDITS[edit])


@pytest.mark.parametrize("edit", EVERYWHERE)
def test_an_edit_to_all_policies_is_honoured(edit):
    with EVERYWHERE[edit]():
        assert_updates_like_ppo(lambda _: None)


def ensemble(**kwargs):
    return SVGDEnsemble("MlpPolicy", make_vec_env("CartPole-v1", 2), n_agents=2, **FAST | kwargs)


@pytest.mark.parametrize("edit", EDITS)
def test_an_ensemble_trains_with_one_edited_agent(edit):
    model = ensemble()
    EDITS[edit](model.agents[1].policy)
    before = weights(model)
    assert not np.array_equal(weights(model.learn(64)), before)


@pytest.mark.parametrize("still", [lambda part: part.register_hook(lambda g: 0 * g), lambda part: part.requires_grad_(False)])
def test_other_agents_do_not_move_a_weight_that_is_kept_still(still):
    model = ensemble()
    other, kept = (agent.policy.action_net.weight for agent in model.agents)  # the first is the captain
    still(kept)
    before = kept.detach().clone()
    model.learn(128)
    assert th.equal(kept, before) and not th.equal(other, before)


def test_a_hook_in_an_ensemble_runs_once_per_step():
    model, calls = ensemble(**PLAIN), []
    model.agents[0].policy.action_net.weight.register_hook(lambda _: calls.append(1))
    model.learn(64)
    assert len(calls) == 2


def test_layers_can_be_frozen_and_thawed():
    model = SIPPO("MlpPolicy", "CartPole-v1", **FAST)
    layer = model.policy.mlp_extractor.policy_net[0]
    for trainable in (False, True):
        before = layer.requires_grad_(trainable).weight.detach().clone()
        model.learn(64)
        assert th.equal(layer.weight, before) != trainable
