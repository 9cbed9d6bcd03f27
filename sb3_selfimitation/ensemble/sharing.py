"""The members of a team keep the same weights, within a rank and across ranks."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_selfimitation.engine.general import actor_parameters


def fingerprint(policy: ActorCriticPolicy) -> int:
    """Equal for policies with the same weights."""
    return zlib.crc32(b"".join(part.numpy(force=True).tobytes() for part in policy.parameters()))


def assign(policies: Iterable[ActorCriticPolicy], weights: Mapping[str, th.Tensor]) -> None:
    """A weight that its user has frozen, or whose gradient they edit, is left alone."""
    for policy in policies:
        kept = {name for name, part in policy.named_parameters() if not part.requires_grad or part._backward_hooks}
        for name, part in policy.state_dict().items():
            if name in weights and name not in kept:
                part.copy_(weights[name])


class SplitTeam:
    """A team with members on several ranks, each of which updates its own. Make it before they do.

    The critic moves by the mean of the members' updates. So does the actor, but noise cancels in that mean, which leaves a
    shorter step than one rank would take with all the data. So it is stretched back to the ranks' own KL divergence.
    """

    def __init__(self, policies: Sequence[ActorCriticPolicy], members: np.ndarray, n_ranks: int):
        self._policies, self._members, self._n_ranks = [policies[member] for member in members], members, n_ranks
        self._start = {name: part.detach().clone() for name, part in actor_parameters(self._policies[0]).items()}

    @th.no_grad()
    def merge(self, divergences: Callable[[], np.ndarray]) -> None:
        """:param divergences: Returns how far each agent now is from the policy that played its rollout"""
        apart, each = divergences()[self._members].sum(), [dict(policy.named_parameters()) for policy in self._policies]
        mean = {name: th.stack([weights[name] for weights in each]).mean(0) for name in each[0]}
        assign(self._policies, mean)
        merged = divergences()[self._members].sum()
        if merged < apart < np.inf:
            stretch = float(np.sqrt(apart / max(merged, apart / self._n_ranks)))
            assign(self._policies, {name: th.lerp(part, mean[name], stretch) for name, part in self._start.items()})
