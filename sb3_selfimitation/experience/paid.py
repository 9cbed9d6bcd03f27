"""The rewards that an algorithm would learn from, without VecNormalize's scaling and clipping."""

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize


class PaidRewards:
    """Wrappers outside VecNormalize, callbacks and buffers may all change a reward. Their changes stay."""

    def __init__(self, normalizer: VecNormalize | None, shape: tuple[int, ...]):
        self._normalizer = normalizer if normalizer is not None and normalizer.norm_reward else None
        self._originals, self._scales = np.zeros(shape), np.ones((shape[0], 1))

    def record(self, step: int, rewards: np.ndarray) -> np.ndarray:
        """Returns the rewards from before VecNormalize."""
        normalizer = self._normalizer
        self._originals[step] = rewards if normalizer is None else normalizer.old_reward
        if normalizer is not None and normalizer.ret_rms.mean:  # an env that has paid nothing sets no unit
            self._scales[step] = (normalizer.ret_rms.var + normalizer.epsilon) ** 0.5
        return self._originals[step]

    def unscaled(self, seen: np.ndarray) -> np.ndarray:
        """:param seen: The rewards that reached the algorithm's buffer"""
        limit = np.inf if self._normalizer is None else self._normalizer.clip_reward
        normalized = np.clip(self._originals / self._scales, -limit, limit)
        change = seen - normalized
        added = self._originals + change * self._scales  # gets back what was clipped, which a replaced reward must not
        changed = np.where(np.abs(change) < np.abs(seen), added, seen * self._scales)
        return np.where(np.abs(change) <= 1e-5 * np.abs(normalized), self._originals, changed)
