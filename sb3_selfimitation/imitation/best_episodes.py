"""The best episodes so far, and how far they are ahead of the policy."""

import math

import numpy as np

from sb3_selfimitation.experience.episodes import Episode, GrowingEpisode
from sb3_selfimitation.functional.observations import Observations, map_obs, take
from sb3_selfimitation.saving.state import Stateful

RECENT_EPISODES = 100  # the window that stands for the current policy
EXCEPTIONAL_LEAD = 4.0  # in units of that window's spread: more than luck explains


class BestEpisodes(Stateful):
    """Episodes ranked by return.

    - Of two with the same return, the newer ranks higher.
    - One is sampled in proportion to its margin over the mean recent return. Adding a constant to all returns
      changes nothing, and with no margin, as when all returns tie, nothing is imitated.
    - One that is older than the recent window leaves, unless it is exceptional or a demonstration.
    """

    saved = ("episodes", "expiries", "recent_returns", "recent_lengths", "n_seen")

    def __init__(self, capacity: int):
        self.capacity = capacity
        self.episodes: list[Episode] = []
        self.expiries: list[float] = []
        self.recent_returns: list[float] = []
        self.recent_lengths: list[int] = []
        self.n_seen = 0

    def _outranks(self, new: GrowingEpisode, old: Episode) -> bool:
        return new.total_reward >= old["total_reward"]

    def _insert(self, episode: GrowingEpisode, expiry: float) -> None:
        rank = next((i for i, old in enumerate(self.episodes) if self._outranks(episode, old)), len(self.episodes))
        if rank < self.capacity:
            self.episodes.insert(rank, episode.finish())
            self.expiries.insert(rank, expiry)
        del self.episodes[self.capacity :], self.expiries[self.capacity :]

    def _spread(self, returns: list[float], credit_quality: float) -> float:
        """Their standard deviation, or up to twice that if every step is well rewarded and returns seldom tie.

        Such returns often have a long tail of lucky episodes, which hold no lesson that their rewards have not taught.
        """
        return float(np.std(returns) * (1 + credit_quality * (1 - self.tied_share())))

    def _retire(self, credit_quality: float) -> None:
        exceptional = np.mean(self.recent_returns) + EXCEPTIONAL_LEAD * self._spread(self.recent_returns, credit_quality)
        for index in reversed(range(len(self.episodes))):
            if self.expiries[index] <= self.n_seen and self.episodes[index]["total_reward"] <= exceptional:
                del self.episodes[index], self.expiries[index]

    def add(self, played: list[GrowingEpisode], credit_quality: float = 0.0) -> None:
        """Offer the episodes that the policy has just played, oldest first."""
        if not played:
            return
        self.recent_returns = (self.recent_returns + [episode.total_reward for episode in played])[-RECENT_EPISODES:]
        self.recent_lengths = (self.recent_lengths + [episode.length for episode in played])[-RECENT_EPISODES:]
        self.n_seen += len(played)
        self._retire(credit_quality)
        for episode in played:
            self._insert(episode, self.n_seen + RECENT_EPISODES)

    def add_demonstration(self, episode: GrowingEpisode) -> None:
        self._insert(episode, math.inf)

    def drop_own_episodes(self) -> None:
        """Keep only the demonstrations."""
        self.episodes = [episode for episode, expiry in zip(self.episodes, self.expiries, strict=True) if expiry == math.inf]
        self.expiries = [math.inf] * len(self.episodes)

    @property
    def returns(self) -> np.ndarray:
        return np.array([episode["total_reward"] for episode in self.episodes])

    def weights(self) -> np.ndarray:
        """The probability of sampling each episode. All are zero if none is worth imitating."""
        if not self.recent_returns:
            return np.zeros(len(self.episodes))
        baseline = np.mean(self.recent_returns)
        margins = np.where(self.returns - baseline > 1e-6 * abs(baseline), self.returns - baseline, 0.0)
        return margins / (margins.sum() or 1.0)

    def lead(self, credit_quality: float, n_recent: int = RECENT_EPISODES) -> float:
        """How far the sampled episodes are ahead of recent ones, in units of the latter's spread."""
        weights = self.weights()
        if not weights.any():
            return 0.0
        recent = self.recent_returns[-n_recent:]
        margin = weights @ self.returns - np.mean(recent)
        return float(margin / max(self._spread(recent, credit_quality), 0.01 * abs(margin), 1e-300))

    def length_ratio(self) -> float:
        """How many times as long as recent episodes the sampled ones are."""
        return float(self.weights() @ [episode["length"] for episode in self.episodes] / np.mean(self.recent_lengths))

    def matched_share(self) -> float:
        """The share of recent episodes that are as good as the sampled ones."""
        typical = self.weights() @ self.returns
        return float(np.mean(np.array(self.recent_returns) >= typical - 1e-6 * abs(typical)))

    def tied_share(self) -> float:
        """The share of recent episodes that have the lowest return. It is 1 until a first success."""
        return self.recent_returns.count(min(self.recent_returns)) / len(self.recent_returns) if self.recent_returns else 1.0

    def sample(self, n_samples: int, rng: np.random.Generator) -> tuple[Observations, np.ndarray]:
        """Raw observations and their actions, grouped by episode."""
        return self.sample_with_masks(n_samples, rng)[:2]

    def sample_with_masks(
        self, n_samples: int, rng: np.random.Generator
    ) -> tuple[Observations, np.ndarray, np.ndarray | None]:
        """With the legal actions too, if any episode has them. In the other episodes all actions are legal."""
        observations, actions, masks = [], [], []
        for episode, count in zip(self.episodes, rng.multinomial(n_samples, self.weights()), strict=True):
            steps = rng.integers(len(episode["actions"]), size=count)
            observations.append(take(episode["observations"], steps))
            actions.append(episode["actions"][steps])
            masks.append(episode["action_masks"][steps] if "action_masks" in episode else np.ones((count, 1), bool))
        width = max(part.shape[1] for part in masks)
        legal = np.concatenate([np.broadcast_to(part, (len(part), width)) for part in masks]) if width > 1 else None
        return map_obs(lambda *parts: np.concatenate(parts), *observations), np.concatenate(actions), legal
