"""Everything that one agent learns besides its policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_selfimitation import arguments
from sb3_selfimitation.functional.advantages import gae
from sb3_selfimitation.functional.logits import sigmoid, softplus
from sb3_selfimitation.functional.observations import Observations
from sb3_selfimitation.imitation import paper
from sb3_selfimitation.imitation.buffer import BestEpisodes
from sb3_selfimitation.imitation.discriminator import Discriminator
from sb3_selfimitation.imitation.env_stream import EnvStream
from sb3_selfimitation.imitation.episodes import STORAGE_BYTES, EpisodeAssembler
from sb3_selfimitation.imitation.features import Encoder, Moments
from sb3_selfimitation.imitation.novelty import Novelty
from sb3_selfimitation.imitation.redistribution import Mode
from sb3_selfimitation.imitation.rollout import Rollout
from sb3_selfimitation.imitation.streams import AdvantageScale, Stream
from sb3_selfimitation.seeding import Purpose, generator
from sb3_selfimitation.state import Stateful

DEFAULT_IMITATION_COEF = 0.3
RULES = {
    "imitation_coef": arguments.schedule(arguments.number(0, 1)),
    "n_best_episodes": arguments.integer(1),
    "redistribute": arguments.flag(),
    "explore": arguments.flag(),
    "recipe": arguments.choice("default", "paper"),
}
_NOVELTY_WEIGHT = 0.6
_LATEST_EPISODES = 16
# Each pair is the two ends of a ramp. For scale, the best tenth of normally distributed returns leads by 1.8.
_IMITATION_LEADS = 1.0, 2.5
_CLONING_LEADS = 2.5, 5.0
_LENGTH_RATIOS = 1.0, 1.1
_SETTLING_PROGRESS = 0.4, 0.6
_MATCHED_SHARES = 0.1, 0.3
_TIED_SHARES = 0.5, 0.9
_MAX_DISCRIMINATOR_SAMPLES = 1024


@dataclass
class Signals:
    """What to write into the rollout buffer. None leaves the algorithm's own numbers."""

    advantages: np.ndarray | None
    returns: np.ndarray | None
    metrics: dict[str, float]


