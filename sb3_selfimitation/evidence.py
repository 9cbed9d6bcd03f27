"""Read what is known about a run from an agent's parts."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sb3_selfimitation.exploration.visits import RARE
from sb3_selfimitation.functional.observations import map_obs, take
from sb3_selfimitation.plan import Evidence

if TYPE_CHECKING:
    from sb3_selfimitation.agent import Agent

_LATEST_EPISODES = 16


def _untested_share(agent: Agent, weights: np.ndarray) -> float:
    """How much of what would be imitated got its best reward where few episodes have been.

    A reward that did not come the many other times that the agent was in the same place is luck.
    """
    episodes = agent.best.episodes
    peaks = [
        take(episode["observations"], [len(episode["rewards"]) - 1 - episode["rewards"][::-1].argmax()])
        for episode in episodes
    ]
    states = agent.encoder.states(map_obs(lambda *rows: np.concatenate(rows), *peaks), len(peaks))
    rare = (agent.visits.counts(states) <= RARE) * (agent.visits.known_share > 0.5)  # else every place is rare
    return float(weights @ rare)


def gather(agent: Agent, imitation_coef: float) -> Evidence:
    best, env, weights = agent.best, agent.adapter.env, agent.best.weights()
    run = Evidence(
        imitation_coef,
        agent.options["explore"],
        env.rewarded,
        agent.signal.informed,
        *agent.signal.rates,
        tied_share=best.tied_share(),
        has_frontier=agent.visits.has_frontier,
        credit_quality=env.credit_quality,
        agreement=agent.adapter.streams["imitation"].agreement,
        furthest_lead=agent.furthest.lead(0.0),
        foresight=agent.adapter.streams["ending"].foresight if agent.credit.lag_watch.saw_noise else None,
        drought=agent.signal.drought,
        known_share=agent.visits.known_share,
        repeatability=agent.visits.repeatability,
        randomness=agent.randomness.share,
        uncloned_lead=agent.examples.lead() if len(agent.examples.unbeaten()) else None,
    )
    if not weights.any():
        return run
    return replace(
        run,
        n_worth_imitating=int(np.count_nonzero(weights)),
        lead=best.lead(env.credit_quality),
        latest_lead=best.lead(env.credit_quality, _LATEST_EPISODES),
        matched_share=best.matched_share(),
        demonstrated_share=float(weights @ best.is_demonstration),
        untested_share=_untested_share(agent, weights),
    )
