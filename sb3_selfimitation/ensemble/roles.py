"""Who exploits and who explores. If all agents are repelled all the time, they lose what they find."""

import numpy as np

from sb3_selfimitation.state import Stateful

PATIENCE = 40  # episodes without progress, after which an agent that does not lead goes exploring
PROGRESS = 0.05  # the least gain that counts, as a share of the range of all returns
LEADERS = 1


class Roles(Stateful):
    """All agents start by exploiting. One that stalls behind the leader explores, until it finds something new."""

    saved = ("exploring", "best_episode", "best_mean", "idle", "lowest", "highest")

    def __init__(self, n_agents: int):
        self.exploring = np.zeros(n_agents, bool)
        self.best_episode, self.best_mean = np.full(n_agents, -np.inf), np.full(n_agents, -np.inf)
        self.idle = np.zeros(n_agents, int)
        self.lowest, self.highest = np.inf, -np.inf

    def update(self, new_returns: list[list[float]], scores: np.ndarray, discoveries: np.ndarray) -> None:
        """Change roles.

        :param new_returns: Of each agent's episodes since the last call
        :param scores: Each agent's mean recent return
        :param discoveries: Which agents were just paid in a way that none was before
        """
        peaks = np.array([max(returns, default=-np.inf) for returns in new_returns])
        if not np.isfinite(peaks).any():
            self.exploring &= ~discoveries
            return
        self.lowest = min(self.lowest, *(value for returns in new_returns for value in returns))
        self.highest = max(self.highest, float(peaks.max()))
        gain = PROGRESS * (self.highest - self.lowest)
        new_peak, new_mean = peaks > self.best_episode + gain, scores > self.best_mean + gain
        self.best_episode[new_peak], self.best_mean[new_mean] = peaks[new_peak], scores[new_mean]

        returning = self.exploring & (new_peak | discoveries)
        self.best_mean[returning] = scores[returning]
        self.idle = np.where(new_peak | new_mean | returning, 0, self.idle + [len(returns) for returns in new_returns])
        leaving = ~self.exploring & (self.idle >= PATIENCE)
        self.exploring = (self.exploring & ~returning) | leaving
        self.exploring[np.argsort(-scores)[:LEADERS]] = False
