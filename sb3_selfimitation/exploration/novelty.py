"""How far states are from where the agents have been."""

import numpy as np

from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.saving.state import Stateful

ARCHIVE_SIZE = 2048
_N_GROUPS, _CHUNK = 16, 256


class Novelty(Stateful):
    """The distance to the nearest states of an even sample of all visits. Unlike a divergence, it cannot saturate.

    Each feature is measured in its typical change per step, so a distance is roughly the steps it takes to cover it,
    whatever the units. Fast features, such as joint speeds, are then played down: any value of theirs is a few steps away.
    """

    saved = ("archive", "n_offered", "changes")
    growing = ("archive",)

    def __init__(self, n_features: int, rng: np.random.Generator):
        self.archive = np.zeros((0, n_features), np.float32)
        self.n_offered, self.changes, self.rng = 0, Moments(n_features), rng

    def visit(self, states: np.ndarray, next_states: np.ndarray) -> None:
        """Offer ``(n, features)`` steps to the archive, by reservoir sampling."""
        self.changes.update(next_states - states)
        n_free = min(ARCHIVE_SIZE - len(self.archive), len(states))
        self.archive = np.concatenate([self.archive, next_states[:n_free]])
        slots = self.rng.integers(self.n_offered + np.arange(n_free, len(states)) + 1)
        self.archive[slots[slots < ARCHIVE_SIZE]] = next_states[n_free:][slots < ARCHIVE_SIZE]
        self.n_offered += len(states)

    def _strides(self) -> np.ndarray:
        strides = np.sqrt(self.changes.variance + self.changes.mean**2)
        return np.where(strides > 0, strides, np.inf).astype(np.float32)

    def emphasis(self) -> np.ndarray:
        """From 0 to 1 for each feature: the steps it takes to cross its range, relative to the slowest feature."""
        slowness = self.archive.std(0) / self._strides() + 1e-6
        return slowness / slowness.max()

    def distances(self, states: np.ndarray) -> np.ndarray:
        if len(self.archive) < _N_GROUPS:
            return np.zeros(states.shape[:-1])
        center, unit = self.archive.mean(0), self._strides() / self.emphasis()
        archive = (self.archive[: len(self.archive) // _N_GROUPS * _N_GROUPS] - center) / unit
        points = (states.reshape(-1, states.shape[-1]) - center) / unit
        norms, nearest = (archive**2).sum(1), np.empty((len(points), _N_GROUPS), np.float32)
        # The nearest of each of a few groups is as steady as the few nearest, and needs no sorting.
        for start in range(0, len(points), _CHUNK):
            squared = points[start : start + _CHUNK] @ (-2 * archive.T)
            squared += norms
            nearest[start : start + _CHUNK] = squared.reshape(len(squared), _N_GROUPS, -1).min(2)
        distances = np.sqrt(np.maximum(nearest + (points**2).sum(1, keepdims=True), 0))
        return distances.mean(1).reshape(states.shape[:-1])
