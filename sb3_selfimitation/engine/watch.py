"""Notice when a policy stops being what the stack copied."""

from collections.abc import Sequence
from itertools import chain

import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_selfimitation.engine.stock import hook_tables


class Watch:
    """Cheap enough to ask at every step.

    :param thorough: Also look for what torch does not count as a new version: edits through ``.data`` or NumPy, new
        layers, hooks and patches. That takes a few microseconds per agent.
    """

    def __init__(self, policies: Sequence[ActorCriticPolicy], thorough: bool):
        self._policies, self._thorough = policies, thorough
        self._tensors = [weights for policy in policies for weights in policy.parameters()]
        self._versions = [weights._version for weights in self._tensors]
        if thorough:
            self._modules = [module for policy in policies for module in policy.modules()]
            self._attributes = [vars(module) for module in self._modules]
            self._parts: list[dict] = [table for module in self._modules for table in (module._parameters, module._modules)]
            self._parts = list(filter(None, self._parts))
            self._hooks = [table for policy in policies for table in hook_tables(policy)]
            self._structure = self._read_structure()
            self._memory = [weights.detach().cpu().numpy().data for weights in self._tensors]
            self._copies = list(map(bytearray, self._memory))
            self._on_host = all(weights.is_cpu for weights in self._tensors)

    def _read_structure(self) -> list[int]:
        return [
            *map(id, chain.from_iterable(map(dict.values, self._parts))),
            *map(len, self._attributes),
            *map(th.Tensor.data_ptr, self._tensors),
            *(id(policy.action_dist) for policy in self._policies),
            *(id(getattr(policy.action_dist, "exploration_matrices", None)) for policy in self._policies),
        ]

    def changed(self) -> bool:
        if [weights._version for weights in self._tensors] != self._versions:
            return True
        if not self._thorough:
            return False
        if not self._on_host:
            self._memory = [weights.detach().cpu().numpy().data for weights in self._tensors]
        return any(self._hooks) or self._read_structure() != self._structure or self._copies != self._memory
