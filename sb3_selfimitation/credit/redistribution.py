"""Turn payouts into a reward for each step, from observations, actions and paid rewards alone."""

from enum import IntEnum

import numpy as np

from sb3_selfimitation.credit.lag import LagWatch
from sb3_selfimitation.credit.recall import Recall
from sb3_selfimitation.credit.reward_model import CONSTANT, MAX_ROWS, PayoutModel, RewardBasis
from sb3_selfimitation.credit.timing import Timing
from sb3_selfimitation.credit.trust import StartBaseline
from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.steps import Ages, RewardSource, Steps

_WARM_UP_STEPS = 500  # seen before the features' scale is fixed
_PAID_SHARE = 0.2  # of masked rewards stays as paid, in case the agent has a say in the mask that we cannot see
_REFIT_STEPS = 1000, 8000  # the least steps between fits, while rows are few and once they are many
_FEATURES_AT_ONCE = 1 << 20  # to bound memory


class Mode(IntEnum):
    AS_PAID = 0  # each reward belongs to the step that got it
    SPREAD = 1  # a payout is for the steps since the last one
    UNMASKED = 2  # rewards belong to their steps, but most are lost at random


class Redistribution(RewardSource):
    """Decides which kind of payout the env makes, and models it. What is no payout stays as it was paid.

    Each payout, and each end of an episode, closes a segment of steps. One model explains the payout by the
    whole segment, the other by its last step. The better one tells the kind.
    """

    saved = (
        *("basis", "states", "features", "timing", "lag_watch", "by_segment", "by_last_step", "by_start"),
        *("mode", "steps_since_fit", "rows_since_fit"),
    )

    def __init__(self, encoder: Encoder, rng: np.random.Generator):
        self.basis = RewardBasis(encoder, rng)
        self.states, self.features = Moments(encoder.n_state_features), Moments(len(self.basis.groups), memory=80_000)
        self.timing, self.lag_watch = Timing(), LagWatch()
        self.mode = int(Mode.AS_PAID)
        self._forget_payouts()
        self.interrupt()

    def _forget_payouts(self) -> None:
        self.by_segment, self.by_last_step = PayoutModel(self.basis.groups), PayoutModel(self.basis.groups)
        self.by_start = StartBaseline(len(self.states.mean))
        self.steps_since_fit = self.rows_since_fit = 0
        self._open: dict[int, np.ndarray] = {}  # by env: the first state, then the sums of the features and of the payouts

    def interrupt(self) -> None:
        """Forget the open segments, because steps were skipped."""
        self._open, self._ages, self._recall = {}, Ages(), Recall(self.basis.n_memories)
        self.lag_watch.interrupt()

    def _close_segments(
        self, played: Steps, features: np.ndarray, payouts: np.ndarray, closes: np.ndarray
    ) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """The step and env at which each segment that was seen whole closes, in order of time, and its row."""
        n_states, found = played.states.shape[-1], []
        for env, closed in enumerate(closes.T):
            stops = np.flatnonzero(closed) + 1
            begins = np.append(0, stops[stops < len(closed)])
            sums = (np.add.reduceat(array[:, env], begins, dtype=np.float64) for array in (features, payouts))
            rows = np.column_stack([played.states[begins, env], *sums])
            carried = self._open.pop(env, None)
            whole = bool(played.starts[0, env]) or carried is not None
            if whole and not played.starts[0, env] and carried is not None and len(carried):
                rows[0, :n_states] = carried[:n_states]
                rows[0, n_states:] += carried[n_states:]
            found += [(stop - 1, env, row) for stop, row in zip(stops.tolist(), rows, strict=False)][0 if whole else 1 :]
            if whole or len(stops):
                self._open[env] = np.zeros(0) if closed[-1] else rows[-1]
        found.sort(key=lambda segment: segment[0])
        places = tuple(np.array([segment[axis] for segment in found], int) for axis in (0, 1))
        return places, np.array([segment[2] for segment in found]).reshape(len(found), n_states + features.shape[-1] + 1)

    def _paid_at_random(self) -> bool:
        """Whether paid steps look like all steps. A goal is paid in special states; a masked reward is not."""
        paid = self.by_last_step.sums[self.by_last_step.sums[:, 0] == 0]
        if len(paid) < 100:
            return False
        segments = self.by_segment.sums[self.by_segment.sums[:, 0] == 0]
        everywhere = segments.sum(0, dtype=np.float64) / segments[:, CONSTANT].sum()
        gap = np.abs(paid.mean(0, dtype=np.float64) - everywhere) / np.maximum(self.features.std, paid.std(0))
        return bool(gap.max() < 4.5 / np.sqrt(len(paid)))

    def _is_settled(self) -> bool:
        """Whether rewards plainly belong to their steps, so that fits only serve to notice a change."""
        return self.mode == Mode.AS_PAID and self.by_segment.sums[:, CONSTANT].sum() < 1.5 * len(self.by_segment.sums)

    def _kind_of_payouts(self) -> Mode:
        paid, mid_episode = self.by_segment.payouts != 0, self.by_segment.sums[:, 0] == 0
        if self.timing.lag or (self.timing.at_ends and mid_episode.sum() <= 0.1 * paid.sum()):
            return Mode.SPREAD if paid.any() else Mode(self.mode)
        self.by_last_step.fit(self.features)
        if self.by_segment.error < 0.5 * self.by_last_step.error and self.by_segment.quality > 0.5:
            return Mode.SPREAD
        if self.by_last_step.quality > 0.5 and not self.by_last_step.pays_flags and self._paid_at_random():
            return Mode.UNMASKED
        return Mode.AS_PAID

    def _refit_if_due(self) -> None:
        n_rows = len(self.by_segment.payouts)
        interval = np.interp(n_rows, (MAX_ROWS / 4, MAX_ROWS), _REFIT_STEPS) * (4 if self._is_settled() else 1)
        first_payout = self.by_segment.payouts.any() and not self.by_segment.weights.any()
        if self.rows_since_fit and (first_payout or (self.rows_since_fit > n_rows / 50 and self.steps_since_fit >= interval)):
            self.steps_since_fit = self.rows_since_fit = 0
            self.by_segment.fit(self.features)
            self.mode = int(self._kind_of_payouts())
            if self.mode == Mode.SPREAD:
                self.by_start.fit()

    def _take_in(self, played: Steps) -> tuple[np.ndarray, tuple[np.ndarray, ...], np.ndarray] | None:
        """Add the segments that close. Returns what the steps recall, and where those segments close, and their rows."""
        timing, ages, recalled = self.timing, self._ages(played.starts), self._recall(played)
        look_for_lag = not timing.lag and self.lag_watch.is_due(played.dones.size)
        if not (timing.may_be_late or look_for_lag):
            self._open = {}
            return None
        features = self.basis(played, recalled)
        if look_for_lag and (lag := self.lag_watch.add(features, played, ages)):
            timing.lag, self.mode = lag, int(Mode.AS_PAID)
            self._forget_payouts()
        self.features.update(features)
        payouts = timing.payouts(played.rewards, played.dones)
        places, rows = self._close_segments(played, features, payouts, timing.closes(payouts, played.dones, ages))
        starts, sums, totals = np.split(rows, (played.states.shape[-1], -1), axis=1)
        totals = totals[:, 0]
        self.by_segment.add(sums, totals)
        self.by_start.add(starts, totals)
        self.by_last_step.add(features[places][totals != 0], totals[totals != 0])
        self.steps_since_fit += played.dones.size
        self.rows_since_fit += len(rows)
        return features, places, rows

    def spread(self, played: Steps) -> np.ndarray:
        """Learn from ``(time, envs)`` steps that follow the last ones, and return their rewards.

        Unlike ``rewards``, this pays what the model misses of each payout, at the step that got it. So returns stay true.
        """
        self.timing.update(played.rewards, played.dones)
        if self.states.count < _WARM_UP_STEPS:
            self.states.update(played.states)
            self.basis.mean[:], self.basis.std[:] = self.states.mean, self.states.std
            if self.states.count < _WARM_UP_STEPS:
                return played.rewards
        rewards, at_once = played.rewards.copy(), max(1, _FEATURES_AT_ONCE // (played.dones.shape[1] * len(self.basis.groups)))
        for start in range(0, len(rewards), at_once):
            steps = played.take(slice(start, start + at_once))
            taken = self._take_in(steps)
            if self.timing.pays_out or self.timing.lag:
                self._refit_if_due()
            else:
                self.mode = int(Mode.AS_PAID)
            if taken is not None and self.mode:
                features, places, rows = taken
                part = self._rewards(steps, features)
                if self.mode == Mode.SPREAD:
                    part[places] += rows[:, -1] - rows[:, played.states.shape[-1] : -1] @ self.by_segment.weights
                rewards[start : start + at_once] = part
        return rewards

    def observe(self, steps: Steps) -> dict[str, float]:
        self.spread(steps)
        return self.metrics()

    def metrics(self) -> dict[str, float]:
        return {"redistribution_mode": self.mode} | ({"redistribution_fit": self.trust} if self.mode else {})

    def _rewards(self, steps: Steps, features: np.ndarray) -> np.ndarray:
        payouts = self.timing.payouts(steps.rewards, steps.dones)
        if self.mode == Mode.UNMASKED:
            pay_rate = 1 / self.by_segment.sums[:, CONSTANT].mean()
            expected = pay_rate * self.by_last_step.step_rewards(features, with_end=True)
            return steps.rewards + (1 - _PAID_SHARE) * (expected - payouts)
        return steps.rewards - payouts + self.by_segment.step_rewards(features)

    def rewards(self, steps: Steps) -> np.ndarray:
        """The model's reward in place of each payout. Steps that are not in order of time recall nothing."""
        if not self.mode:
            return steps.rewards
        in_order = steps.dones.ndim == 2
        return self._rewards(steps, self.basis(steps, Recall(self.basis.n_memories)(steps) if in_order else None))

    @property
    def fit_quality(self) -> float:
        """From 0 to 1: the share of the payouts' variance that the model predicts."""
        return (self.by_last_step if self.mode == Mode.UNMASKED else self.by_segment).quality

    @property
    def trust(self) -> float:
        """The same, of only that variance which the state at a segment's start does not predict."""
        return self.fit_quality if self.mode == Mode.UNMASKED else self.by_start.trust(self.by_segment.error)
