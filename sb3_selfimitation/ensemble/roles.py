"""Who exploits and who explores. If all agents are repelled all the time, they lose what they find."""

import numpy as np

from sb3_selfimitation.state import Stateful

PATIENCE = 40, 10_000  # the episodes, and the steps, for which a discovery is followed up or an explorer left alone
FRONTIER = 0.7  # an explorer with this share of the highest novelty is at a frontier
RECORD_MARGIN = 0.05  # by how much a return must beat all others to count, as a share of their range


class Roles(Stateful):
    """The best quarter of the agents exploit, and so does any that keeps getting more than the leader knows of.

    All others explore. Progress does not excuse them: a deceptive reward can show steady progress for a very long time.
    """

    saved = ("exploring", "since_discovery", "since_frontier", "lowest", "highest")

    def __init__(self, n_agents: int):
        self._n_leaders = max(1, n_agents // 4)
        self.exploring = np.arange(n_agents) >= self._n_leaders
        self.since_discovery, self.since_frontier = np.tile(PATIENCE, (n_agents, 1)), np.zeros((n_agents, 2), int)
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
        self.since_frontier = (self.since_frontier + elapsed) * self.exploring[:, None]

    def relocations(self, novelty: np.ndarray, rng: np.random.Generator) -> list[tuple[int, int]]:
        """Pairs of an explorer that has stalled on known ground, and one at the frontier that it should copy.

        Novelty is a local signal, so an explorer with only visited states around it would never get out by itself.
        """
        if not self.exploring.any():
            return []
        at_frontier = self.exploring & (novelty >= FRONTIER * novelty[self.exploring].max())
        self.since_frontier[at_frontier] = 0
        moving = np.flatnonzero((self.since_frontier >= PATIENCE).all(1))
        self.since_frontier[moving] = 0
        return [(int(agent), int(rng.choice(np.flatnonzero(at_frontier)))) for agent in moving]
