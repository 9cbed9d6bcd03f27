"""Copy weights between policies that their user may have edited."""

from collections.abc import Iterable, Mapping
from copy import deepcopy

import torch as th
from stable_baselines3.common.policies import BasePolicy


def kept_still(policy: BasePolicy) -> set[str]:
    """The weights that its user has frozen, or whose gradient they edit."""
    return {name for name, part in policy.named_parameters() if not part.requires_grad or part._backward_hooks}


def assign(policies: Iterable[BasePolicy], weights: Mapping[str, th.Tensor]) -> None:
    """Those that are kept still are left alone."""
    for policy in policies:
        kept = kept_still(policy)
        for name, part in policy.state_dict().items():
            if name in weights and name not in kept:
                part.copy_(weights[name])


def _stepped(policy: BasePolicy) -> tuple[type, list[list[str | None]]]:
    names = {part: name for name, part in policy.named_parameters()}
    return type(policy.optimizer), [[names.get(part) for part in group["params"]] for group in policy.optimizer.param_groups]


def copy_policy(source: BasePolicy, target: BasePolicy) -> None:
    """The weights that both have, and the optimiser's state if both step the same ones."""
    assign([target], source.state_dict())
    if _stepped(source) == _stepped(target):
        target.optimizer.load_state_dict(deepcopy(source.optimizer.state_dict()))
