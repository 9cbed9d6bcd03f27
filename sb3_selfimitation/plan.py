"""How much of each kind of help an agent gets: a pure function of what is known about its run."""

from collections.abc import Callable
from dataclasses import dataclass, field

_NOVELTY_WEIGHT, _SURPRISE_WEIGHT, _ENDING_WEIGHT = 0.6, 0.3, 0.8
_HOPE = 0.5
_FAINT = 0.005  # gains per episode


@dataclass(frozen=True)
class Evidence:
    """What is known about a run. The *sampled* episodes are the stored ones that beat the mean recent return.

    :param imitation_coef: The user's argument, at this point of its schedule
    :param explore: The user's argument
    :param rewarded: Whether the env has paid anything
    :param informed: Whether it has paid anything but a running cost
    :param gain_rate: Rewards above the running cost, per recent episode
    :param loss_rate: Rewards below it
    :param drought: The most steps that have lately passed without a gain
    :param tied_share: The share of recent episodes that have the lowest return
    :param has_frontier: Whether some of the states that were seen are still rare
    :param known_share: The share of the latest steps that were in states which are not
    :param repeatability: The share of steps whose outcome is no matter of chance. None if steps are never repeated exactly.
    :param randomness: The share of its entropy that the policy has left
    :param credit_quality: From 0 to 1: how well the rewards tell each step what it earned
    :param foresight: The share of the variance in episodes' last rewards that can be foreseen. None unless all other
        rewards are noise.
    :param n_worth_imitating: The number of sampled episodes
    :param lead: How far they are ahead of recent episodes, in spreads
    :param latest_lead: The same, over the very latest episodes
    :param matched_share: The share of recent episodes that are as good
    :param untested_share: The share of the sampled episodes that were paid where few others have been
    :param demonstrated_share: The share of them that are demonstrations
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
    drought: float = 0.0
    tied_share: float = 0.0
    has_frontier: bool = True
    known_share: float = 0.0
    repeatability: float | None = None
    randomness: float = 1.0
    credit_quality: float = 1.0
    foresight: float | None = None
    n_worth_imitating: int = 0
    lead: float = 0.0
    latest_lead: float = 0.0
    matched_share: float = 0.0
    untested_share: float = 0.0
    demonstrated_share: float = 0.0
    agreement: float = 0.0
    furthest_lead: float = 0.0
    uncloned_lead: float | None = None


@dataclass(frozen=True)
class Plan:
    """What to do with one rollout.

    :param env: The factor on the environment's advantage
    :param weights: The weight of each reward source, by name. One with a weight of 0 is on trial, and the others rest.
    :param cloning: From 0 to 1: the share of PPO's clip range that cloning may use
    :param clone_furthest: Whether to clone the most novel episodes, in place of the best ones
    :param stop_at_frontier: Whether to clone those only as far as the ground is known
    :param surprise: The weight of a bonus for unlikely actions, which keeps every action in play
    :param hope: The least that any state is worth, as a share of the critic's mean value
    :param standardize: Whether to train as if the observations were standardised, so that rare features count
    """

    env: float = 1.0
    weights: dict[str, float] = field(default_factory=dict)
    cloning: float = 0.0
    clone_furthest: bool = False
    stop_at_frontier: bool = False
    surprise: float = 0.0
    hope: float = 0.0
    standardize: bool = False


def _ramp(value: float, zero_at: float, one_at: float) -> float:
    return min(1.0, max(0.0, (value - zero_at) / (one_at - zero_at)))


def _blankness(run: Evidence) -> float:
    """From 0 to 1: how few episodes give the policy anything to go on."""
    return _ramp(run.gain_rate, 0.7, 0.2) * _ramp(run.loss_rate, 0.1, 0.02)


def _steerability(run: Evidence) -> float:
    """From 0 to 1: how far a policy can return to where one episode has been."""
    return 1.0 if run.repeatability is None else _ramp(run.repeatability, 0.4, 0.7)


def _familiarity(run: Evidence) -> float:
    """From 0 to 1: how closely the policy keeps to ground that it knows."""
    return _ramp(run.known_share, 0.9, 0.98)


def _urge_to_explore(run: Evidence) -> float:
    """Random play gets a fair try first: novelty distracts from a goal that it reaches."""
    needed = _blankness(run) * _ramp(run.drought, 8_000, 16_000) * run.has_frontier * _steerability(run)
    if run.gain_rate > _FAINT:  # on known ground, novelty can only pull the policy off what it has found
        needed *= 1 - _familiarity(run)
    return needed if run.explore is None else run.explore * max(needed, _ramp(run.tied_share, 0.5, 0.9))


def default_plan(run: Evidence) -> Plan:
    urge, spare_randomness = _urge_to_explore(run), _ramp(run.randomness, 0.2, 0.5)
    # The agent's own episodes teach nothing where outcomes are luck, and must leave it the randomness to recover.
    instructive = _steerability(run) * spare_randomness
    # Until there is more than a running cost, advantages are the critic's noise or teach standing still.
    heeded = run.rewarded and (run.informed or not urge)
    # The env's rewards have a veto, unless they have had no chance to judge.
    untested = max(run.demonstrated_share, heeded * instructive * max(run.untested_share, _blankness(run)))
    allowed = max(untested, heeded * instructive * _ramp(run.agreement, 0.0, 0.05))

    need = _ramp(run.matched_share, 0.3, 0.1) * max(_ramp(run.latest_lead, 1.0, 2.5), 1 - run.credit_quality)
    need = round(need, 1)  # so that the discriminator rests when it would hardly count
    weights = {"imitation": run.imitation_coef * need * allowed} if run.imitation_coef * need * run.n_worth_imitating else {}
    if run.imitation_coef and run.uncloned_lead is not None:
        support = max(_ramp(run.uncloned_lead, 1.0, 3.0), _blankness(run), _ramp(run.agreement, 0.0, 0.05))
        weights["imitation"] = max(weights.get("imitation", 0.0), run.imitation_coef * support)
    weights |= {"novelty": _NOVELTY_WEIGHT * urge} if urge else {}
    weights |= {} if run.foresight is None else {"ending": _ENDING_WEIGHT * _ramp(run.foresight, 0.1, 0.4)}
    exceptional = _ramp(run.lead, 2.5, 5.0) * (heeded or run.demonstrated_share > 0)
    cloning = exceptional * untested if exceptional else urge * instructive * _ramp(run.furthest_lead, 0.5, 2.0)
    # To fail again and again in the same places, and not by bad luck, is a habit that only other actions can break.
    failing = 0.0 if run.repeatability is None else _blankness(run) * _steerability(run)
    # Long after a gain, the policy has only the critic's errors to follow.
    barren = run.informed and _blankness(run) == 1 and run.gain_rate < _FAINT
    drifting = barren * _ramp(run.randomness, 0.9, 0.5)
    return Plan(
        env=float(heeded),
        weights=weights,
        cloning=cloning if run.imitation_coef else 0.0,
        clone_furthest=not exceptional,
        stop_at_frontier=_familiarity(run) > 0,
        surprise=_SURPRISE_WEIGHT * max(urge, max(failing, drifting) * (run.explore is not False)) * _familiarity(run),
        hope=_HOPE * barren,
        standardize=_blankness(run) > 0,
    )


def paper_plan(run: Evidence) -> Plan:
    """A fixed weight, no cloning, and novelty only on request."""
    novelty = _NOVELTY_WEIGHT * _urge_to_explore(run) if run.explore else 0.0
    weights = {"imitation": run.imitation_coef * (run.n_worth_imitating > 0), "novelty": novelty}
    return Plan(weights={name: weight for name, weight in weights.items() if weight})


type Planner = Callable[[Evidence], Plan]
