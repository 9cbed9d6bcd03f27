"""The episodes that went furthest, to return to before there is any reward."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np

from sb3_selfimitation.experience.episodes import Episode, EpisodeAssembler
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.imitation.best_episodes import BestEpisodes


class FurthestEpisodes(BestEpisodes):
    """Ranked by their novelty, as the best ones are by their return."""

    def clear(self) -> None:
        super().clear()
        self.interrupt()

    def interrupt(self) -> None:
        self._assembler = EpisodeAssembler()

    def beginnings(self, n_steps_of: Callable[[Episode], int]) -> BestEpisodes:
        """A view from which only each episode's first steps are sampled."""
        view = copy(self)
        view.episodes = [episode | {"actions": episode["actions"][: n_steps_of(episode)]} for episode in self.episodes]
        return view

    def offer(self, rollout: Rollout, novelty: np.ndarray, max_bytes: int) -> None:
        self.add(self._assembler.add(replace(rollout, rewards=novelty), max_bytes), 1.0, rollout.dones.size)
