"""The rewards that an off-policy algorithm learns from, kept beside those that its buffer was paid."""

from dataclasses import dataclass

import numpy as np

from sb3_selfimitation.adapters.replay_reader import ReplayReader
from sb3_selfimitation.credit.redistribution import Mode, Redistribution
from sb3_selfimitation.credit.reward_model import CONSTANT, MAX_ROWS
from sb3_selfimitation.credit.timing import Timing
from sb3_selfimitation.engine.threads import blas_threads

_FULL_TRUST, _WEIGHT_LEVELS = 0.5, 4  # few levels, because each new one relabels the whole buffer
_MAX_FLAGS = 3
_AGAIN_PER_PLAYED, _AGAIN_PER_SAMPLED = 1, 1 / 8  # steps labelled again, which costs a few percent of the time


def _lumps(timing: Timing, rewards: np.ndarray) -> np.ndarray:
    """Which rewards stand out as a payout for a whole episode."""
    return (timing.payouts(rewards, np.zeros(rewards.shape, bool)) != 0) & timing.at_ends


def _pays_flags(timing: Timing, reader: ReplayReader) -> bool:
    """Whether episodes are paid only for how they terminate, with one of a few values, as for a goal or a crash."""
    buffer = reader.buffer
    ends = np.nonzero(buffer.dones[: buffer.size()])
    lumps = _lumps(timing, buffer.rewards[ends])
    values = {f"{value:.2g}" for value in np.unique(buffer.rewards[ends][lumps])}
    return timing.at_ends and len(values) <= _MAX_FLAGS and not buffer.timeouts[ends][lumps].any()


def _limit_pay_per_step(credit: Redistribution) -> float:
    """Where episodes are equally long, the model cannot tell a constant for each step from one for ending.

    It leaves out the latter. Lost at time limits, that would make staying alive look worth less or more than it is.
    """
    if credit.mode != Mode.SPREAD:
        return 0.0
    n_ends, n_terminated, n_steps = credit.by_segment.sums[:, : CONSTANT + 1].sum(0)
    return float(credit.by_segment.weights[0] * (n_ends - n_terminated) / n_steps)


def earned_weight(credit: Redistribution, reader: ReplayReader, so_far: float) -> float:
    """From 0 to 1: the share of a payout that the model has earned the right to move.

    It never falls. Returns that hardly differ any more cannot prove a model, but they still need one.
    """
    proved = int(_WEIGHT_LEVELS * min(1.0, credit.trust / _FULL_TRUST)) / _WEIGHT_LEVELS if credit.mode else 0.0
    return proved if proved > so_far and not _pays_flags(credit.timing, reader) else so_far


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
    """``reward = paid + weight * (model - paid)``, and an episode that terminates gets what the model missed at its end.

    New rows are labelled at once. The episodes that the model is fitted on are labelled again and again, in long
    stretches, which is far cheaper than a batch at a time. Older ones keep their labels, since the model has forgotten them.
    """

    def __init__(self, reader: ReplayReader, credit: Redistribution, weight: float):
        self._reader, self._credit, self.weight = reader, credit, weight
        self.rewards, self.timeouts = reader.buffer.rewards.copy(), reader.buffer.timeouts.copy()
        self._newest = self._start_at(reader.oldest)
        self._again: _Pass | None = None
        self._allowance = 0.0

    def _start_at(self, row: int, whole_only: bool = False) -> _Pass:
        return _Pass(row, np.full(self._reader.buffer.n_envs, np.nan), whole_only)

    def _advance(self, walk: _Pass) -> None:
        reader, credit, weight = self._reader, self._credit, self.weight
        if walk.row < reader.oldest:
            walk.row, walk.missed[:] = reader.oldest, np.nan
        for part in reader.read(walk.row, min(reader.end, walk.row + reader.rows_at_once)).parts():
            if part.gaps:
                walk.missed[:] = np.nan
            rows, paid = reader.places(walk.row, walk.row + len(part.dones)), part.rewards
            moved = credit.rewards(part.steps) + _limit_pay_per_step(credit) - paid if weight else np.zeros(paid.shape)
            missed = walk.add(-moved, part.starts)
            whole = ~np.isnan(missed)
            if credit.mode == Mode.SPREAD and credit.timing.at_ends:
                moved += np.where(part.terminated & whole, missed, 0)
            # Bootstrapping the part of a lump that stays at a time limit would count it again and again.
            timeouts = part.truncated * np.where(_lumps(credit.timing, paid), weight, 1)
            for array, labels in ((self.rewards, paid + weight * moved), (self.timeouts, timeouts)):
                array[rows] = np.where(whole, labels, array[rows]) if walk.whole_only else labels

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
            with blas_threads():
                self._advance(self._again)
            if self._again.row == reader.end:  # the unfinished episodes have new labels, and so new sums
                self._newest.missed = np.where(np.isnan(self._again.missed), self._newest.missed, self._again.missed)
                self._again = None

    def update(self, n_sampled: int) -> None:
        """Label the new rows, and some old ones with the model as it is now.

        :param n_sampled: Steps since the last call
        """
        n_played = (self._reader.end - self._newest.row) * self._reader.buffer.n_envs
        while self._newest.row < self._reader.end:
            self._advance(self._newest)
        if self.weight and n_sampled:
            self._allowance += _AGAIN_PER_PLAYED * n_played + _AGAIN_PER_SAMPLED * n_sampled
            self._label_again()
