"""Give each reward source an advantage, and mix those with the environment's."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sb3_selfimitation.adapters.env_stream import EnvStream
from sb3_selfimitation.adapters.streams import AdvantageScale, Stream
from sb3_selfimitation.credit.redistribution import Redistribution
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.experience.steps import RewardSource
from sb3_selfimitation.functional.advantages import gae
from sb3_selfimitation.plan import Plan
from sb3_selfimitation.saving.state import Stateful


class Targets(NamedTuple):
    """What to write into the rollout buffer. None leaves the algorithm's own numbers."""

    advantages: np.ndarray | None
    returns: np.ndarray | None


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

    def mix(
        self, rollout: Rollout, rewritten: tuple[np.ndarray, np.ndarray] | None, plan: Plan
    ) -> tuple[Targets, dict[str, float]]:
        rewards, bootstraps = rewritten or (rollout.seen_rewards, rollout.bootstraps)
        advantages = gae(rewards, rollout.values, bootstraps, rollout.dones, rollout.gamma * rollout.gae_lambda)
        returns = None if rewritten is None else advantages + rollout.values
        advantages *= plan.env
        scale = self.env_scale(advantages)
        metrics: dict[str, float] = {}
        if not any(plan.weights.values()):
            return Targets(advantages if rewritten or plan.env != 1 else None, returns), metrics

        steps, (states, next_states) = rollout.steps, self.standardized_states(rollout)
        mixed = advantages / scale
        for name, source in self._sources.items():
            if weight := plan.weights[name]:
                metrics |= source.observe(steps) if source.learns_first else {}
                rewards = source.rewards(steps)
                metrics |= {} if source.learns_first else source.observe(steps)
                metrics[source.metric] = float(rewards.mean())
                mixed += weight * (self.streams[name].advantages(rewards, states, next_states, rollout) - mixed)
        # For algorithms that do not normalise advantages: they keep their size, unless the rewards say too little to set one.
        env_share = (1 - plan.weights["imitation"] * (1 - self.env.credit_quality)) * (1 - plan.weights["novelty"])
        return Targets(mixed * (env_share * scale + 1 - env_share), returns), metrics
