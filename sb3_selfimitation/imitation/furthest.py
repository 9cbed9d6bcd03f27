"""The episodes that went furthest, to return to before there is any reward."""

from dataclasses import replace

import numpy as np

from sb3_selfimitation.experience.episodes import EpisodeAssembler
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.imitation.best_episodes import BestEpisodes


class FurthestEpisodes(BestEpisodes):
    """Ranked by their novelty, as the best ones are by their return."""

    def clear(self) -> None:
        super().clear()
        self.interrupt()

    def interrupt(self) -> None:
        self._assembler = EpisodeAssembler()

    def offer(self, rollout: Rollout, novelty: np.ndarray, max_bytes: int) -> None:
        self.add(self._assembler.add(replace(rollout, rewards=novelty), max_bytes), 1.0, rollout.dones.size)
