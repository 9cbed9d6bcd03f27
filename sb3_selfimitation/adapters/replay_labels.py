"""The rewards that an off-policy algorithm learns from, kept beside those that its buffer was paid."""

from dataclasses import dataclass

import numpy as np

from sb3_selfimitation.adapters.replay_reader import ReplayReader
from sb3_selfimitation.adapters.replay_shares import Shares, lumps
from sb3_selfimitation.credit.basis import CONSTANT
from sb3_selfimitation.credit.redistribution import Mode, Redistribution
from sb3_selfimitation.credit.reward_model import MAX_ROWS
from sb3_selfimitation.engine.threads import blas_threads
from sb3_selfimitation.experience.rollout import Rollout

_WAITING_SHARE, _MAX_WAITING = 0.005, 256  # of the stored steps, and in steps: the newest, which wait for their labels
_AGAIN_PER_PLAYED, _AGAIN_PER_SAMPLED = 1, 1 / 8  # steps labelled again, which costs a few percent of the time


def _limit_pay_per_step(credit: Redistribution) -> float:
    """Where episodes are equally long, the model cannot tell a constant for each step from one for ending.

    It leaves out the latter. Lost at time limits, that would make staying alive look worth less or more than it is.
    Left to the last step of equally long episodes, it would be a lump that a critic may not see coming.
    """
    n_ends, n_terminated, n_steps = credit.by_segment.sums[:, : CONSTANT + 1].sum(0)
    return float(credit.pay_for_ending * (n_ends - n_terminated * credit.by_segment.lengths_vary) / n_steps)


def _model_rewards(credit: Redistribution, part: Rollout, shares: Shares) -> np.ndarray:
    """A model that is used before it is proved may be wild in new states, so it stays near an even spread."""
    rewards = credit.rewards(part.steps) + _limit_pay_per_step(credit)
    if shares.proved or credit.mode != Mode.SPREAD:
        return rewards
    even = credit.by_segment.payouts / credit.by_segment.sums[:, CONSTANT]
    usual = part.rewards - credit.timing.payouts(part.rewards, part.dones) + even.mean()
    return np.clip(rewards, usual - np.abs(even).max(), usual + np.abs(even).max())


@dataclass
class _Pass:
    """A walk through the rows in order of time.

    :param missed: By env: what its episode was paid so far, less what the model gave. NaN if its start was not passed.
    :param whole_only: Whether to leave the labels of such an episode as they are
    """

    row: int
    missed: np.ndarray
    whole_only: bool = False

    def add(self, missed: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The sums of ``missed`` since each episode's start, ``(time, envs)``."""
        totals = missed.cumsum(0)
        latest_start = np.maximum.accumulate(starts * np.arange(1, len(starts) + 1)[:, None])
        sums = totals - np.take_along_axis(np.vstack([-self.missed, totals - missed]), latest_start, 0)
        self.row, self.missed = self.row + len(starts), sums[-1]
        return sums


class Labels:
    """``reward = paid + moved * (model - paid)``, and an episode's last step gets what the model missed of its return.

    Labels are made in long stretches, which is far cheaper than a batch at a time. The episodes that the model is
    fitted on are labelled again and again. Older ones keep their labels, since the model has forgotten them.
    """

    def __init__(self, reader: ReplayReader, credit: Redistribution, shares: Shares):
        self._reader, self._credit, self.shares = reader, credit, shares
        self.rewards, self.timeouts = reader.buffer.rewards.copy(), reader.buffer.timeouts.copy()
        self._newest = self._start_at(reader.oldest)
        self._again: _Pass | None = None
        self._allowance, self._latest_mean, self._end = 0.0, 0.0, reader.end

    def _start_at(self, row: int, whole_only: bool = False) -> _Pass:
        return _Pass(row, np.full(self._reader.buffer.n_envs, np.nan), whole_only)

    def _label(self, part: Rollout, walk: _Pass) -> None:
        credit, (moved, proved), paid = self._credit, self.shares, part.rewards
        rows = self._reader.places(walk.row, walk.row + len(paid))
        change = _model_rewards(credit, part, self.shares) - paid if moved else np.zeros(paid.shape)
        missed = walk.add(-change, part.starts)
        whole, rewards = ~np.isnan(missed), paid + moved * change
        if walk is self._newest:
            self._latest_mean = float(rewards.mean())
        if credit.mode == Mode.SPREAD and credit.timing.at_ends:  # at a time limit, a proved model misses only noise
            rewards += np.where(whole, missed, 0) * (moved * part.dones - proved * part.truncated)
        # Bootstrapping the part of a lump that stays at a time limit would count it again and again.
        timeouts = part.truncated * np.where(lumps(credit.timing, paid), moved, 1)
        for array, labels in ((self.rewards, rewards), (self.timeouts, timeouts)):
            array[rows] = np.where(whole, labels, array[rows]) if walk.whole_only else labels

    def _advance(self, walk: _Pass) -> None:
        reader = self._reader
        walk.row = max(walk.row, reader.oldest)
        with blas_threads():
            for part in reader.read(walk.row, min(reader.end, walk.row + reader.rows_at_once)).parts():
                if part.gaps:
                    walk.missed[:] = np.nan
                self._label(part, walk)

    def _first_fitted_row(self) -> int:
        reader, lengths = self._reader, self._credit.by_segment.sums[:, CONSTANT]
        if len(lengths) < MAX_ROWS:
            return reader.oldest
        return max(reader.oldest, reader.end - int(lengths.sum() / reader.buffer.n_envs + lengths.max()))

    def _label_again(self) -> None:
        reader = self._reader
        while self._allowance >= reader.rows_at_once * reader.buffer.n_envs:
            self._allowance -= reader.rows_at_once * reader.buffer.n_envs
            if self._again is None:
                first = self._first_fitted_row()
                self._again = self._start_at(first, whole_only=first > reader.oldest)
            self._advance(self._again)
            if self._again.row == reader.end:  # the unfinished episodes have new labels, and so new sums
                self._newest.missed = np.where(np.isnan(self._again.missed), self._newest.missed, self._again.missed)
                self._again = None

    def update(self, n_sampled: int) -> None:
        """Label the new rows, and some old ones with the model as it is now.

        :param n_sampled: Steps since the last call
        """
        reader, buffer, moved = self._reader, self._reader.buffer, self.shares.moved
        n_played, self._end = (reader.end - self._end) * buffer.n_envs, reader.end
        if moved and n_sampled:
            self._allowance += _AGAIN_PER_PLAYED * n_played + _AGAIN_PER_SAMPLED * n_sampled
        if reader.end - self._newest.row <= min(_WAITING_SHARE * buffer.size(), _MAX_WAITING / buffer.n_envs):
            rows = reader.places(self._newest.row, reader.end)
            self.rewards[rows] = (1 - moved) * buffer.rewards[rows] + moved * self._latest_mean
            self.timeouts[rows] = buffer.timeouts[rows]
            return
        while self._newest.row < reader.end:
            self._advance(self._newest)
        self._label_again()
