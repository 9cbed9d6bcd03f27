"""Running statistics."""

import math

import numpy as np

from sb3_selfimitation.saving.state import Stateful


class Moments(Stateful):
    """A running mean and standard deviation per column.

    :param memory: Samples after which old ones start to fade
    """

    saved = ("mean", "variance", "count")

    def __init__(self, size: int, memory: float = math.inf):
        self.mean, self.variance, self.count = np.zeros(size), np.zeros(size), 0.0
        self._memory = memory

    def update(self, samples: np.ndarray) -> None:
        samples = samples.reshape(-1, len(self.mean))
        self.count = min(self.count, self._memory) + len(samples)
        # Relative to one sample, float32 sums are accurate, and a constant column has no variance at all.
        offsets = samples - samples[0]
        mean_offset = np.ones(len(samples), samples.dtype) @ offsets / len(samples)
        offsets -= mean_offset
        variance = np.einsum("ij,ij->j", offsets, offsets) / len(samples)
        share, shift = len(samples) / self.count, samples[0] + mean_offset - self.mean
        self.mean += share * shift
        self.variance += share * (variance - self.variance + (1 - share) * shift**2)

    @property
    def std(self) -> np.ndarray:
        """1 for a column that has not varied."""
        return np.where(self.variance > 1e-12 * self.mean**2 + 1e-30, np.sqrt(self.variance), 1.0)

    def standardize(self, samples: np.ndarray) -> np.ndarray:
        scaled = samples - self.mean.astype(np.float32)
        scaled /= self.std.astype(np.float32)
        return np.clip(scaled, -10, 10, out=scaled)
