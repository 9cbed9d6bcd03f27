"""What the discriminator is shown: the best episodes, and the demonstrations of a policy that cannot be cloned."""

import numpy as np

from sb3_selfimitation.functional.observations import Observations, map_obs
from sb3_selfimitation.imitation.best_episodes import BestEpisodes
from sb3_selfimitation.imitation.demonstrations import Demonstrations
from sb3_selfimitation.imitation.tutor import standing


class Examples:
    """:param cloned: Whether a tutor teaches the demonstrations"""

    def __init__(self, best: BestEpisodes, demonstrations: Demonstrations, cloned: bool):
        self._best, self._demonstrations, self._cloned = best, demonstrations, cloned

    def _returns(self) -> np.ndarray:
        return np.zeros(0) if self._cloned else self._demonstrations.returns()

    def lead(self) -> float:
        """How far the demonstrations with rewards are ahead of recent episodes, in standard errors."""
        returns, recent = self._returns(), self._best.recent_returns
        known = returns[~np.isnan(returns)].tolist()
        return standing(known, recent) if known and recent else 0.0

    def unbeaten(self) -> np.ndarray:
        """The indices of the demonstrations to show. Those with rewards count only while they lead."""
        returns = self._returns()
        return np.flatnonzero(np.isnan(returns) | (self.lead() > 1))

    def sample(self, n_samples: int, rng: np.random.Generator) -> tuple[Observations, np.ndarray]:
        """Raw observations and their actions: half from each kind, if there are both."""
        if not len(indices := self.unbeaten()):
            return self._best.sample(n_samples, rng)
        n_best = n_samples // 2 if self._best.weights().any() else 0
        observations, actions, _ = self._demonstrations.select(indices).sample(n_samples - n_best, rng)
        if not n_best:
            return observations, actions
        more, their_actions = self._best.sample(n_best, rng)
        return map_obs(lambda *parts: np.concatenate(parts), observations, more), np.concatenate([actions, their_actions])
