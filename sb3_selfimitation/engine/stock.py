"""Whether a policy, optimiser, buffer or callback is what its library made. The engine takes short cuts only then."""

from functools import cache

import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy, MaskableMultiInputActorCriticPolicy
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, MlpExtractor
from torch import nn
from torch.nn.modules import module as torch_module
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from sb3_selfimitation.engine.heads import HEADS
from sb3_selfimitation.engine.mlp import ACTIVATIONS

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.", "rl_zoo3.", "torch.", "sb3_selfimitation.")
_POLICIES = (ActorCriticPolicy, MultiInputActorCriticPolicy, MaskableActorCriticPolicy, MaskableMultiInputActorCriticPolicy)
_GSDE_OPTIONS = ("use_expln", "epsilon")
# What PPO calls on a policy, its layers and its distribution.
_METHODS = (
    *("__call__", "forward", "forward_actor", "forward_critic", "extract_features", "evaluate_actions", "predict_values"),
    *("obs_to_tensor", "_get_action_dist_from_latent", "reset_noise", "proba_distribution", "apply_masking", "get_actions"),
    *("sample", "log_prob", "entropy", "get_std", "get_noise", "sample_weights"),
)
_EVENTS = ("on_step", "_on_step", "_on_rollout_end", "update_locals", "update_child_locals")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_stock(owner: object, *methods: str) -> bool:
    """Whether these methods are the library's: not overridden in a subclass, and not patched on the class or the instance."""
    return all(
        name not in vars(owner) and getattr(getattr(owner, name), "__globals__", {}).get("__name__", "").startswith(_LIBRARIES)
        for name in methods
    )


def makes_own_minibatches(buffer: object) -> bool:
    """Whether a rollout buffer's ``get`` may yield anything but its shuffled rows."""
    return not is_stock(buffer, "get", "_get_samples", "swap_and_flatten", "to_torch")


def runs_user_code(callback: object) -> bool:
    """Whether a callback, or one inside it, may do more than SB3's own do: those neither read estimates nor edit weights."""
    if not isinstance(callback, BaseCallback) or not is_stock(callback, *_EVENTS):
        return True
    if isinstance(callback, CallbackList):
        return any(map(runs_user_code, callback.callbacks))
    inner = (getattr(callback, name, None) for name in ("callback", "callback_on_new_best"))
    return any(runs_user_code(each) for each in inner if each is not None)


@cache
def _methods_of(kind: type) -> list[str]:
    return [name for name in _METHODS if any(name in vars(base) for base in kind.__mro__)]


def hook_tables(policy: nn.Module) -> list[dict]:
    """Where torch keeps the hooks that run when the policy's layers do."""
    everywhere = [getattr(torch_module, f"_global{name}") for name in _HOOKS]
    return everywhere + [getattr(module, name) for module in policy.modules() for name in _HOOKS]


def is_untouched(policy: ActorCriticPolicy) -> bool:
    """Whether only the libraries' code runs in the policy's passes."""
    return (
        all(is_stock(part, *_methods_of(type(part))) for part in (*policy.modules(), policy.action_dist))  # type: ignore[arg-type]
        and not any(hook_tables(policy))
        and not any(weights._backward_hooks or weights._post_accumulate_grad_hooks for weights in policy.parameters())
    )


def is_plain_adam(optimizer: th.optim.Optimizer) -> bool:
    """Whether it is Adam without extras or hooks, and has stepped all of its parameters equally often."""
    if type(optimizer) is not th.optim.Adam or len(optimizer.param_groups) > 1 or not is_stock(optimizer, "step"):
        return False
    group = optimizer.param_groups[0]
    hooks = optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks
    return (
        not any(map(group.get, ("weight_decay", "amsgrad", "maximize", "fused", "capturable", "differentiable")))
        and not any((*hooks, _global_optimizer_pre_hooks, _global_optimizer_post_hooks))
        and len({float(optimizer.state.get(weights, {}).get("step", 0)) for weights in group["params"]}) == 1
    )


def towers(policy: ActorCriticPolicy) -> tuple[list[nn.Module], list[nn.Module]]:
    """The actor's layers and the critic's, after the features."""
    return [*policy.mlp_extractor.policy_net, policy.action_net], [*policy.mlp_extractor.value_net, policy.value_net]


def ordered_parameters(policy: ActorCriticPolicy) -> list[nn.Parameter]:
    """The actor's, then the critic's."""
    actor, critic = towers(policy)
    log_std = [policy.log_std] if hasattr(policy, "log_std") else []
    return log_std + [weights for layer in actor[::2] + critic[::2] for weights in (layer.weight, layer.bias)]  # type: ignore[misc]


def _is_plain_tower(tower: list[nn.Module], activation: type[nn.Module]) -> bool:
    defaults = activation().extra_repr()  # such as a LeakyReLU's slope
    return (
        len(tower) % 2 == 1
        and all(type(layer) is nn.Linear and layer.bias is not None for layer in tower[::2])
        and all(type(layer) is activation and layer.extra_repr() == defaults for layer in tower[1::2])
    )


def _only_flattens(extractor: nn.Module, space: spaces.Space) -> bool:
    if type(extractor) is CombinedExtractor and isinstance(space, spaces.Dict):
        parts = extractor.extractors.values()
        return all(type(part) is nn.Flatten for part in parts) and list(extractor.extractors) == list(space)
    return type(extractor) is FlattenExtractor and type(extractor.flatten) is nn.Flatten


def _is_plain_mlp(policy: ActorCriticPolicy) -> bool:
    return (
        type(policy) in _POLICIES
        and type(policy.action_dist) in HEADS
        and not getattr(policy.action_dist, "learn_features", False)
        and type(policy.mlp_extractor) is MlpExtractor
        and type(policy.mlp_extractor.policy_net) is type(policy.mlp_extractor.value_net) is nn.Sequential
        and all(
            _only_flattens(extractor, policy.observation_space)
            for extractor in {policy.features_extractor, policy.pi_features_extractor, policy.vf_features_extractor}
        )
        and policy.activation_fn in ACTIVATIONS
        and all(_is_plain_tower(tower, policy.activation_fn) for tower in towers(policy))
    )


def _trains_every_weight(policy: ActorCriticPolicy) -> bool:
    stepped = [weights for group in policy.optimizer.param_groups for weights in group["params"]]
    used = ordered_parameters(policy)
    return (
        sorted(map(id, used)) == sorted(map(id, stepped)) == sorted(map(id, policy.parameters()))
        and all(weights.requires_grad and weights.dtype == th.float32 for weights in used)
        and is_stock(policy.optimizer, "zero_grad")
    )


def _layout(policy: ActorCriticPolicy) -> tuple:
    options = (getattr(policy.action_dist, name, None) for name in _GSDE_OPTIONS)
    return policy.activation_fn, type(policy.action_dist), *options, *(part.shape for part in ordered_parameters(policy))


def can_stack(*policies: ActorCriticPolicy) -> bool:
    """Whether one stack computes exactly what these policies do: nothing in them is custom, frozen, tied or hooked."""
    if not all(_is_plain_mlp(policy) and is_untouched(policy) and _trains_every_weight(policy) for policy in policies):
        return False
    addresses = [part.data_ptr() for policy in policies for part in ordered_parameters(policy)]
    return len(set(map(_layout, policies))) == 1 and len(set(addresses)) == len(addresses)
