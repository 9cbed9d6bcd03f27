"""Once a rollout: score the agents, measure how alike they are, and work out what pushes them apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_selfimitation.agent import Agent
from sb3_selfimitation.ensemble.behaviours import Behaviours
from sb3_selfimitation.ensemble.exchange import Exchange
from sb3_selfimitation.ensemble.expedition import Expedition, Trail
from sb3_selfimitation.ensemble.finds import Rewards, judge, rewards_of
from sb3_selfimitation.ensemble.roles import Move, Roles, Start
from sb3_selfimitation.ensemble.scores import Scores
from sb3_selfimitation.ensemble.visitation import Visitation
from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.experience.steps import Steps
from sb3_selfimitation.exploration.atlas import Course, Survey
from sb3_selfimitation.functional.advantages import unit
from sb3_selfimitation.functional.svgd import js_kernel, pairwise_log_d
from sb3_selfimitation.saving.state import Stateful
from sb3_selfimitation.seeding import Purpose, generator

_N_SAMPLES = 256  # steps of each agent and rollout that the shared models learn from
_GUIDANCE = 0.6  # its share in an explorer's advantages


class Report(NamedTuple):
    """What all ranks need to know about one learner's rollout."""

    crew: np.ndarray  # the agents that played it
    sample: Steps
    cells: tuple[Survey, np.ndarray] | None  # a ``Trail.summary``, if there are roles
    returns: list[float]
    rewards: Rewards
    informed: bool  # whether it has been paid anything but a running cost
    reach: float  # the rarity of the cells that an explorer got to


