"""The parts of the published recipe that differ from ours (Gangwani, Liu and Peng, 2019, and their code's settings)."""

import numpy as np

from sb3_selfimitation.imitation.buffer import BestEpisodes
from sb3_selfimitation.imitation.episodes import Episode, GrowingEpisode

DISCRIMINATOR = {"learning_rate": 1e-4, "batch_size": None, "entropy_bonus": 1e-3}


class PaperEpisodes(BestEpisodes):
    """Episodes never expire, and are sampled in proportion to their return, however the policy is doing."""

    def _outranks(self, new: GrowingEpisode, old: Episode) -> bool:
        gain, extra_steps = new.total_reward - old["total_reward"], new.length - old["length"]
        if gain * extra_steps > 0:  # one of the two is both better and longer
            return gain > 0
        return new.total_reward / new.length > old["total_reward"] / old["length"]

    def _retire(self) -> None:
        pass

    def weights(self) -> np.ndarray:
        sizes = self.returns - self.returns.min(initial=0.0) + 1e-8
        return sizes / sizes.sum()
