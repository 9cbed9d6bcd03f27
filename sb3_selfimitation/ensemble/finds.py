"""What explorers' episodes show that the teams do not know."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_selfimitation.agent import Agent
from sb3_selfimitation.ensemble.behaviours import Behaviours
from sb3_selfimitation.ensemble.roles import Find, Roles
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.functional.observations import take

_PATH_POINTS = 16
_SURPRISE = 0.25  # by how much a reward must beat all that a team knows, as a share of their range


class Rewards(NamedTuple):
    """What an agent has been paid for single steps.

    :param usual: The median in its rollout
    :param low, high: The range in that and in its stored episodes
    :param peak: The largest in its stored episodes. An explorer's are those that have just ended.
    :param path: An explorer's states on the way to that reward
    """

    usual: float
    low: float
    high: float
    peak: float
    path: np.ndarray | None


def rewards_of(learner: Agent, rollout: Rollout, exploring: bool) -> Rewards:
    signal, usual = learner.signal, float(np.median(rollout.rewards))
    latest = signal.merits(rollout.rewards, rollout.terminated)
    known = np.concatenate([latest.ravel(), *map(signal.episode_merits, learner.best.episodes)])
    peak, path = -np.inf, None
    if exploring and learner.best.own_episodes:
        episode, merits = learner.best_paid()
        peak = float(merits.max())
        arrival = int(np.argmax(merits >= min(peak, (peak + usual) / 2)))
        steps = np.linspace(0, arrival, _PATH_POINTS).round().astype(int)
        path = learner.encoder.states(take(episode["observations"], steps), _PATH_POINTS)
    return Rewards(usual, float(known.min()), float(known.max()), peak, path)


def judge(rewards: Sequence[Rewards], record_returns: np.ndarray, roles: Roles, behaviours: Behaviours) -> np.ndarray:
    """Each agent's ``Find``."""
    known = [each for each, exploring in zip(rewards, roles.exploring, strict=True) if not exploring]
    low, high = min(each.low for each in known), max(each.high for each in known)
    finds = np.zeros(len(rewards), int)
    for agent, each in enumerate(rewards):
        if each.path is None:
            continue
        if record_returns[agent] or each.peak > high + _SURPRISE * (high - low):
            finds[agent] = Find.RECORD
        elif each.peak > max(each.usual, (each.usual + high) / 2):
            new = behaviours.are_new(each.path, list(roles.teams))
            finds[agent] = Find.PLACE if new[-1] else Find.WAY if new.any() and agent == roles.seeker else Find.NOTHING
    return finds
