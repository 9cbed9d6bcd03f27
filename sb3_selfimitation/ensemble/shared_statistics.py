"""Keep one set of VecNormalize statistics across ranks."""

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_selfimitation.ensemble.exchange import Exchange
from sb3_selfimitation.experience.normalization import running_statistics


class SharedStatistics:
    """Make it while all ranks' statistics are equal."""

    def __init__(self, normalizer: VecNormalize | None):
        self._tracked = running_statistics(normalizer)
        self._agreed = self._sums()

    def _sums(self) -> list[np.ndarray]:
        return [each.count * np.stack([np.ones_like(each.mean), each.mean, each.var + each.mean**2]) for each in self._tracked]

    def merge(self, exchange: Exchange) -> None:
        """Add what every rank has seen since the last call."""
        for statistics, agreed, own in zip(self._tracked, self._agreed, self._sums(), strict=True):
            agreed += exchange.concatenate((own - agreed)[None]).sum(0)
            count, total, squares = agreed
            statistics.count, statistics.mean = float(count.max()), total / count
            statistics.var = np.maximum(squares / count - statistics.mean**2, 0)
