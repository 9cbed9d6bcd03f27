"""All the episodes that a user has brought."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_selfimitation.experience.episodes import GrowingEpisode
from sb3_selfimitation.functional.observations import Observations, map_obs, take
from sb3_selfimitation.imitation.best_episodes import BestEpisodes
from sb3_selfimitation.imitation.reading import Demonstration, read_one, size_of
from sb3_selfimitation.saving.state import Stateful


def _thinned(episode: Demonstration, max_bytes: int) -> GrowingEpisode:
    entry = GrowingEpisode(max_bytes)
    entry.extend(*(episode[name] for name in ("observations", "actions", "rewards", "action_masks") if name in episode))
    entry.total_reward, entry.length = episode["total_reward"], episode["length"]
    entry.stride *= episode["stride"]
    return entry


def as_episode(
    observations: Any, actions: Any, rewards: Any, observation_space: spaces.Space, action_space: spaces.Space, max_bytes: int
) -> GrowingEpisode:
    """One episode with its rewards, checked as a demonstration is."""
    given = {"observations": observations, "actions": actions, "rewards": np.asarray(rewards)}
    return _thinned(read_one(given, observation_space, action_space), max_bytes)


class Selection:
    """Some demonstrations, of which every step is sampled equally often."""

    def __init__(self, episodes: Sequence[Demonstration]):
        self._episodes = episodes
        self._starts = np.cumsum([0, *(len(episode["actions"]) for episode in episodes)])
        self._mask_width = max((each["action_masks"].shape[1] for each in episodes if "action_masks" in each), default=0)
        self.n_steps = int(self._starts[-1])
        self.mean_length = self.n_steps / len(episodes)

    def sample(self, n_samples: int, rng: np.random.Generator) -> tuple[Observations, np.ndarray, np.ndarray | None]:
        """Raw observations, actions and any masks, grouped by episode. Where an episode has no masks, all is legal."""
        drawn = np.sort(rng.integers(self.n_steps, size=n_samples))
        cuts = drawn.searchsorted(self._starts)
        observations, actions, masks = [], [], np.ones((n_samples, self._mask_width), bool)
        for index in np.flatnonzero(np.diff(cuts)).tolist():
            episode, rows = self._episodes[index], slice(cuts[index], cuts[index + 1])
            steps = drawn[rows] - self._starts[index]
            observations.append(take(episode["observations"], steps))
            actions.append(episode["actions"][steps])
            if "action_masks" in episode:
                masks[rows] = episode["action_masks"][steps]
        joined = map_obs(lambda *parts: np.concatenate(parts), *observations)
        return joined, np.concatenate(actions), masks if self._mask_width else None


class Demonstrations(Stateful):
    """They never change or leave, so the agents of an ensemble share the arrays.

    :param best: Where those with rewards also compete
    """

    saved = ("episodes", "n_bytes")

    def __init__(self, best: BestEpisodes):
        self._best = best
        self.episodes: tuple[Demonstration, ...] = ()
        self.n_bytes = 0

    def add(self, episodes: Sequence[Demonstration], bytes_per_best_episode: int) -> None:
        self.episodes += tuple(episodes)
        self.n_bytes += sum(map(size_of, episodes))
        rewarded = sorted((each for each in episodes if "rewards" in each), key=lambda each: each["total_reward"])
        for episode in rewarded[-self._best.capacity :]:
            self._best.add_demonstration(_thinned(episode, bytes_per_best_episode))

    def returns(self) -> np.ndarray:
        """NaN where an episode has no rewards."""
        return np.array([episode.get("total_reward", np.nan) for episode in self.episodes])

    def select(self, indices: Sequence[int] | np.ndarray) -> Selection:
        return Selection([self.episodes[index] for index in indices])
