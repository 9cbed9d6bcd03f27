"""A policy, its reward sources, its plan and its generators."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.policies import BasePolicy

from sb3_selfimitation import arguments
from sb3_selfimitation.adapters.rollout import RolloutAdapter, Targets
from sb3_selfimitation.credit.redistribution import Redistribution
from sb3_selfimitation.experience.episodes import STORAGE_BYTES, EpisodeAssembler
from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.experience.steps import RewardSource
from sb3_selfimitation.exploration.novelty import Novelty
from sb3_selfimitation.imitation.cloning import Lesson
from sb3_selfimitation.plan import Evidence, Plan
from sb3_selfimitation.recipes import RECIPES
from sb3_selfimitation.saving.state import Stateful
from sb3_selfimitation.seeding import Purpose, generator, minibatch_generator

DEFAULT_IMITATION_COEF = 0.3
RULES = {
    "imitation_coef": arguments.schedule(arguments.number(0, 1)),
    "n_best_episodes": arguments.integer(1),
    "redistribute": arguments.flag(),
    "explore": arguments.flag(),
    "recipe": arguments.choice(*RECIPES),
}
_LATEST_EPISODES = 16
_LOG_STD_SLACK = 0.5  # how far below its initial value the log_std of a copy may be


class Agent(Stateful):
    """All that one policy learns from besides the env's rewards.

    :param options: The values of the names in ``RULES``
    :param n_peers: How many agents share the model's memory limit
    :param rescale: Whether to rescale rewards that stay where they were paid, too
    """

    def __init__(
        self, policy: BasePolicy, seed: int | None, options: Mapping[str, Any], n_peers: int = 1, rescale: bool = False
    ):
        self.policy, self._options, self._recipe = policy, options, RECIPES[options["recipe"]]
        self.storage_bytes = STORAGE_BYTES // n_peers
        self.rng, self.action_rng = generator(seed, Purpose.IMITATION), generator(seed, Purpose.ACTIONS)
        self.minibatch_rng = minibatch_generator(seed)
        self.encoder = Encoder(policy.observation_space, policy.action_space)
        n_states, n_actions = self.encoder.n_state_features, self.encoder.n_action_features
        self.assembler = EpisodeAssembler()
        self.latest_returns: list[float] = []
        self.best = self._recipe.episodes(options["n_best_episodes"])
        self.state_moments = Moments(n_states, memory=500_000)
        self.credit = Redistribution(n_states, n_actions, self.rng)
        self.sources: dict[str, RewardSource] = {
            "imitation": self._recipe.imitation(self.best, self.encoder, self.state_moments, self.rng),
            "novelty": Novelty(n_states, self.rng),
        }
        self.adapter = RolloutAdapter(self.credit, self.sources, self.state_moments, self.rng, rescale)
        self.plan = Plan(1.0, {}, 0.0)

    def entries(self) -> dict[str, Any]:
        return {
            "generators": {"learning": self.rng, "actions": self.action_rng, "minibatches": self.minibatch_rng},
            "episodes": self.best,
            "state_moments": self.state_moments,
            "credit": self.credit,
            "critics": self.adapter,
            **self.sources,
        }

    def reseed(self, seed: int) -> None:
        for purpose, rng in ((Purpose.IMITATION, self.rng), (Purpose.ACTIONS, self.action_rng)):
            rng.bit_generator.state = generator(seed, purpose).bit_generator.state
        self.minibatch_rng.bit_generator.state = minibatch_generator(seed).bit_generator.state

    def interrupt(self) -> None:
        """Forget unfinished episodes, because some of their steps went unrecorded."""
        self.assembler = EpisodeAssembler()
        self.credit.interrupt()

    def bytes_per_episode(self, n_envs: int) -> int:
        return self.storage_bytes // (self.best.capacity + n_envs)

    def lesson(self) -> Lesson:
        return Lesson(self.best, self.plan.cloning, self.adapter.env.credit_quality, self.rng)

    def start_exploring(self, afresh: bool) -> None:
        """Drop the episodes that it has played, so that it imitates what it finds and not what it has left behind.

        :param afresh: Whether to forget its recent returns too
        """
        self.best.drop_own_episodes()
        if afresh:
            self.best.recent_returns, self.best.recent_lengths = [], []

    def exploration_advantages(self, rewards: np.ndarray, rollout: Rollout, emphasis: np.ndarray) -> np.ndarray:
        """Advantages of rewards that an ensemble pays. Their critic sees each feature scaled by its ``emphasis``."""
        states, next_states = (emphasis * array for array in self.adapter.standardized_states(rollout))
        return self.adapter.streams["novelty"].advantages(rewards, states, next_states, rollout)

    def copy_from(self, other: "Agent") -> None:
        """Go on exploring from where another agent is."""
        policy: Any = self.policy
        policy.load_state_dict(other.policy.state_dict())
        policy.optimizer.load_state_dict(deepcopy(other.policy.optimizer.state_dict()))
        if hasattr(policy, "log_std"):  # a leader may have little noise left
            policy.log_std.data.clamp_(min=policy.log_std_init - _LOG_STD_SLACK)
        self.state_moments.load_state_dict(other.state_moments.state_dict())
        self.adapter.streams["novelty"].load_state_dict(other.adapter.streams["novelty"].state_dict())

    def _evidence(self, imitation_coef: float, progress: float, quality_before: float, quality: float) -> Evidence:
        best, worth = self.best, int(np.count_nonzero(self.best.weights()))
        return Evidence(
            imitation_coef=imitation_coef,
            explore=self._options["explore"],
            progress=progress,
            rewarded=self.adapter.env.rewarded,
            credit_quality=quality_before,
            n_worth_imitating=worth,
            lead=best.lead(quality),
            latest_lead=best.lead(quality_before, _LATEST_EPISODES),
            matched_share=best.matched_share() if worth else 0.0,
            tied_share=best.tied_share(),
            length_ratio=best.length_ratio() if worth else 0.0,
        )

    def process(self, rollout: Rollout, imitation_coef: float, progress: float) -> tuple[Targets, dict[str, float]]:
        """Learn from a rollout, and return what to write into its buffer, and metrics."""
        played = self.assembler.add(rollout, self.bytes_per_episode(len(rollout.starts)))
        self.latest_returns = [episode.total_reward for episode in played]
        env, redistribute = self.adapter.env, self._options["redistribute"]
        quality_before = env.credit_quality
        self.best.add(played, quality_before)
        plain = not (imitation_coef or redistribute or self._options["explore"])
        rewritten = None if plain else env.rewrite(rollout, redistribute)
        evidence = self._evidence(imitation_coef, progress, quality_before, env.credit_quality)
        self.plan = self._recipe.plan(evidence)
        targets, metrics = (Targets(None, None), {}) if plain else self.adapter.mix(rollout, rewritten, self.plan)
        metrics |= {"weight": self.plan.weights["imitation"], "n_worth_imitating": evidence.n_worth_imitating}
        metrics |= {"lead": evidence.lead} | (self.credit.metrics() if redistribute else {})
        if self.plan.weights["novelty"]:
            metrics["novelty_weight"] = self.plan.weights["novelty"]
        if self.best.episodes:
            metrics |= {"best_return": self.best.returns.max(), "buffer_return_mean": self.best.returns.mean()}
        return targets, metrics
