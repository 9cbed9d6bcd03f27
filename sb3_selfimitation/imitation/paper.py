"""The parts of the published recipe that differ from ours (Gangwani, Liu and Peng, 2019, and their code's settings)."""

import sys
from types import MappingProxyType

import numpy as np

from sb3_selfimitation.experience.episodes import Episode, GrowingEpisode
from sb3_selfimitation.functional.logits import softplus
from sb3_selfimitation.imitation.best_episodes import BestEpisodes
from sb3_selfimitation.imitation.discriminator import Imitation


class PaperImitation(Imitation):
    """One full-batch step a rollout, and the reward ``-log(1 - D)``, which is always positive."""

    centered, max_samples = False, sys.maxsize
    training = MappingProxyType({"learning_rate": 1e-4, "batch_size": None, "entropy_bonus": 1e-3})
    reward_of_logits = staticmethod(softplus)


class PaperEpisodes(BestEpisodes):
    """Episodes never expire, and are sampled in proportion to their return, however the policy is doing."""

    def _outranks(self, new: GrowingEpisode, old: Episode) -> bool:
        gain, extra_steps = new.total_reward - old["total_reward"], new.length - old["length"]
        if gain * extra_steps > 0:  # one of the two is both better and longer
            return gain > 0
        return new.total_reward / new.length > old["total_reward"] / old["length"]

    def _retire(self, exceptional: float) -> None:
        pass

    def weights(self) -> np.ndarray:
        sizes = self.returns - self.returns.min(initial=0.0) + 1e-8
        return sizes / sizes.sum()
