"""Turn payouts into a reward for each step, from observations, actions and paid rewards alone."""

from enum import IntEnum

import numpy as np

from sb3_selfimitation.credit.basis import CONSTANT, RewardBasis
from sb3_selfimitation.credit.lag import LagWatch
from sb3_selfimitation.credit.recall import Recall
from sb3_selfimitation.credit.reward_model import MAX_ROWS, PayoutModel
from sb3_selfimitation.credit.segments import REACH, Closed, Segments
from sb3_selfimitation.credit.timing import Timing
from sb3_selfimitation.credit.trust import StartBaseline
from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.steps import Ages, RewardSource, Steps

_WARM_UP_STEPS = 500  # seen before the features' scale is fixed
_PAID_SHARE = 0.2  # of masked rewards stays as paid, in case the agent has a say in the mask that we cannot see
_WELL_PREDICTED = 0.8  # of the payouts' variance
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
        *("by_early_steps", "decided_early", "prefers_early", "late_fine"),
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
        self.by_segment, self.by_last_step = PayoutModel(self.basis), PayoutModel(self.basis)
        self.by_start = StartBaseline(len(self.states.mean))
        self.steps_since_fit = self.rows_since_fit = 0
        self.by_early_steps, self.decided_early, self.prefers_early = PayoutModel(self.basis), False, False
        self.late_fine = 0.0  # for reaching the time limit. It is remembered when episodes no longer do.
        self._segments = Segments()

    def interrupt(self) -> None:
        """Forget the open segments, because steps were skipped."""
        self._segments, self._ages, self._recall = Segments(), Ages(), Recall(self.basis.n_memories)
        self.lag_watch.interrupt()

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
        return self.mode == Mode.AS_PAID and bool(self.by_segment.sums[:, CONSTANT].sum() < 1.5 * len(self.by_segment.sums))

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
        n_rows = min(len(self.by_segment.payouts), MAX_ROWS)
        interval = float(np.interp(n_rows, (MAX_ROWS / 4, MAX_ROWS), _REFIT_STEPS)) * (4 if self._is_settled() else 1)
        interval = min(interval, max(_REFIT_STEPS[0], self.features.count / 2))  # the kind of payout should be known soon
        first_payout = self.by_segment.payouts.any() and not self.by_segment.weights.any()
        if self.rows_since_fit and (first_payout or (self.rows_since_fit > n_rows / 50 and self.steps_since_fit >= interval)):
            self.steps_since_fit = self.rows_since_fit = 0
            # A mastered task pays the same again and again, which is no reason to drop a model that works.
            proved = self.mode == Mode.SPREAD and self.by_segment.quality > _WELL_PREDICTED
            self.by_segment.fit(self.features)
            self.mode = int(self._kind_of_payouts())
            if self.mode == Mode.SPREAD:
                self.by_start.fit()
                self._look_at_early_steps()
                if (paid := self.by_segment.pay_at_limit) is not None:
                    self.late_fine = max(0.0, -paid)
                self.mode = int(Mode.AS_PAID if self.keeps_flags and not proved else Mode.SPREAD)

    @property
    def keeps_flags(self) -> bool:
        """A flag such as success says all where it is paid, unless it was decided long before. A model only blurs it.

        So does a goal's prize. Once most episodes win it, it looks like pay for ending, and spreading would drop it.
        A time limit's fine is no flag if it only caps smaller ones, as it does for the time taken. Nor is a low
        score: discounted, it looks better than a higher one later.
        """
        whole = self.by_segment
        if not whole.weights.any():
            return False
        caps_fines = len(np.unique(whole.payouts[(-self.late_fine < whole.payouts) & (whole.payouts < 0)])) > 2
        # Where all ends are alike in time, one value is only a constant, which the model can drop.
        flags = whole.pays_flags_within(self.timing.blur if whole.lengths_vary else 0.0)
        return whole.pays_for_arriving or (flags and not (self.decided_early or caps_fines or whole.trend > 0))

    @property
    def keeps_large_flags(self) -> bool:
        """A critic is slow to reach values far above 1."""
        return bool(np.abs(self.by_segment.payouts).max(initial=0) > 1) and self.keeps_flags

    def _look_at_early_steps(self) -> None:
        """Find out whether steps beyond GAE's reach foretell the payout, and whether a model of only those is needed.

        A key that was taken long ago shows again at the door, and the whole segment's model thanks the door.
        """
        whole, early = self.by_segment, self.by_early_steps
        if not early.payouts.any() or np.median(whole.sums[:, CONSTANT]) <= 2 * REACH or early.pays_for_ending:
            self.decided_early = self.prefers_early = False
        elif not self.prefers_early and np.var(early.payouts - early.sums @ whole.weights) < 0.5 * early.payouts.var():
            self.decided_early = whole.quality > 0.5
        else:
            early.fit(self.features)
            self.decided_early = self.prefers_early = early.quality > _WELL_PREDICTED

    @property
    def _spreader(self) -> PayoutModel:
        return self.by_early_steps if self.prefers_early else self.by_segment

    def _take_in(self, played: Steps) -> tuple[np.ndarray, Closed] | None:
        """Give the models the segments that close. Returns the steps' features and those segments, if rewards may be late."""
        timing, ages, recalled = self.timing, self._ages(played.starts), self._recall(played)
        look_for_lag = not timing.lag and self.lag_watch.is_due(played.dones.size)
        if not (timing.may_be_late or look_for_lag):
            self._segments = Segments()
            return None
        features = self.basis(played, recalled)
        if look_for_lag and (lag := self.lag_watch.add(features, played, ages)):
            timing.lag, self.mode = lag, int(Mode.AS_PAID)
            self._forget_payouts()
        self.features.update(features)
        payouts = timing.payouts(played.rewards, played.dones)
        closed = self._segments.add(played, features, payouts, timing.closes(payouts, played.dones, ages))
        paid = closed.payouts != 0
        self.by_segment.add(closed.sums, closed.payouts)
        self.by_early_steps.add(closed.early_sums, closed.payouts[closed.is_long])
        self.by_last_step.add(features[closed.places][paid], closed.payouts[paid])
        self.by_start.add(closed.first_states, closed.payouts)
        self.steps_since_fit += played.dones.size
        self.rows_since_fit += len(paid)
        return features, closed

    def _remainders(self, closed: Closed) -> np.ndarray:
        """What the model misses of each payout.

        GAE takes it to the last ``REACH`` steps only, so they get just their part of it. It is paid in full if it may
        all be theirs, as a flag for success is, or if other rewards would gain on it.
        """
        missed = closed.payouts - closed.sums @ self._spreader.weights
        if self.by_segment.pays_flags or self.timing.threshold or self.timing.usual:
            return missed
        return missed * min(1, REACH / self.by_segment.sums[:, CONSTANT].mean()) if len(missed) else missed

    def spread(self, played: Steps) -> np.ndarray:
        """Learn from ``(time, envs)`` steps that follow the last ones, and return their rewards.

        Unlike ``rewards``, this pays what the model misses of each payout, at the step that got it.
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
                features, closed = taken
                part = self._rewards(steps, features)
                if self.mode == Mode.SPREAD:
                    part[closed.places] += self._remainders(closed)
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
        return steps.rewards - payouts + self._spreader.step_rewards(features)

    def rewards(self, steps: Steps) -> np.ndarray:
        """The model's reward in place of each payout. Steps that are not in order of time recall nothing."""
        if not self.mode:
            return steps.rewards
        in_order = steps.dones.ndim == 2
        return self._rewards(steps, self.basis(steps, Recall(self.basis.n_memories)(steps) if in_order else None))

    @property
    def pay_for_ending(self) -> float:
        """What the model gives every episode just for ending. ``rewards`` leaves it out, since no policy can change it."""
        return float(self._spreader.weights[0]) if self.mode == Mode.SPREAD else 0.0

    @property
    def fit_quality(self) -> float:
        """From 0 to 1: the share of the payouts' variance that the model predicts."""
        return (self.by_last_step if self.mode == Mode.UNMASKED else self._spreader).quality

    @property
    def trust(self) -> float:
        """The same, of only that variance which the state at a segment's start does not predict."""
        return self.fit_quality if self.mode == Mode.UNMASKED else self.by_start.trust(self._spreader.error)