class SelfImitation(Stateful):
    """Turns each of an agent's rollouts into a mix of advantages. The arguments are those of ``SelfImitationCallback``."""

    saved = ("rng", "best", "states", "env_stream", "env_scale", "discriminator", "stream", "novelty", "exploration_stream")

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        seed: int | None,
        n_best_episodes: int,
        redistribute: bool,
        explore: bool,
        recipe: str,
    ):
        self.redistribute, self.explore, self._as_published = redistribute, explore, recipe == "paper"
        self.storage_bytes = STORAGE_BYTES
        self.rng = generator(seed, Purpose.IMITATION)
        self.encoder = Encoder(observation_space, action_space)
        n_states, n_actions = self.encoder.n_state_features, self.encoder.n_action_features
        self.assembler = EpisodeAssembler()
        self.latest_returns: list[float] = []
        self.best = (paper.PaperEpisodes if self._as_published else BestEpisodes)(n_best_episodes)
        self.states = Moments(n_states, memory=500_000)
        self.env_stream, self.env_scale = EnvStream(n_states, n_actions, self.rng), AdvantageScale()
        training: dict[str, Any] = paper.DISCRIMINATOR if self._as_published else {}
        self.discriminator = Discriminator(n_states + n_actions, self.rng, **training)
        self.stream = Stream(n_states, self.rng, centered=not self._as_published)
        self.novelty, self.exploration_stream = Novelty(n_states, self.rng), Stream(n_states, self.rng)

    def interrupt(self) -> None:
        """Forget unfinished episodes, because some of their steps went unrecorded."""
        self.assembler = EpisodeAssembler()
        self.env_stream.redistribution.interrupt()

    def bytes_per_episode(self, n_envs: int) -> int:
        return self.storage_bytes // (self.best.capacity + n_envs)

    def _need(self, progress: float) -> float:
        """From 0 to 1: how much the policy has to gain from its best episodes.

        With a good reward at every step, a policy that keeps up with them would only be pulled toward its past.
        But a discounted reward understates what an early end costs, and whole returns show it. That lesson waits for
        the second half of training, because before a good behaviour is found, the longest episodes are the idle ones.
        """
        if self._as_published:
            return 1.0
        lagging = float(np.interp(self.best.lead(_LATEST_EPISODES), _IMITATION_LEADS, (0, 1)))
        unmatched = float(np.interp(self.best.matched_share(), _MATCHED_SHARES, (1, 0)))
        ending_early = float(np.interp(self.best.length_ratio(), _LENGTH_RATIOS, (0, 1)))
        settling = float(np.interp(progress, _SETTLING_PROGRESS, (0, 1)))
        return unmatched * max(lagging, 1 - self.best.guidance, ending_early * settling)

    def cloning_strength(self) -> float:
        """From 0 to 1: how exceptional the best episodes are. A discriminator alone is slow to lock in a rare success."""
        return 0.0 if self._as_published else float(np.interp(self.best.lead(), _CLONING_LEADS, (0, 1)))

    def standardized_states(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
        """The states before and after each step. The statistics learn from them first."""
        steps = rollout.transitions
        self.states.update(steps.states)
        return self.states.standardize(steps.states), self.states.standardize(steps.next_states)

    def _discriminator_inputs(self, observations: Observations, actions: np.ndarray) -> np.ndarray:
        states = self.states.standardize(self.encoder.states(observations, len(actions)))
        return np.hstack([states, self.encoder.actions(actions)])

    def _imitation_rewards(self, states: np.ndarray, actions: np.ndarray, metrics: dict[str, float]) -> np.ndarray:
        current = np.concatenate([states, actions], axis=-1)
        rows = current.reshape(-1, current.shape[-1])
        n_samples = len(rows) if self._as_published else min(len(rows), _MAX_DISCRIMINATOR_SAMPLES)
        metrics |= self.discriminator.fit(self._discriminator_inputs(*self.best.sample(n_samples, self.rng)), rows)
        logits = self.discriminator.best_logits(current)
        # Ours is bounded, so that a few memorised steps cannot dominate.
        rewards = softplus(logits) if self._as_published else sigmoid(logits)
        metrics["reward_mean"] = float(rewards.mean())
        return rewards

    def process(self, rollout: Rollout, gamma: float, gae_lambda: float, imitation_coef: float, progress: float) -> Signals:
        """:param progress: The share of the training that is done"""
        played = self.assembler.add(rollout, self.bytes_per_episode(len(rollout.starts)))
        self.latest_returns = [episode.total_reward for episode in played]
        self.best.add(played)
        n_worth_imitating = np.count_nonzero(self.best.weights())
        weight = imitation_coef * self._need(progress) if n_worth_imitating else 0.0
        novelty_weight = self.explore * _NOVELTY_WEIGHT * float(np.interp(self.best.tied_share(), _TIED_SHARES, (0, 1)))
        metrics: dict[str, Any] = {
            "weight": weight,
            "n_worth_imitating": n_worth_imitating,
            "lead": self.best.lead(),
        }
        if self.best.episodes:
            metrics |= {"best_return": self.best.returns.max(), "buffer_return_mean": self.best.returns.mean()}
        if not (imitation_coef or self.redistribute or self.explore):
            return Signals(None, None, metrics)

        rewritten = self.env_stream.rewrite(rollout, gamma, self.redistribute)
        self.best.guidance = self.env_stream.guidance
        if self.redistribute:
            metrics["redistribution_mode"] = mode = self.env_stream.redistribution.mode
            if mode != Mode.AS_PAID:
                metrics["redistribution_fit"] = self.env_stream.redistribution.fit_quality
        rewards, bootstraps = rewritten or (rollout.seen_rewards, rollout.bootstraps)
        advantages = gae(rewards, rollout.values, bootstraps, rollout.dones, gamma * gae_lambda)
        returns = None if rewritten is None else advantages + rollout.values
        # Until a first reward, advantages are the critic's noise. Following it would use up the policy's randomness.
        silent = not (self.env_stream.paid.mean[0] or self._as_published)
        advantages *= not silent
        scale = self.env_scale(advantages)
        if not (weight or novelty_weight):
            return Signals(advantages if rewritten or silent else None, returns, metrics)

        steps, (states, next_states) = rollout.transitions, self.standardized_states(rollout)
        mixed = advantages / scale
        if weight:
            rewards = self._imitation_rewards(states, steps.actions, metrics)
            mixed += weight * (self.stream.advantages(rewards, states, next_states, rollout) - mixed)
        if novelty_weight:
            rewards = self.novelty.rewards(steps.next_states)
            self.novelty.visit(*(array.reshape(rewards.size, -1) for array in (steps.states, steps.next_states)))
            mixed += novelty_weight * (self.exploration_stream.advantages(rewards, states, next_states, rollout) - mixed)
            metrics |= {"novelty": float(rewards.mean()), "novelty_weight": novelty_weight}
        # For algorithms that do not normalise advantages: they keep their size, unless the rewards say too little to set one.
        env_share = (1 - weight * (1 - self.best.guidance)) * (1 - novelty_weight)
        return Signals(mixed * (env_share * scale + 1 - env_share), returns, metrics)
