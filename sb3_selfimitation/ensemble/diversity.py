"""Once a rollout: score the agents, measure how alike they are, and work out what pushes them apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_selfimitation.agent import Agent
from sb3_selfimitation.ensemble.behaviours import Behaviours
from sb3_selfimitation.ensemble.exchange import Exchange
from sb3_selfimitation.ensemble.finds import Rewards, judge, rewards_of
from sb3_selfimitation.ensemble.roles import Move, Roles, Start
from sb3_selfimitation.ensemble.scores import Scores
from sb3_selfimitation.ensemble.visitation import Visitation
from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.exploration.novelty import Novelty
from sb3_selfimitation.functional.svgd import js_kernel, pairwise_log_d
from sb3_selfimitation.saving.state import Stateful
from sb3_selfimitation.seeding import Purpose, generator

_N_SAMPLES = 256  # steps of each agent and rollout that the shared models learn from
_JS_BESIDE_NOVELTY = 0.5


class Report(NamedTuple):
    """What all ranks need to know about one learner's rollout."""

    crew: np.ndarray  # the agents that played it
    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    returns: list[float]
    rewards: Rewards
    informed: bool  # whether it has been paid anything but a running cost
    reach: float  # how far an explorer got from known ground, in steps


class Diversity(Stateful):
    """Every rank holds an identical copy, because each feeds it the same reports.

    :param use_js: Whether the JS kernel and its repulsion are in use
    :param explore: Whether agents take roles and explorers are paid for novelty
    """

    saved = ("rng", "visitation", "novelty", "roles", "scores", "behaviours", "divergence")

    def __init__(self, encoder: Encoder, n_agents: int, use_js: bool, explore: bool, seed: int):
        self._use_js, self._explore = use_js and n_agents > 1, explore
        self.rng = generator(seed, Purpose.DIVERSITY)
        self.visitation = Visitation(encoder.n_state_features + encoder.n_action_features, n_agents, self.rng)
        self.novelty, self.roles = Novelty(encoder.n_state_features, self.rng), Roles(n_agents)
        self.scores, self.behaviours = Scores(n_agents), Behaviours(n_agents, encoder.n_state_features)
        self.divergence = np.zeros((n_agents, n_agents))
        self.reach, self._finds = np.zeros(n_agents), np.zeros(n_agents, int)

    @property
    def exploring(self) -> np.ndarray:
        return self.roles.exploring & self._explore

    @property
    def captains(self) -> np.ndarray:
        """The agent that holds what each agent has learned."""
        return self.roles.captains if self._explore else np.arange(len(self.divergence))

    def ranking(self) -> tuple[list[int], np.ndarray]:
        """The captains, or all agents if there are no teams, and their mean returns, best first."""
        if self._explore:
            return self.roles.ranked(self.scores)
        order = np.argsort(-self.scores.means, kind="stable")
        return order.tolist(), self.scores.means[order]

    def solutions(self) -> list[int]:
        """One agent for each behaviour that is good, best first."""
        agents, means = self.ranking()
        return self.behaviours.distinct(np.array(agents)[self.scores.are_good(means)].tolist())

    def state_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and spread of all visited states. A feature that rarely changes is not blown up without bound."""
        archive = self.novelty.archive.astype(np.float64)
        spread = np.maximum(archive.std(0), np.ptp(archive, axis=0) / 10)
        return archive.mean(0), np.where(spread > 1e-3 * np.abs(archive.mean(0)), spread, np.abs(archive.mean(0)) + 1)

    def _report(self, crew: np.ndarray, learner: Agent, rollout: Rollout, places: np.ndarray) -> Report:
        rows = (places * rollout.dones.size).astype(int)
        states, actions, next_states = (array.reshape(rollout.dones.size, -1)[rows] for array in rollout.steps[:3])
        exploring = self.exploring[crew[0]]
        reach = float(np.quantile(self.novelty.distances(next_states), 0.9)) if exploring else 0.0
        rewards = rewards_of(learner, rollout, exploring)
        informed = learner.signal.informed or not len(learner.signal.costs)
        return Report(crew, states, actions, next_states, learner.latest_returns, rewards, informed, reach)

    def observe(self, crews: list[np.ndarray], learners: Sequence[Agent], rollouts: list[Rollout], exchange: Exchange) -> None:
        """Learn from this rank's rollouts and the others'. A crew is the agents whose steps one learner gets."""
        n_steps, roles = rollouts[0].dones.size // len(crews[0]), self.roles
        n_samples = min(n_steps, _N_SAMPLES)
        places = (np.arange(n_samples) + self.rng.random(n_samples)) / n_samples
        own = [self._report(*each, places) for each in zip(crews, learners, rollouts, strict=True)]
        by_agent = {agent: report for of_rank in exchange.collect(own) for report in of_rank for agent in report.crew}
        reports = [by_agent[agent] for agent in range(len(by_agent))]
        states, actions, next_states = (np.stack([report[field] for report in reports]) for field in (1, 2, 3))
        returns = [report.returns for report in reports]
        record_returns = self.scores.update(returns)
        new_ground = self.behaviours.update(states, next_states, len(rollouts[0].dones))
        if self._explore:
            elapsed = np.array([(len(each.returns) / len(each.crew), n_steps) for each in reports])
            roles.record(returns, elapsed, np.array([report.informed for report in reports]), new_ground)
            self._finds = judge([report.rewards for report in reports], record_returns, roles, self.behaviours)
            self.reach[:] = [report.reach for report in reports]
            visitors = np.unique(roles.captains)  # a team counts once
            self.novelty.visit(np.concatenate(states[visitors]), np.concatenate(next_states[visitors]))
            # Explorers are told apart by where they go: to differ in actions alone is easy, and finds nothing.
            self.visitation.emphasis = np.pad(self.novelty.emphasis(), (0, actions.shape[-1]))
        self.divergence = self.visitation.fit(np.concatenate([states, actions], axis=-1))

    def reassign(self) -> list[Move]:
        """Change roles on what was last observed, and return the copies that this needs."""
        moves = self.roles.reassign(self._finds, self.reach, self.scores, self.behaviours, self.rng)
        for agent, source, start in moves:
            self.behaviours.samples[agent] = self.behaviours.samples[source]
            self.scores.recent[agent] = list(self.scores.recent[source]) if start == Start.JOIN else []
        return moves

    def repulsion_advantages(
        self, agent: int, learner: Agent, rollout: Rollout, temperature: float, coef: float
    ) -> np.ndarray:
        """``(steps, envs)``, centred: for being unlike the others, with weight ``coef``, and for an explorer's novelty."""
        rewards, steps = np.zeros(rollout.dones.shape), rollout.steps
        if self._use_js:
            closeness = js_kernel(self.divergence[agent], temperature) * (np.arange(len(self.divergence)) != agent)
            logits = self.visitation.logits(np.concatenate([steps.states, steps.actions], axis=-1))
            rewards += coef * _JS_BESIDE_NOVELTY * pairwise_log_d(logits, agent) @ closeness / max(closeness.sum(), 1e-300)
        if self._explore:
            rewards += np.log1p(self.novelty.distances(steps.next_states))
        advantages = learner.exploration_advantages(rewards, rollout, self.visitation.emphasis[: steps.states.shape[-1]])
        return (advantages - advantages.mean()).astype(np.float32)
