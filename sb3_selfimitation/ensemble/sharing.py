"""The members of a team keep the same weights, within a rank and across ranks."""

import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_selfimitation.engine.general import actor_parameters
from sb3_selfimitation.engine.weights import assign, kept_still
from sb3_selfimitation.ensemble.exchange import Exchange
from sb3_selfimitation.saving.state import FRESH
from sb3_selfimitation.sippo import SIPPO


def _actor_snapshot(policy: ActorCriticPolicy) -> dict[str, th.Tensor]:
    return {name: part.detach().clone() for name, part in actor_parameters(policy).items()}


def fingerprints(policies: Sequence[ActorCriticPolicy], local: slice) -> np.ndarray:
    """Of the local ones. They are equal for the same weights, apart from any that only some policies keep still."""
    still = list(map(kept_still, policies))
    ignored = set.union(*still) - set.intersection(*still)
    each = ([part for name, part in policy.named_parameters() if name not in ignored] for policy in policies[local])
    return np.array([zlib.crc32(b"".join(part.numpy(force=True).tobytes() for part in parts)) for parts in each])


def mirror(agents: Sequence[SIPPO], which: Collection[int], exchange: Exchange, whole: bool) -> None:
    """Bring every rank's copy of these agents up to date, so that rank 0 can evaluate and save without asking.

    :param whole: Whether to send more than the weights: the optimiser, the stored episodes and the other networks
    """
    if exchange.n_ranks == 1 or not which:
        return
    own = {index: agents[index] for index in range(len(agents))[exchange.share_of(len(agents))] if index in which}
    states = {
        index: (agent.get_parameters(), agent._extra_state() | {"demonstrations": FRESH})  # which all ranks have
        if whole
        else ({"policy": agent.policy.state_dict()}, None)
        for index, agent in own.items()
    }
    for of_rank in exchange.collect(states):
        for index in of_rank.keys() - own.keys():
            parameters, rest = of_rank[index]
            agents[index].set_parameters(parameters, exact_match=whole)
            if whole:
                agents[index]._load_extra_state(rest)


@contextmanager
def shortened_steps(shares: Mapping[ActorCriticPolicy, float]) -> Iterator[None]:
    """Keep only this share of what each policy's actor learns in the context."""
    starts = {policy: _actor_snapshot(policy) for policy, share in shares.items() if share < 1}
    yield
    for policy, start in starts.items():
        now = policy.state_dict()
        assign([policy], {name: th.lerp(part, now[name], float(shares[policy])) for name, part in start.items()})


class SplitTeam:
    """A team with members on several ranks, each of which updates its own. Make it before they do.

    The critic moves by the mean of the members' updates. So does the actor, but noise cancels in that mean, which leaves a
    shorter step than one rank would take with all the data. So it is stretched back to the ranks' own KL divergence.

    :param crews: The size of each learner's crew. Only the learners' policies are read and written.
    """

    def __init__(self, policies: Sequence[ActorCriticPolicy], crews: Mapping[int, int]):
        self._learners, self._policies = list(crews), [policies[learner] for learner in crews]
        self._shares = [size / sum(crews.values()) for size in crews.values()]
        self._start = _actor_snapshot(self._policies[0])

    @th.no_grad()
    def merge(self, divergences: Callable[[], np.ndarray]) -> None:
        """:param divergences: Returns, by agent, how far each learner now is from the policy that played its rollout"""
        apart = divergences()[self._learners] @ self._shares
        each = [dict(policy.named_parameters()) for policy in self._policies]
        mean: Any = {name: sum(share * own[name] for share, own in zip(self._shares, each, strict=True)) for name in each[0]}
        assign(self._policies, mean)
        merged = divergences()[self._learners] @ self._shares
        if merged < apart < np.inf:
            stretch = float(np.sqrt(apart / max(merged, apart / len(each))))
            assign(self._policies, {name: th.lerp(part, mean[name], stretch) for name, part in self._start.items()})
