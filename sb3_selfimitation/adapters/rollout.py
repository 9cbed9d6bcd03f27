"""Give each reward source an advantage, and mix those with the environment's."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_selfimitation.adapters.env_stream import EnvStream
from sb3_selfimitation.adapters.streams import AdvantageScale, Stream
from sb3_selfimitation.credit.redistribution import Redistribution
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.recorder import LARGEST_SEPARABLE_REWARD
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.experience.steps import RewardSource
from sb3_selfimitation.functional.advantages import gae
from sb3_selfimitation.plan import Plan
from sb3_selfimitation.saving.state import Stateful


class Targets(NamedTuple):
    """What to write into the rollout buffer. None leaves the algorithm's own numbers."""

    advantages: np.ndarray | None
    returns: np.ndarray | None


class Estimates(NamedTuple):
    """The env's advantages and one-step errors, and by source the rewards and the advantages of unit scale."""

    env: np.ndarray
    td_errors: np.ndarray
    returns: np.ndarray | None  # for the critic. None if they, and the advantages, are the algorithm's own.
    rewards: dict[str, np.ndarray]
    advantages: dict[str, np.ndarray]
    metrics: dict[str, float]


def has_own_advantages(buffer: RolloutBuffer, rollout: Rollout) -> bool:
    """Whether a user's buffer or callback has put something else than GAE there, which must then stay."""
    usual = gae(rollout.seen_rewards, rollout.values, rollout.bootstraps, rollout.dones, rollout.gamma * rollout.gae_lambda)
    rounding = 1e-3 * (np.abs(rollout.values).max() + np.abs(usual).max())
    rounding += (np.abs(rollout.seen_rewards).max() > LARGEST_SEPARABLE_REWARD) * np.abs(rollout.values).max() * 2
    return bool(max(np.abs(buffer.advantages - usual).max(), np.abs(buffer.returns - rollout.values - usual).max()) > rounding)


def _hopeful(rollout: Rollout, rewards: np.ndarray, bootstraps: np.ndarray, hope: float) -> tuple[np.ndarray, np.ndarray]:
    """Values and bootstraps with a floor, if no reward is negative.

    Between rare gains the critic's errors are as large as its values, and one below zero teaches ending the episode.
    """
    if not hope or (rewards < 0).any():
        return rollout.values, bootstraps
    least = hope * np.abs(rollout.values).mean()
    return np.maximum(rollout.values, least), np.maximum(bootstraps, rollout.gamma * least * (bootstraps != 0))


class RolloutAdapter(Stateful):
    saved = ("env", "env_scale", "streams")

    def __init__(
        self,
        credit: Redistribution,
        sources: Mapping[str, RewardSource],
        state_moments: Moments,
        rng: np.random.Generator,
        rescale: bool,
    ):
        self._sources, self._state_moments = sources, state_moments
        self.env, self.env_scale = EnvStream(credit, rescale), AdvantageScale()
        self.streams = {name: Stream(len(state_moments.mean), rng, source.centered) for name, source in sources.items()}

    def standardized_states(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
        """The states before and after each step. The statistics learn from them first."""
        steps, moments = rollout.steps, self._state_moments
        moments.update(steps.states)
        return moments.standardize(steps.states), moments.standardize(steps.next_states)

    def estimate(self, rollout: Rollout, rewards: np.ndarray, bootstraps: np.ndarray, plan: Plan) -> Estimates:
        """Let the sources learn, and work out the advantages of those in the plan.

        :param rewards: For the env's stream, as are the bootstraps
        """
        wanted, trace_decay = plan.weights, rollout.gamma * rollout.gae_lambda
        values, following = _hopeful(rollout, rewards, bootstraps, plan.hope)
        env, returns = gae(rewards, values, following, rollout.dones, trace_decay), None
        if rewards is not rollout.seen_rewards or following is not rollout.bootstraps:
            returns = rollout.values + gae(rewards, rollout.values, bootstraps, rollout.dones, trace_decay)
        metrics: dict[str, float] = {}
        found: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {name: [] for name in wanted}
        for part in rollout.parts():
            states = self.standardized_states(part) if wanted else None
            for name, source in self._sources.items():
                if states is not None and name in wanted:
                    metrics |= source.observe(part.steps) if source.learns_first else {}
                    labels = source.rewards(part.steps)
                    metrics |= {} if source.learns_first else source.observe(part.steps)
                    found[name].append((labels, self.streams[name].advantages(labels, *states, part)))
                elif source.always_learns:
                    source.observe(part.steps)
        estimates = Estimates(env, rewards + following - values, returns, {}, {}, metrics)
        for name, parts in found.items():
            estimates.rewards[name], estimates.advantages[name] = map(np.concatenate, zip(*parts, strict=True))
            metrics[self._sources[name].metric] = float(estimates.rewards[name].mean())
            self.streams[name].compare(estimates.advantages[name], env)
        return estimates

    def mix(self, estimates: Estimates, plan: Plan, surprise: np.ndarray) -> Targets:
        """``A <- (1 - w) A + w A_source`` for each source in turn, starting from the env's advantage at unit scale."""
        advantages, returns = estimates.env * plan.env, estimates.returns
        scale = self.env_scale(advantages)
        weights = {name: weight for name in estimates.advantages if (weight := plan.weights.get(name))}
        if not (weights or (plan.surprise and surprise.any())):
            return Targets(advantages if returns is not None or plan.env != 1 else None, returns)
        mixed = advantages / scale
        for name, weight in weights.items():
            mixed += weight * (estimates.advantages[name] - mixed)
        # None for a step that spoils the prospects, or a long way to a reward could never be walked without a slip.
        surprise = surprise * (plan.env * estimates.td_errors >= 0)
        mixed += plan.surprise * (surprise - surprise.mean())
        # For algorithms that do not normalise advantages: they keep their size, unless the rewards say too little to set one.
        env_share = plan.env * (1 - max(weights.values(), default=0) * (1 - self.env.credit_quality))
        return Targets(mixed * (env_share * scale + 1 - env_share), returns)