class Diversity(Stateful):
    """Every rank holds an identical copy, because each feeds it the same reports.

    :param use_js: Whether the JS kernel and its repulsion are in use
    :param explore: Whether agents take roles and explorers are paid for novelty
    """

    saved = ("rng", "visitation", "expedition", "roles", "scores", "behaviours", "divergence")

    def __init__(self, encoder: Encoder, n_agents: int, use_js: bool, explore: bool, seed: int):
        self._use_js, self._explore = use_js and n_agents > 1, explore
        self.rng = generator(seed, Purpose.DIVERSITY)
        self.visitation = Visitation(encoder.n_state_features + encoder.n_action_features, n_agents, self.rng)
        self.expedition, self.roles = Expedition(encoder.n_state_features, self.rng), Roles(n_agents)
        self.scores, self.behaviours = Scores(n_agents), Behaviours(n_agents, encoder.n_state_features)
        self.divergence = np.zeros((n_agents, n_agents))
        self.reach, self._finds = np.zeros(n_agents), np.zeros(n_agents, int)
        self._trails: dict[int, Trail] = {}  # of this rank's learners
        self._samples: list[Steps] = []  # of all learners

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

    def _report(self, crew: np.ndarray, learner: Agent, rollout: Rollout, places: np.ndarray) -> Report:
        sample = rollout.steps.take(np.divmod((places * rollout.dones.size).astype(int), rollout.dones.shape[1]))
        exploring, cells = self.exploring[crew[0]], None
        if self._explore:
            merits = learner.signal.merits(rollout.rewards, rollout.terminated)
            self._trails[crew[0]] = self.expedition.trail(crew[0], rollout.steps._replace(rewards=merits))
            cells = self._trails[crew[0]].summary()
        reach = float(np.quantile(self.expedition.rarity(sample.next_states), 0.9)) if exploring else 0.0
        informed = learner.signal.informed or not len(learner.signal.costs)
        return Report(crew, sample, cells, learner.latest_returns, rewards_of(learner, rollout, exploring), informed, reach)

    def observe(self, crews: list[np.ndarray], learners: Sequence[Agent], rollouts: list[Rollout], exchange: Exchange) -> None:
        """Learn from this rank's rollouts and the others'. A crew is the agents whose steps one learner gets."""
        n_steps, roles = rollouts[0].dones.size // len(crews[0]), self.roles
        n_samples = min(n_steps, _N_SAMPLES)
        places = (np.arange(n_samples) + self.rng.random(n_samples)) / n_samples
        own = [self._report(*each, places) for each in zip(crews, learners, rollouts, strict=True)]
        by_learner = [report for of_rank in exchange.collect(own) for report in of_rank]
        by_agent = {agent: report for report in by_learner for agent in report.crew}
        reports = [by_agent[agent] for agent in range(len(by_agent))]
        states, actions, next_states = (np.stack([report.sample[field] for report in reports]) for field in range(3))
        returns = [report.returns for report in reports]
        record_returns = self.scores.update(returns)
        self.behaviours.update(states, next_states, len(rollouts[0].dones))
        visitors, which = np.unique(self.captains, return_inverse=True)  # a team counts once
        if self._explore:
            new_ground = self.expedition.record([report.cells for report in by_learner if report.cells])
            elapsed = np.array([(len(each.returns) / len(each.crew), n_steps) for each in reports])
            informed = np.array([report.informed for report in reports])
            roles.record(returns, elapsed, informed, new_ground, self.expedition.reliability)
            self._finds = judge([report.rewards for report in reports], record_returns, roles, self.behaviours)
            self.reach[:] = [report.reach for report in reports]
            self.expedition.visited.add(np.concatenate(states[visitors]), np.concatenate(next_states[visitors]))
            # Explorers are told apart by where they go: to differ in actions alone is easy, and finds nothing.
            self.visitation.emphasis = np.pad(self.expedition.visited.emphasis(), (0, actions.shape[-1]))
            # A team that has settled hardly moves, and would shrink the cells.
            moving = roles.exploring | (not self.expedition.visits.next_fit)
            self._samples = [report.sample for report in by_learner if moving[report.crew[0]]]
        self.divergence = self.visitation.fit(np.concatenate([states, actions], axis=-1)[visitors], visitors)[which][:, which]

    def reassign(self) -> list[Move]:
        """Change roles on what was last observed, and return the copies that this needs."""
        if self._samples:
            self.expedition.refit(Steps(*map(np.concatenate, zip(*self._samples, strict=True))))
        moves = self.roles.reassign(self._finds, self.reach, self.scores, self.behaviours, self.rng)
        for agent, source, start in moves:
            self.behaviours.samples[agent] = self.behaviours.samples[source]
            self.scores.recent[agent] = list(self.scores.recent[source]) if start == Start.JOIN else []
        return moves

    def _unlikeness(self, agent: int, steps: Steps, temperature: float) -> np.ndarray:
        """The JS kernel's reward: ``sum_j k(j, i) log D_ij``, over the sum of the kernel."""
        visitors = np.unique(self.captains)
        closeness = js_kernel(self.divergence[agent, visitors], temperature) * (visitors != agent)
        logits = self.visitation.logits(np.concatenate([steps.states, steps.actions], axis=-1))[..., visitors]
        return pairwise_log_d(logits, int(np.searchsorted(visitors, agent))) @ closeness / max(closeness.sum(), 1e-300)

    def _advantages(self, rewards: np.ndarray, learner: Agent, rollout: Rollout) -> np.ndarray:
        emphasis = self.visitation.emphasis[: rollout.steps.states.shape[-1]]
        advantages = learner.exploration_advantages(rewards, rollout, emphasis)
        return advantages - advantages.mean()

    def repulsion_advantages(self, agent: int, learner: Agent, rollout: Rollout, temperature: float) -> np.ndarray:
        """``(steps, envs)``, centred: for being unlike the others."""
        return self._advantages(self._unlikeness(agent, rollout.steps, temperature), learner, rollout)

    def explorer_advantages(
        self, agent: int, learner: Agent, rollout: Rollout, frontier: Course, temperature: float, coef: float
    ) -> np.ndarray:
        """Those of novelty, of following its course, and of repulsion with weight ``coef``."""
        expedition, coef, trail, course = self.expedition, coef * self._use_js, self._trails[agent], None
        if agent == self.roles.seeker:
            course = expedition.to_prizes(np.concatenate(self.behaviours.samples[list(self.roles.teams)]), coef)
        rewards = unit(expedition.novelty(trail))
        if coef:
            rewards += coef * unit(self._unlikeness(agent, rollout.steps, temperature))
        guidance = expedition.guidance(course or frontier, trail, rollout.steps)
        return (1 - _GUIDANCE) * self._advantages(rewards, learner, rollout) + _GUIDANCE * guidance
