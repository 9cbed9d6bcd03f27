"""How much of each kind of help an agent gets: a pure function of what is known about its run."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Evidence:
    """What is known about a run.

    :param imitation_coef: The user's argument, at this point of its schedule
    :param explore: The user's argument
    :param progress: The share of the training that is done
    :param rewarded: Whether the env has paid anything
    :param credit_quality: From 0 to 1: how well the rewards tell each step what it earned
    :param n_worth_imitating: Stored episodes that beat the mean recent return
    :param lead: How far they are ahead of recent episodes, in spreads
    :param latest_lead: The same, over the very latest episodes
    :param matched_share: The share of recent episodes that are as good
    :param tied_share: The share of recent episodes that have the lowest return
    :param length_ratio: How many times as long as recent episodes the stored ones are
    """

    imitation_coef: float
    explore: bool
    progress: float
    rewarded: bool
    credit_quality: float
    n_worth_imitating: int
    lead: float
    latest_lead: float
    matched_share: float
    tied_share: float
    length_ratio: float


@dataclass(frozen=True)
class Plan:
    """What to do with one rollout.

    :param env: The factor on the environment's advantage
    :param weights: The weight of each reward source, by name
    :param cloning: From 0 to 1: the share of PPO's clip range that cloning may use
    """

    env: float
    weights: dict[str, float]
    cloning: float


def _ramp(value: float, zero_at: float, one_at: float) -> float:
    return float(np.interp(value, *(((zero_at, one_at), (0, 1)) if zero_at < one_at else ((one_at, zero_at), (1, 0)))))


def _novelty_weight(run: Evidence) -> float:
    return run.explore * 0.6 * _ramp(run.tied_share, 0.5, 0.9)


def default_plan(run: Evidence) -> Plan:
    late = _ramp(run.length_ratio, 1.0, 1.1) * _ramp(run.progress, 0.4, 0.6)
    need = _ramp(run.matched_share, 0.3, 0.1) * max(_ramp(run.latest_lead, 1.0, 2.5), 1 - run.credit_quality, late)
    weights = {"imitation": run.imitation_coef * need if run.n_worth_imitating else 0.0, "novelty": _novelty_weight(run)}
    # Until a first reward, advantages are the critic's noise. Following it would use up the policy's randomness.
    return Plan(float(run.rewarded), weights, _ramp(run.lead, 2.5, 5.0) if run.imitation_coef else 0.0)


def paper_plan(run: Evidence) -> Plan:
    """A fixed weight, and no cloning."""
    return Plan(1.0, {"imitation": run.imitation_coef if run.n_worth_imitating else 0.0, "novelty": _novelty_weight(run)}, 0.0)


Planner = Callable[[Evidence], Plan]
