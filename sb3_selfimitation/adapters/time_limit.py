"""Keep a time limit from looking better than an earlier end that pays more."""

import numpy as np

from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.experience.steps import Ages
from sb3_selfimitation.saving.state import Stateful


class TimeLimit(Stateful):
    """An episode that is cut off after T steps is credited with the critic's value, which no user will ever be paid.

    That credit keeps the critic's targets smooth. So it stays, and an episode that ends after t steps gets its equal:
    ``gamma ** (T - t)`` times the mean credit. Then both are compared by the rewards within the limit alone.
    """

    saved = ("length", "credits")

    def __init__(self) -> None:
        self.length, self.credits = 0, Moments(1, memory=10)
        self.interrupt()

    def interrupt(self) -> None:
        self._ages = Ages()

    def compensation(self, rollout: Rollout, bootstraps: np.ndarray) -> np.ndarray:
        """What to add to the bootstraps."""
        lengths = self._ages(rollout.starts | np.vstack([rollout.starts[:1], rollout.dones[:-1]])) + 1
        if rollout.truncated.any():
            self.length = int(lengths[rollout.truncated].max())
            self.credits.update(bootstraps[rollout.truncated].astype(np.float64))
        credit = max(0.0, float(self.credits.mean[0]))
        return rollout.terminated * (lengths <= self.length) * rollout.gamma ** np.maximum(self.length - lengths, 0) * credit
