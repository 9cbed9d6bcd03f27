"""The episodes that went furthest, to return to before there is any reward."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from sb3_selfimitation.experience.episodes import Episode, EpisodeAssembler
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.functional.observations import Observations, take
from sb3_selfimitation.imitation.best_episodes import BestEpisodes

_N_MEASURED = 64  # steps of an episode
_BY_STEP = ("observations", "actions", "rewards", "action_masks")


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

    def keep_way(self, episode: Episode, last_step: int, merit: float) -> None:
        """Hold nothing but this episode, up to that step. Its ``merit`` takes the place of a return."""
        way: Any = {name: take(part, slice(last_step + 1)) for name, part in episode.items() if name in _BY_STEP}
        self.episodes, self.recent_returns = [episode | way | {"total_reward": merit}], [merit - abs(merit) - 1]
        self.expiries, self.trial_ends = [0.0], [0.0]

    def keep_furthest(self, episodes: Iterable[Episode], distances_of: Callable[[Observations, int], np.ndarray]) -> None:
        """Of these and its own, keep the one that gets furthest by the present measure, up to that step.

        :param distances_of: Takes observations and their number
        """
        candidates, furthest = [*self.episodes, *episodes], 0.0
        self.clear()
        for episode in candidates:
            steps = np.unique(np.linspace(0, len(episode["actions"]) - 1, _N_MEASURED).astype(int))
            distances = distances_of(take(episode["observations"], steps), len(steps))
            if distances.max() > furthest:
                furthest = float(distances.max())
                self.keep_way(episode, steps[distances.argmax()], furthest)

    def offer(self, rollout: Rollout, novelty: np.ndarray, max_bytes: int) -> None:
        self.add(self._assembler.add(replace(rollout, rewards=novelty), max_bytes), 1.0, rollout.dones.size)
