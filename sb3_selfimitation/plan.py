"""How much of each kind of help an agent gets: a pure function of what is known about its run."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Evidence:
    """What is known about a run. The *sampled* episodes are the stored ones that beat the mean recent return.

    :param imitation_coef: The user's argument, at this point of its schedule
    :param explore: The user's argument
    :param rewarded: Whether the env has paid anything
    :param informed: Whether it has paid anything but a running cost
    :param gain_rate: Rewards above the running cost, per recent episode
    :param loss_rate: Rewards below it
    :param tied_share: The share of recent episodes that have the lowest return
    :param has_frontier: Whether some of the states that were seen are still rare
    :param credit_quality: From 0 to 1: how well the rewards tell each step what it earned
    :param n_worth_imitating: The number of sampled episodes
    :param lead: How far they are ahead of recent episodes, in spreads
    :param latest_lead: The same, over the very latest episodes
    :param matched_share: The share of recent episodes that are as good
    :param untested_share: The share of them that are demonstrations, or were paid where few others have been
    :param agreement: The correlation of imitation's advantage with the env's, over the last rollouts
    :param furthest_lead: How far the most novel episodes are ahead in novelty, in spreads
    :param uncloned_lead: How far demonstrations that only the discriminator can teach are known to be ahead, in standard
        errors. None if there are none.
    """

    imitation_coef: float = 0.0
    explore: bool | None = None
    rewarded: bool = True
    informed: bool = True
    gain_rate: float = 1.0
    loss_rate: float = 1.0
    tied_share: float = 0.0
    has_frontier: bool = True
    credit_quality: float = 1.0
    n_worth_imitating: int = 0
    lead: float = 0.0
    latest_lead: float = 0.0
    matched_share: float = 0.0
    untested_share: float = 0.0
    agreement: float = 0.0
    furthest_lead: float = 0.0
    novelty_agreement: float = 0.0
    drought: float = 0.0
    repeatability: float = 1.0
    randomness: float = 1.0
    demonstrated_share: float = 0.0
    uncloned_lead: float | None = None


@dataclass(frozen=True)
class Plan:
    """What to do with one rollout.

    :param env: The factor on the environment's advantage
    :param weights: The weight of each reward source, by name. One with a weight of 0 is on trial, and others rest.
    :param cloning: From 0 to 1: the share of PPO's clip range that cloning may use
    :param clone_furthest: Whether to clone the most novel episodes, in place of the best ones
    """

    env: float = 1.0
    weights: dict[str, float] = field(default_factory=dict)
    cloning: float = 0.0
    clone_furthest: bool = False
    entropy: float = 0.0


def _ramp(value: float, zero_at: float, one_at: float) -> float:
    return min(1.0, max(0.0, (value - zero_at) / (one_at - zero_at)))


def _blankness(run: Evidence) -> float:
    """From 0 to 1: how little the rewards give the policy to go on."""
    return _ramp(run.gain_rate, 0.5, 0.1) * _ramp(run.loss_rate, 0.1, 0.02)


def _urge_to_explore(run: Evidence) -> float:
    earned = max(_ramp(run.drought, 8_000, 2 * 8_000), 0 * _ramp(run.novelty_agreement, 0.0, 0.1))
    needed = _blankness(run) * run.has_frontier * earned
    return needed if run.explore is None else run.explore * max(needed, _ramp(run.tied_share, 0.5, 0.9))


def default_plan(run: Evidence) -> Plan:
    urge = _urge_to_explore(run)
    weights = {}
    spare = _ramp(run.randomness, 0.5, 0.8)
    # What the env's rewards speak against is not imitated, unless they have had no chance to judge it.
    untested = max(run.untested_share, _blankness(run))
    unmatched = _ramp(run.matched_share, 0.3, 0.1) * (run.n_worth_imitating > 0)
    if need := run.imitation_coef * unmatched * max(_ramp(run.latest_lead, 1.0, 2.5), 1 - run.credit_quality):
        weights["imitation"] = need * max(run.demonstrated_share, spare * max(untested, _ramp(run.agreement, 0.0, 0.05)))
    if run.imitation_coef and run.uncloned_lead is not None:
        support = max(_ramp(run.uncloned_lead, 1.0, 3.0), _blankness(run), _ramp(run.agreement, 0.0, 0.05))
        weights["imitation"] = max(weights.get("imitation", 0.0), run.imitation_coef * support)
    if urge or (run.explore is not False and _blankness(run) and run.has_frontier and run.informed):
        weights["novelty"] = 0.6 * urge * (spare if 0 else 1)

    cloning = _ramp(run.lead, 2.5, 5.0) * max(run.demonstrated_share, untested * spare)
    returning = urge * _ramp(run.furthest_lead, 0.5, 2.0) * spare * (run.lead < 2.5)
    # Until a first reward, advantages are the critic's noise. Following it would use up the policy's randomness.
    env = run.rewarded and (run.informed or not urge)
    entropy = 0.0 * _blankness(run) * (1 - spare)
    return Plan(float(env), weights, max(cloning, returning) if run.imitation_coef else 0.0, returning > 0, entropy)


def paper_plan(run: Evidence) -> Plan:
    """A fixed weight, no cloning, and novelty only on request."""
    weights = {
        "imitation": run.imitation_coef * (run.n_worth_imitating > 0),
        "novelty": 0.6 * _urge_to_explore(run) * bool(run.explore),
    }
    return Plan(1.0, {name: weight for name, weight in weights.items() if weight})


Planner = Callable[[Evidence], Plan]
