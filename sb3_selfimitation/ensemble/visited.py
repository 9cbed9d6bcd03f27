"""The scale of each feature, in the states that the agents have visited."""

import numpy as np

from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.saving.state import Stateful

ARCHIVE_SIZE = 2048


class Visited(Stateful):
    """An even sample of all visits, and each feature's typical change per step."""

    saved = ("archive", "n_offered", "changes")
    growing = ("archive",)

    def __init__(self, n_features: int, rng: np.random.Generator):
        self.archive = np.zeros((0, n_features), np.float32)
        self.n_offered, self.changes, self.rng = 0, Moments(n_features), rng

    def add(self, states: np.ndarray, next_states: np.ndarray) -> None:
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

    def remoteness(self, states: np.ndarray) -> np.ndarray:
        """Roughly the steps from the centre of all visits, whatever the units. Fast features, such as speeds, count less."""
        if not len(self.archive):
            return np.zeros(states.shape[:-1])
        return np.linalg.norm((states - self.archive.mean(0)) * (self.emphasis() / self._strides()), axis=-1)

    def scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the spread. A feature that rarely changes is not blown up without bound."""
        archive = self.archive.astype(np.float64)
        spread = np.maximum(archive.std(0), np.ptp(archive, axis=0) / 10)
        return archive.mean(0), np.where(spread > 1e-3 * np.abs(archive.mean(0)), spread, np.abs(archive.mean(0)) + 1)
