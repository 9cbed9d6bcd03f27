"""How good each agent is, and whether it is getting better."""

import numpy as np

from sb3_selfimitation.saving.state import Stateful

GOOD_SHARE = 0.8  # of the best gain
_SCORED_EPISODES = 10
_RECORD_MARGIN = 0.05  # by how much a return must beat all others to count, as a share of their range


def _rise(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The difference of the means, and twice its standard error."""
    return after.mean() - before.mean(), 2 * np.sqrt(sum(part.var(ddof=1) / len(part) for part in (before, after)))


class Scores(Stateful):
    """A gain is a return less the ``baseline``, which is the mean return of the ensemble's first episodes."""

    saved = ("recent", "first", "lowest", "highest")

    def __init__(self, n_agents: int):
        self.recent: list[list[float]] = [[] for _ in range(n_agents)]
        self.first: list[float] = []
        self.lowest, self.highest = np.inf, -np.inf

    def update(self, new_returns: list[list[float]]) -> np.ndarray:
        """Take each agent's new episodes, and return which agents have set a record."""
        everyones = [value for returns in new_returns for value in returns]
        record = self.highest + _RECORD_MARGIN * (self.highest - self.lowest) if self.first else np.inf
        self.first = self.first or everyones
        self.lowest, self.highest = min([self.lowest, *everyones]), max([self.highest, *everyones])
        for recent, returns in zip(self.recent, new_returns, strict=True):
            recent[:] = (recent + returns)[-max(_SCORED_EPISODES, len(returns)) :]
        return np.array([max(returns, default=-np.inf) > record for returns in new_returns])

    @property
    def means(self) -> np.ndarray:
        """Each agent's mean return over its recent episodes."""
        return np.array([np.mean(returns) if returns else -np.inf for returns in self.recent])

    @property
    def baseline(self) -> float:
        return float(np.mean(self.first)) if self.first else 0.0

    def are_good(self, means: np.ndarray) -> np.ndarray:
        """Which of these mean returns have ``GOOD_SHARE`` of the best one's gain. With no gain, only the best has."""
        gains = means - self.baseline
        return (gains >= GOOD_SHARE * gains.max()) & (gains > 0) | (np.arange(len(means)) == means.argmax())

    def unevenness(self, agents: np.ndarray) -> float:
        """The spread of their recent returns, as a share of their gain. It is 0 without a gain."""
        returns = [value for agent in agents for value in self.recent[agent]]
        gain = np.mean(returns) - self.baseline if returns else 0.0
        return float(np.std(returns) / gain) if gain > 0 else 0.0

    def progress(self, curve: list[float], best: float) -> float:
        """What a team gained in the later half of its life, as a share of the best gain. It is 0 if luck explains that much.

        :param curve: Its mean return in each rollout, or NaN where no episode ended
        :param best: The mean return of the best team
        """
        _, second, third, last = (part[np.isfinite(part)] for part in np.array_split(np.array(curve), 4))
        if min(len(second), len(third), len(last)) < 2:
            return 1.0
        (rise, luck), (late_rise, late_luck) = _rise(second, last), _rise(third, last)
        if rise <= luck:
            return 0.0
        # A curve that has plainly gone flat need not wait until its rise has left the later half.
        return float(np.clip(2 * (late_rise + late_luck), 0, rise) / max(best - self.baseline, rise))
