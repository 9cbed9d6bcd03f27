"""A policy, its reward sources, its plan and its generators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from sb3_selfimitation import arguments, evidence
from sb3_selfimitation.adapters.rollout import RolloutAdapter, Targets
from sb3_selfimitation.credit.ending import Ending
from sb3_selfimitation.credit.redistribution import Redistribution
from sb3_selfimitation.engine.weights import copy_policy
from sb3_selfimitation.experience.episodes import STORAGE_BYTES, Episode, EpisodeAssembler
from sb3_selfimitation.experience.features import Encoder, Layout
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.recorder import is_recurrent
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.experience.steps import RewardSource
from sb3_selfimitation.exploration.randomness import Randomness
from sb3_selfimitation.exploration.signal import Signal
from sb3_selfimitation.exploration.visits import RARE, Visits
from sb3_selfimitation.imitation.behaviour_cloning import can_clone
from sb3_selfimitation.imitation.cloning import Lesson
from sb3_selfimitation.imitation.demonstrations import Demonstrations
from sb3_selfimitation.imitation.examples import Examples
from sb3_selfimitation.imitation.furthest import FurthestEpisodes
from sb3_selfimitation.imitation.tutor import Tutor
from sb3_selfimitation.plan import Plan
from sb3_selfimitation.recipes import RECIPES
from sb3_selfimitation.saving.state import FRESH, Stateful
from sb3_selfimitation.seeding import Purpose, generator, minibatch_generator

DEFAULT_IMITATION_COEF = 0.3
RULES = {
    "imitation_coef": arguments.schedule(arguments.number(0, 1)),
    "n_best_episodes": arguments.integer(1),
    "redistribute": arguments.flag(),
    "explore": arguments.optional(arguments.flag()),
    "recipe": arguments.choice(*RECIPES),
}
_LOG_STD_SLACK = 0.5  # how far below its initial value the log_std of an explorer may be


def is_plain_ppo(options: Mapping[str, Any]) -> bool:
    return options["imitation_coef"] == 0 and not (options["redistribute"] or options["explore"])


class Agent(Stateful):
    """All that one policy learns from besides the env's rewards.

    :param options: The values of the names in ``RULES``
    :param n_peers: How many agents share the model's memory limit
    :param rescale: Whether to rescale rewards that stay where they were paid, too
    :param layout: That of a saved agent, whose state will be loaded
    """

    def __init__(
        self,
        policy: BasePolicy,
        seed: int | None,
        options: Mapping[str, Any],
        n_peers: int = 1,
        rescale: bool = False,
        layout: Sequence[Any] | None = None,
    ):
        self.policy, self.options, self._recipe = policy, options, RECIPES[options["recipe"]]
        self.storage_bytes = STORAGE_BYTES // n_peers
        self.rng, self.action_rng = generator(seed, Purpose.IMITATION), generator(seed, Purpose.ACTIONS)
        self.minibatch_rng = minibatch_generator(seed)
        self.layout: tuple[Any, ...] = tuple(layout or Layout(recall=is_recurrent(policy)))
        self.encoder = Encoder(policy.observation_space, policy.action_space, Layout(*self.layout))
        n_states = self.encoder.n_state_features
        self.assembler = EpisodeAssembler()
        self.latest_returns: list[float] = []
        self.best = self._recipe.episodes(options["n_best_episodes"])
        self.demonstrations = Demonstrations(self.best)
        self.tutor = Tutor(self.demonstrations, self.best, self.rng)
        self.examples = Examples(self.best, self.demonstrations, can_clone(policy))
        self.state_moments = Moments(n_states, memory=500_000)
        self.credit = Redistribution(self.encoder, self.rng)
        self.signal, self.visits, self.furthest = Signal(), Visits(n_states), FurthestEpisodes(options["n_best_episodes"])
        self.randomness = Randomness(policy.action_space)
        self.sources: dict[str, RewardSource] = {
            "imitation": self._recipe.imitation(self.examples, self.encoder, self.state_moments, self.rng),
            "novelty": self.visits,
            "ending": Ending(),
        }
        self.adapter = RolloutAdapter(self.credit, self.sources, self.state_moments, self.rng, rescale)
        self.plan = Plan()

    def entries(self) -> dict[str, Any]:
        return {
            "generators": {"learning": self.rng, "actions": self.action_rng, "minibatches": self.minibatch_rng},
            "layout": self.layout,
            "episodes": self.best,
            "demonstrations": self.demonstrations,
            "tutor": self.tutor,
            "furthest": self.furthest,
            "signal": self.signal,
            "randomness": self.randomness,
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
        for part in (self.credit, self.signal, self.visits, self.furthest, self.adapter.env.time_limit):
            part.interrupt()

    def bytes_per_episode(self, n_envs: int) -> int:
        return self.storage_bytes // (self.best.capacity + n_envs)

    def _steps_to_frontier(self, episode: Episode) -> int:
        """What an episode did from its first rare cell on was chance. To clone that would keep the rest untried."""
        counts = self.visits.counts(self.encoder.states(episode["observations"], len(episode["actions"])))
        return 1 + int(np.argmax(np.append(counts[1:], 0) <= RARE))

    def lesson(self) -> Lesson:
        episodes = self.furthest if self.plan.clone_furthest else self.best
        if self.plan.cloning and self.plan.clone_furthest and self.plan.stop_at_frontier:
            episodes = self.furthest.beginnings(self._steps_to_frontier)
        return Lesson(episodes, self.plan.cloning, self.adapter.env.credit_quality, self.rng)

    def start_exploring(self, afresh: bool) -> None:
        """Drop the episodes that it has played, so that it imitates what it finds and not what it has left behind.

        :param afresh: Whether to forget its recent returns too
        """
        policy: Any = self.policy
        self.best.drop_own_episodes()
        if hasattr(policy, "log_std"):  # a leader may have little noise left, and an explorer must not lose its own
            policy.log_std.data.clamp_(min=policy.log_std_init - _LOG_STD_SLACK)
        if afresh:
            self.best.recent_returns = []

    def exploration_advantages(self, rewards: np.ndarray, rollout: Rollout, emphasis: np.ndarray) -> np.ndarray:
        """Advantages of rewards that an ensemble pays. Their critic sees each feature scaled by its ``emphasis``."""
        states, next_states = (emphasis * array for array in self.adapter.standardized_states(rollout))
        return self.adapter.streams["novelty"].advantages(rewards, states, next_states, rollout)

    def overshoot(self, actions: np.ndarray) -> np.ndarray:
        """How far each sampled action lay outside its bounds, in half ranges. There, noise tries nothing."""
        if not isinstance(self.policy.action_space, spaces.Box) or self.policy.squash_output:
            return np.zeros(actions.shape[:2])
        return np.maximum(np.abs(self.encoder.actions(actions)) - 1, 0).sum(-1)

    def return_to_furthest(self, distances: Callable[[np.ndarray], np.ndarray], reach: float) -> None:
        """As an explorer, clone the way to the furthest state that it has seen, if it does not usually get that far."""
        self.furthest.keep_furthest(self.best.own_episodes, lambda *seen: distances(self.encoder.states(*seen)))
        lead = self.furthest.returns.max(initial=0) / reach
        self.plan = Plan(cloning=float(np.clip(lead - 1, 0, 1)), clone_furthest=True)

    def best_paid(self) -> tuple[Episode, np.ndarray]:
        """Its own stored episode with the step of greatest merit, and the merits of its steps."""
        each = [(episode, self.signal.episode_merits(episode)) for episode in self.best.own_episodes]
        return max(each, key=lambda pair: pair[1].max())

    def mark_find(self) -> None:
        """As the founder of a team, keep the way to the largest reward that it has just been paid."""
        episode, rewards = self.best_paid()
        self.furthest.keep_way(episode, int(rewards.argmax()), float(rewards.max() + rewards.min()) / 2)

    def return_to_find(self, rollout: Rollout) -> None:
        """Clone that way while most episodes end without the reward. Lesser ones would else draw the team off it."""
        peaks = self.signal.merits(rollout.rewards, rollout.terminated).max(0)[rollout.dones.any(0)]
        if len(peaks) and self.furthest.episodes and (missed := np.mean(peaks < self.furthest.returns[0])) > 0.5:
            self.plan = replace(self.plan, cloning=float(missed), clone_furthest=True)

    def forget_actions(self) -> None:
        """Act at random again, as an untrained policy does, but keep the features."""
        policy: Any = self.policy
        for part in policy.action_net.parameters():
            part.data *= 0.01 if part.requires_grad else 1

    def become(self, other: Agent) -> None:
        """Take over all that another agent has learned, but draw other random numbers."""
        seed = int(self.rng.integers(2**32))
        copy_policy(other.policy, self.policy)
        self.load_state_dict(other.state_dict() | {"demonstrations": FRESH})  # it has the same ones
        self.reseed(seed)
        self.interrupt()

    def copy_from(self, other: Agent) -> None:
        """Go on exploring from where another agent is."""
        copy_policy(other.policy, self.policy)
        self.furthest.load_state_dict(other.furthest.state_dict())
        self.state_moments.load_state_dict(other.state_moments.state_dict())
        self.adapter.streams["novelty"].load_state_dict(other.adapter.streams["novelty"].state_dict())

    def _experience(self, rollout: Rollout, model_rewards: bool) -> np.ndarray | None:
        """Store the episodes, and return the redistributed rewards if there are any."""
        played, rewards, max_bytes = [], [], self.bytes_per_episode(rollout.dones.shape[1])
        for part in rollout.parts():
            if part.gaps:
                self.interrupt()
            played += self.assembler.add(part, max_bytes)
            if model_rewards:
                self.signal.observe(part.steps)
                if self.options["redistribute"]:
                    rewards.append(self.credit.spread(part.steps))
                else:
                    self.credit.timing.update(part.rewards, part.dones)
        self.latest_returns = [episode.total_reward for episode in played]
        self.tutor.observe(self.latest_returns, rollout.dones.size)
        self.best.add(played, self.adapter.env.credit_quality, rollout.dones.size)
        return np.concatenate(rewards) if rewards and self.credit.mode else None

    def observe(self, rollout: Rollout) -> dict[str, float]:
        """Store the episodes and learn what their steps earned, for an algorithm that has no advantages to mix."""
        self._experience(rollout, model_rewards=True)
        returns = {name: value for name, value in self._metrics().items() if "return" in name}
        return returns | (self.credit.metrics() if self.options["redistribute"] else {})

    def process(self, rollout: Rollout, imitation_coef: float, hands_off: bool = False) -> tuple[Targets, dict[str, float]]:
        """Learn from a rollout, and return what to write into its buffer, and metrics.

        :param hands_off: Whether to leave the buffer as it is, and only store episodes
        """
        redistribute, adapter = self.options["redistribute"], self.adapter
        hands_off = hands_off or (is_plain_ppo(self.options) and not imitation_coef)
        redistributed = self._experience(rollout, not hands_off)
        targets, metrics, self.plan = Targets(None, None), {}, Plan()
        if not hands_off:
            self.randomness.update(rollout.log_probs)
            rewards, bootstraps = adapter.env.rewrite(rollout, redistributed, redistribute)
            draft = self._recipe.plan(evidence.gather(self, imitation_coef))
            estimates = adapter.estimate(rollout, rewards, bootstraps, draft)
            if "novelty" in draft.weights and imitation_coef:
                self.furthest.offer(rollout, estimates.rewards["novelty"], self.bytes_per_episode(rollout.dones.shape[1]))
            elif self.options["explore"] is not False:  # else an ensemble may keep a way there
                self.furthest.clear()
            self.plan = self._recipe.plan(evidence.gather(self, imitation_coef))  # with what this rollout has shown
            targets = adapter.mix(estimates, self.plan, self.randomness.surprise(rollout.log_probs))
            metrics = estimates.metrics
        return targets, metrics | self._metrics() | (self.credit.metrics() if redistribute else {})

    def _metrics(self) -> dict[str, float]:
        best, weights = self.best, self.plan.weights
        metrics = {"weight": weights.get("imitation", 0.0), "n_worth_imitating": float(np.count_nonzero(best.weights()))}
        metrics |= {"lead": best.lead(self.adapter.env.credit_quality), "novelty_weight": weights.get("novelty", 0.0)}
        if "imitation" in weights:
            metrics["agreement"] = self.adapter.streams["imitation"].agreement
        if "ending" in weights:
            metrics["ending_weight"] = weights["ending"]
        if best.episodes:
            metrics |= {"best_return": best.returns.max(), "buffer_return_mean": best.returns.mean()}
        return metrics | self.tutor.metrics()
