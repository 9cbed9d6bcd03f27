"""Once a rollout: score the agents, measure how alike they are, and work out what pushes them apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_selfimitation.agent import Agent
from sb3_selfimitation.ensemble.exchange import Exchange
from sb3_selfimitation.ensemble.roles import Roles
from sb3_selfimitation.ensemble.visitation import Visitation
from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.exploration.novelty import Novelty
from sb3_selfimitation.functional.svgd import js_kernel, pairwise_log_d
from sb3_selfimitation.saving.state import Stateful
from sb3_selfimitation.seeding import Purpose, generator

_N_SAMPLES = 256  # steps of each agent and rollout that the shared models learn from
_SCORED_EPISODES = 10
_JS_BESIDE_NOVELTY = 0.5


class Report(NamedTuple):
    """What all ranks need to know about one agent's rollout."""

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    returns: list[float]
    top_reward: float
    surprising_reward: float  # clearly more than this agent knows


class Diversity(Stateful):
    """Every rank holds an identical copy, because each feeds it the same reports.

    :param use_js: Whether the JS kernel and its repulsion are in use
    :param explore: Whether agents take roles and explorers are paid for novelty
    """

    saved = ("rng", "visitation", "novelty", "roles", "divergence", "recent_returns")

    def __init__(self, encoder: Encoder, n_agents: int, use_js: bool, explore: bool, seed: int):
        self._use_js, self._explore = use_js and n_agents > 1, explore
        self.rng = generator(seed, Purpose.DIVERSITY)
        self.visitation = Visitation(encoder.n_state_features + encoder.n_action_features, n_agents, self.rng)
        self.novelty, self.roles = Novelty(encoder.n_state_features, self.rng), Roles(n_agents)
        self.divergence = np.zeros((n_agents, n_agents))
        self.relocations: list[tuple[int, int]] = []
        self.recent_returns: list[list[float]] = [[] for _ in range(n_agents)]

    @property
    def scores(self) -> np.ndarray:
        """Each agent's mean return over its recent episodes."""
        return np.array([np.mean(returns) if returns else -np.inf for returns in self.recent_returns])

    def state_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and spread of all visited states. A feature that rarely changes is not blown up without bound."""
        archive = self.novelty.archive.astype(np.float64)
        spread = np.maximum(archive.std(0), np.ptp(archive, axis=0) / 10)
        return archive.mean(0), np.where(spread > 1e-3 * np.abs(archive.mean(0)), spread, np.abs(archive.mean(0)) + 1)

    def _report(self, learner: Agent, rollout: Rollout, rows: np.ndarray) -> Report:
        states, actions, next_states = (array.reshape(rollout.dones.size, -1)[rows] for array in rollout.steps[:3])
        stored = np.concatenate([rollout.rewards.ravel(), *(episode["rewards"] for episode in learner.best.episodes)])
        return Report(
            states, actions, next_states, learner.latest_returns, rollout.rewards.max(), stored.max() + 0.25 * np.ptp(stored)
        )

    def _change_roles(self, reports: list[Report], learners: Sequence[Agent], local: slice, n_steps: int) -> None:
        known = reports[int(self.scores.argmax())].surprising_reward
        discoveries = np.array([report.top_reward > known for report in reports])
        was_exploring = self.roles.exploring.copy()
        self.roles.update([report.returns for report in reports], n_steps, self.scores, discoveries)
        for learner, before, now in zip(learners, was_exploring[local], self.roles.exploring[local], strict=True):
            if now:
                learner.start_exploring(afresh=not before)

    def repulsion_advantages(
        self, learners: Sequence[Agent], rollouts: list[Rollout], temperature: float, exchange: Exchange
    ) -> np.ndarray | None:
        """Learn from this rank's rollouts and the others', and return ``(steps, envs)`` advantages, if any agent has some."""
        n_steps, local = rollouts[0].dones.size, exchange.share_of(len(self.divergence))
        rows = self.rng.permutation(n_steps)[:_N_SAMPLES]
        own = [self._report(learner, rollout, rows) for learner, rollout in zip(learners, rollouts, strict=True)]
        reports = [report for of_rank in exchange.collect(own) for report in of_rank]
        for recent, report in zip(self.recent_returns, reports, strict=True):
            recent[:] = (recent + report.returns)[-max(_SCORED_EPISODES, len(report.returns)) :]

        states, actions, next_states = (np.stack([report[field] for report in reports]) for field in range(3))
        if self._explore:
            self._change_roles(reports, learners, local, n_steps)
            reach = np.quantile(self.novelty.of_states(next_states), 0.9, axis=1)
            self.relocations = self.roles.relocations(reach, int(self.scores.argmax()), self.rng)
            self.novelty.visit(np.concatenate(states), np.concatenate(next_states))
            # Explorers are told apart by where they go: to differ in actions alone is easy, and finds nothing.
            self.visitation.emphasis = np.pad(self.novelty.emphasis(), (0, actions.shape[-1]))
        self.divergence = self.visitation.fit(np.concatenate([states, actions], axis=-1))
        others = js_kernel(self.divergence, temperature) * (1 - np.eye(len(reports)))
        repelled = self.roles.exploring if self._explore else np.full(len(reports), self._use_js)
        if not repelled[local].any():
            return None

        advantages = []
        for agent, learner, rollout in zip(range(local.start, local.stop), learners, rollouts, strict=True):
            rewards, steps = np.zeros(rollout.dones.shape), rollout.steps
            if not repelled[agent]:
                advantages.append(rewards)
                continue
            if self._use_js:
                logits = self.visitation.logits(np.concatenate([steps.states, steps.actions], axis=-1))
                closeness = others[agent] / max(others[agent].sum(), 1e-300)
                rewards += _JS_BESIDE_NOVELTY * pairwise_log_d(logits, agent) @ closeness
            if self._explore:
                rewards += self.novelty.of_states(steps.next_states)
            emphasis = self.visitation.emphasis[: steps.states.shape[-1]]
            advantages.append(learner.exploration_advantages(rewards, rollout, emphasis))
        stacked = np.stack(advantages, axis=1)
        return (stacked - stacked.mean((0, 2), keepdims=True)).reshape(len(stacked), -1).astype(np.float32)
