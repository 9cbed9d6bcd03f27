"""The best episodes so far, and how far they are ahead of the policy."""

import math
from collections.abc import Sequence

import numpy as np

from sb3_selfimitation.experience.episodes import Episode, GrowingEpisode
from sb3_selfimitation.functional.observations import Observations, map_obs, take
from sb3_selfimitation.saving.state import Stateful

RECENT_EPISODES = 100  # the window that stands for the current policy
EXCEPTIONAL_LEAD = 4.0  # in units of that window's spread: more than luck explains

TRIAL_ROUNDS = 20  # how long an exceptional episode stays for the policy to repeat it
_ROUND = 2048  # steps, or one rollout if that is longer


class BestEpisodes(Stateful):
    """Episodes ranked by return.

    - Of two with the same return, the newer ranks higher.
    - One is sampled in proportion to its margin over the mean recent return. Adding a constant to all returns
      changes nothing, and with no margin, as when all returns tie, nothing is imitated.
    - One that is older than the recent window leaves, unless it is a demonstration. One that was exceptional when it
      came gets a trial: it stays for a number of rounds, while it is still exceptional.
    """

    saved = ("episodes", "expiries", "trial_ends", "recent_returns", "n_seen", "n_rounds")

    def __init__(self, capacity: int):
        self.capacity = capacity
        self.n_seen, self.n_rounds = 0, 0.0
        self.clear()

    def clear(self) -> None:
        self.episodes: list[Episode] = []
        self.expiries: list[float] = []
        self.trial_ends: list[float] = []
        self.recent_returns: list[float] = []

    def _outranks(self, new: GrowingEpisode, old: Episode) -> bool:
        return new.total_reward >= old["total_reward"]

    def _insert(self, episode: GrowingEpisode, expiry: float, trial_end: float) -> None:
        rank = next((i for i, old in enumerate(self.episodes) if self._outranks(episode, old)), len(self.episodes))
        if rank < self.capacity:
            self.episodes.insert(rank, episode.finish())
            self.expiries.insert(rank, expiry)
            self.trial_ends.insert(rank, trial_end)
            self._keep(range(min(self.capacity, len(self.episodes))))

    def _keep(self, indices: Sequence[int]) -> None:
        self.episodes = [self.episodes[index] for index in indices]
        self.expiries, self.trial_ends = ([ends[index] for index in indices] for ends in (self.expiries, self.trial_ends))

    def _spread(self, returns: list[float], credit_quality: float) -> float:
        """Their standard deviation, or up to twice that if every step is well rewarded and returns seldom tie.

        Such returns often have a long tail of lucky episodes, which hold no lesson that their rewards have not taught.
        The best return is left out, or one success among a few episodes could never stand out.
        """
        return float(
            np.std(sorted(returns)[: -1 if len(returns) > 3 else None]) * (1 + credit_quality * (1 - self.tied_share()))
        )

    def _retire(self, exceptional: float) -> None:
        on_trial = (self.returns > exceptional) & (np.array(self.trial_ends) > self.n_rounds)
        self._keep(np.flatnonzero(on_trial | (np.array(self.expiries) > self.n_seen)).tolist())

    def add(self, played: list[GrowingEpisode], credit_quality: float = 0.0, n_steps: int = 0) -> None:
        """Offer the episodes that the policy has ended in its last ``n_steps``, oldest first."""
        self.n_rounds += min(1.0, n_steps / _ROUND)
        if not played:
            return
        self.recent_returns = (self.recent_returns + [episode.total_reward for episode in played])[-RECENT_EPISODES:]
        self.n_seen += len(played)
        exceptional = np.mean(self.recent_returns) + EXCEPTIONAL_LEAD * self._spread(self.recent_returns, credit_quality)
        self._retire(float(exceptional))
        for episode in played:
            too_soon_to_tell = len(self.recent_returns) < RECENT_EPISODES / 10
            trial = TRIAL_ROUNDS if too_soon_to_tell or episode.total_reward > exceptional else 0
            self._insert(episode, self.n_seen + RECENT_EPISODES, self.n_rounds + trial)

    def add_demonstration(self, episode: GrowingEpisode) -> None:
        self._insert(episode, math.inf, math.inf)

    @property
    def is_demonstration(self) -> np.ndarray:
        return np.array(self.expiries) == math.inf

    @property
    def own_episodes(self) -> list[Episode]:
        return [episode for episode, given in zip(self.episodes, self.is_demonstration, strict=True) if not given]

    def drop_own_episodes(self) -> None:
        """Keep only the demonstrations."""
        self._keep(np.flatnonzero(self.is_demonstration).tolist())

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
