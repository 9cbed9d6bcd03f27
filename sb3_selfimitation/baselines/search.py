"""Ask/tell optimisers that maximise a score."""

from abc import ABC, abstractmethod

import numpy as np

from sb3_selfimitation.engine.mlp import StackedAdam
from sb3_selfimitation.saving.state import Stateful


def centered_ranks(scores: np.ndarray) -> np.ndarray:
    """Ranks scaled to ``[-0.5, 0.5]``. Ties share their mean rank, so equal scores push nowhere."""
    return np.sign(scores[:, None] - scores).sum(1) / (2 * (len(scores) - 1))


class Search(Stateful, ABC):
    """A Gaussian over parameter vectors. ``mean`` is the best guess."""

    def __init__(self, n_parameters: int, rng: np.random.Generator):
        self.mean, self.rng = np.zeros(n_parameters, np.float32), rng

    @abstractmethod
    def ask(self, n_candidates: int, std: float) -> np.ndarray:
        """``(n_candidates, parameters)``."""

    @abstractmethod
    def tell(self, candidates: np.ndarray, scores: np.ndarray, learning_rate: float) -> None:
        """Move toward the better candidates."""


class CrossEntropySearch(Search):
    """Refits a diagonal Gaussian to the best candidates. ``std`` is added to it, so that it cannot collapse early."""

    saved = ("rng", "variance")

    def __init__(self, n_parameters: int, rng: np.random.Generator, elite_fraction: float):
        super().__init__(n_parameters, rng)
        self.variance, self._elite_fraction = np.zeros(n_parameters, np.float32), elite_fraction

    def ask(self, n_candidates: int, std: float) -> np.ndarray:
        return self.mean + np.sqrt(self.variance + std**2) * self.rng.standard_normal(
            (n_candidates, len(self.mean)), np.float32
        )

    def tell(self, candidates: np.ndarray, scores: np.ndarray, learning_rate: float) -> None:
        elite = candidates[np.argsort(-scores)[: max(1, round(self._elite_fraction * len(scores)))]]
        self.mean += learning_rate * (elite.mean(0) - self.mean)
        self.variance += learning_rate * (elite.var(0) - self.variance)


class EvolutionSearch(Search):
    """Adam on a gradient estimated from mirrored pairs and their ranks (Salimans et al., 2017)."""

    saved = ("rng", "optimizer")

    def __init__(self, n_parameters: int, rng: np.random.Generator):
        super().__init__(n_parameters, rng)
        self.optimizer = StackedAdam(self.mean[None])

    def ask(self, n_candidates: int, std: float) -> np.ndarray:
        noise = std * self.rng.standard_normal((n_candidates // 2, len(self.mean)), np.float32)
        return self.mean + np.concatenate([noise, -noise])

    def tell(self, candidates: np.ndarray, scores: np.ndarray, learning_rate: float) -> None:
        self.optimizer.learning_rate = learning_rate
        self.optimizer.step(0, -centered_ranks(scores).astype(np.float32) @ (candidates - self.mean))
