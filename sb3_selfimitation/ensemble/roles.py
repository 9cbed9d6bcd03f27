"""Who exploits and who explores. If all agents are repelled all the time, they lose what they find."""

import numpy as np

from sb3_selfimitation.saving.state import Stateful

PATIENCE = 40, 10_000  # the episodes, and the steps, for which a discovery is followed up or an explorer left alone
FRONTIER = 0.7  # an explorer with this share of the highest novelty is at a frontier
RECORD_MARGIN = 0.05  # by how much a return must beat all others to count, as a share of their range


class Roles(Stateful):
    """The best quarter of the agents exploit, and so does any that keeps getting more than the leader knows of.

    All others explore. Progress does not excuse them: a deceptive reward can show steady progress for a very long time.
    """

    saved = ("exploring", "since_discovery", "since_frontier", "since_restart", "lowest", "highest")

    def __init__(self, n_agents: int):
        self._n_leaders = max(1, n_agents // 4)
        self.exploring = np.arange(n_agents) >= self._n_leaders
        self.since_discovery, self.since_frontier = np.tile(PATIENCE, (n_agents, 1)), np.zeros((n_agents, 2), int)
        self.since_restart = np.zeros(2)
        self.lowest, self.highest = np.inf, -np.inf

    def update(self, new_returns: list[list[float]], n_steps: int, scores: np.ndarray, surprised: np.ndarray) -> None:
        """Change roles after a rollout.

        :param new_returns: Of each agent's episodes in it
        :param n_steps: Of each agent in it
        :param scores: Each agent's mean recent return
        :param surprised: Which agents got a larger reward in one step than any that the leader knows
        """
        peaks = np.array([max(returns, default=-np.inf) for returns in new_returns])
        record = self.highest + RECORD_MARGIN * (self.highest - self.lowest) if np.isfinite(self.highest) else np.inf
        self.lowest = min([self.lowest, *(value for returns in new_returns for value in returns)])
        self.highest = max(self.highest, float(peaks.max()))

        elapsed = np.array([(len(returns), n_steps) for returns in new_returns])
        self.since_discovery = (self.since_discovery + elapsed) * ~(surprised | (peaks > record))[:, None]
        self.exploring = (self.since_discovery >= PATIENCE).all(1)
        self.exploring[np.argsort(-scores, kind="stable")[: self._n_leaders]] = False
        self.since_restart += elapsed.mean(0)
        self.since_frontier = (self.since_frontier + elapsed) * self.exploring[:, None]

    def relocations(self, novelty: np.ndarray, leader: int, rng: np.random.Generator) -> list[tuple[int, int]]:
        """Pairs of an explorer and the agent that it should copy. Novelty is a local signal, so this is how it travels.

        One that has stalled on known ground copies one at a frontier. If nearly all are at a frontier, they may be
        running the same way for ever, so the last third start again from the leader, at most once per ``PATIENCE``.
        """
        if not self.exploring.any():
            return []
        at_frontier = self.exploring & (novelty >= FRONTIER * novelty[self.exploring].max())
        pioneers = np.flatnonzero(at_frontier)
        self.since_frontier[at_frontier] = 0
        stalled = np.flatnonzero((self.since_frontier >= PATIENCE).all(1))
        self.since_frontier[stalled] = 0
        moves = [(int(agent), int(rng.choice(pioneers))) for agent in stalled]
        if len(pioneers) > 2 * self.exploring.sum() / 3 and (self.since_restart >= PATIENCE).all():
            self.since_restart[:] = 0
            restarts = pioneers[np.argsort(novelty[pioneers])[: len(pioneers) // 3]]
            moves += [(int(agent), leader) for agent in restarts]
        return moves
