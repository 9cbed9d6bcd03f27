"""Tell payouts, which may be for earlier steps, from the rewards around them."""

import numpy as np

from sb3_selfimitation.saving.state import Stateful

_WINDOW = 4096  # the steps that say what is usual
_TIED_SHARE = 0.1  # of steps with one and the same reward, for that to be the usual one
_HALF_LIFE = 100, 500_000  # of the sums of squares, in episodes and in steps
_FIRST_EPISODES = 20  # a reward is not taken for dense before this many have ended
_LAGS_PER_SEGMENT = 25  # where no episode ends, so that what crosses a segment's edge hardly counts


class Timing(Stateful):
    """A payout is a departure from the usual reward, at an episode's end or by more than ``threshold``.

    The threshold sets apart whatever holds most of the squared departures: the ends of episodes, or else lone spikes.
    Failing both, it is zero if many steps pay just the usual reward. Otherwise rewards are dense, and none is a payout.
    """

    saved = ("recent", "squares", "ends", "counts", "usual", "threshold", "at_ends", "pays_out", "lag")
    growing = ("recent",)

    def __init__(self) -> None:
        self.recent: np.ndarray = np.zeros(0)
        self.squares = np.zeros(3)  # fading sums over all steps, over ends, and over ends and lone spikes
        self.ends = np.zeros(2)  # fading counts of all ends, and of those that stand out
        self.counts = np.zeros(2)  # episodes and steps
        self.usual, self.threshold, self.at_ends, self.pays_out = 0.0, 0.0, False, False
        self.lag = 0  # if it is not zero, every reward is late by about this many steps

    def update(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        self.recent = np.concatenate([self.recent, rewards[~dones]])[-_WINDOW:]
        values, counts = np.unique(self.recent, return_counts=True)
        common = values[counts >= max(2, _TIED_SHARE * len(self.recent))]
        tied = bool(len(common) or not len(values))
        self.usual = 0.0 if 0 in common or not len(values) else float(values[counts.argmax()] if tied else np.median(values))
        others = np.abs(self.recent[self.recent != self.usual] - self.usual)
        spike = 10 * float(np.median(others)) if len(others) else 0.0

        squares, elapsed = (rewards - self.usual) ** 2, np.array([dones.sum(), dones.size])
        lone = squares > spike**2
        lone[1:] &= ~lone[:-1]
        self.counts += elapsed
        fading = 0.5 ** (elapsed / _HALF_LIFE).sum()
        self.squares = fading * self.squares + (squares.sum(), squares[dones].sum(), squares[dones | lone].sum())
        self.ends = fading * self.ends + (dones.sum(), (squares[dones] > (0.3 * spike) ** 2).sum())
        (total, ends, spikes), (n_ends, n_large) = self.squares.tolist(), self.ends.tolist()
        alone = len(others) < len(self.recent) / 100  # else one jackpot that fell on an end would make them all payouts
        self.at_ends = ends > (0.3 if self.at_ends else 0.5) * total and (alone or n_large > 0.1 * n_ends)
        has_spikes = spikes > 0.5 * total
        self.pays_out = self.at_ends or has_spikes or (tied and (total > 0 or self.usual == 0))
        if self.at_ends:
            self.threshold = 0.0 if alone else 0.3 * (ends / n_ends) ** 0.5
        else:
            self.threshold = spike if has_spikes else 0.0 if self.pays_out else np.inf

    @property
    def may_be_late(self) -> bool:
        too_soon_to_tell = (self.counts < (_FIRST_EPISODES, _HALF_LIFE[1])).all()
        return bool((self.pays_out and self.squares[0]) or self.lag or too_soon_to_tell)

    @property
    def blur(self) -> float:
        """How far apart two payouts of one size may lie, for the immediate reward that is paid with each."""
        return 2 * float(np.median(np.abs(self.recent - self.usual))) if self.at_ends and len(self.recent) else 0.0

    def payouts(self, rewards: np.ndarray, dones: np.ndarray) -> np.ndarray:
        """The part of each reward that may be for earlier steps."""
        departures = rewards - self.usual
        return rewards if self.lag else departures * (dones | (np.abs(departures) > self.threshold))

    def closes(self, payouts: np.ndarray, dones: np.ndarray, ages: np.ndarray) -> np.ndarray:
        """Which steps settle all that is owed for the steps before them."""
        return dones | ((ages + 1) % (_LAGS_PER_SEGMENT * self.lag) == 0 if self.lag else payouts != 0)
