"""Turn rare payouts into a reward for each step, from observations, actions and paid rewards alone."""

from enum import IntEnum

import numpy as np

from sb3_selfimitation.credit.reward_model import CONSTANT, MAX_ROWS, PayoutModel, RewardBasis
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.steps import RewardSource, Steps

_WARM_UP_STEPS = 500  # seen before the features' scale is fixed
_PAID_SHARE = 0.2  # of masked rewards stays as paid, in case the agent has a say in the mask that we cannot see
_REFIT_STEPS = 1000, 8000  # the least steps between fits, while rows are few and once they are many


class Mode(IntEnum):
    AS_PAID = 0  # each reward belongs to the step that got it
    SPREAD = 1  # a payout is for the steps since the last one
    UNMASKED = 2  # rewards belong to their steps, but most are lost at random


class Redistribution(RewardSource):
    """Decides which kind of reward the env pays, and models it.

    Each payout, and each end of an episode, closes a segment of steps. One model explains the payout by the
    whole segment, the other by its last step. The better one tells the kind.
    """

    saved = ("basis", "states", "features", "by_segment", "by_last_step", "mode", "steps_since_fit", "rows_since_fit")

    def __init__(self, n_states: int, n_actions: int, rng: np.random.Generator):
        self.basis = RewardBasis(n_states, n_actions, rng)
        self.states, self.features = Moments(n_states), Moments(len(self.basis.groups), memory=80_000)
        self.by_segment, self.by_last_step = PayoutModel(self.basis.groups), PayoutModel(self.basis.groups)
        self.mode = int(Mode.AS_PAID)
        self.steps_since_fit = self.rows_since_fit = 0
        self._open_sums: dict[int, np.ndarray] = {}
        self.remainders: np.ndarray = np.zeros((0, 0))  # what the model missed of the payouts in the steps last observed

    def interrupt(self) -> None:
        """Forget the open segments, because steps were skipped."""
        self._open_sums = {}

    def _close_segments(self, features: np.ndarray, closes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The step, env and feature sums of each segment that was seen whole, in order of time."""
        found = []
        for env, closed in enumerate(closes.T):
            carried, start = self._open_sums.pop(env, None), 0
            for step in np.flatnonzero(closed).tolist():
                if carried is not None:
                    found.append((step, env, carried + features[start : step + 1, env].sum(0)))
                carried, start = np.zeros(features.shape[-1]), step + 1
            if carried is not None:
                self._open_sums[env] = carried + features[start:, env].sum(0)
        found.sort(key=lambda segment: segment[0])
        steps, envs = (np.array([segment[i] for segment in found], int) for i in (0, 1))
        return steps, envs, np.array([segment[2] for segment in found]).reshape(len(found), features.shape[-1])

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

    def _refit(self) -> None:
        self.steps_since_fit = self.rows_since_fit = 0
        paid = self.by_segment.payouts != 0
        mid_episode = self.by_segment.sums[:, 0] == 0
        self.by_segment.fit(self.features)
        if mid_episode.sum() <= 0.1 * paid.sum():
            self.mode = int(Mode.SPREAD if paid.any() else self.mode)
            return
        self.by_last_step.fit(self.features)
        if self.by_segment.error < 0.5 * self.by_last_step.error and self.by_segment.quality > 0.5:
            self.mode = int(Mode.SPREAD)
        elif self.by_last_step.quality > 0.5 and not self.by_last_step.pays_flags and self._paid_at_random():
            self.mode = int(Mode.UNMASKED)
        else:
            self.mode = int(Mode.AS_PAID)

    def _remainder_share(self) -> float:
        """How much of what the model misses is paid at the segment's end.

        With a good fit it is noise. With a poor one, or a flag such as success, it is what keeps returns true.
        """
        return 1.0 if self.by_segment.pays_flags else float(np.clip(1 - 2 * self.by_segment.quality, 0, 1))

    def warm_up(self, played: Steps) -> bool:
        """Whether enough steps have been seen to fix the features' scale."""
        if self.states.count < _WARM_UP_STEPS:
            self.states.update(played.states)
            self.basis.mean[:], self.basis.std[:] = self.states.mean, self.states.std
        return self.states.count >= _WARM_UP_STEPS

    def observe(self, played: Steps) -> dict[str, float]:
        self._open_sums |= {env: np.zeros(len(self.basis.groups)) for env in np.flatnonzero(played.starts[0]).tolist()}
        features, paid, dones = self.basis(played), played.rewards, played.dones
        self.features.update(features)
        steps, envs, sums = self._close_segments(features, (paid != 0) | dones)
        payouts = paid[steps, envs]
        self.by_segment.add(sums, payouts)
        self.by_last_step.add(features[steps, envs][payouts != 0], payouts[payouts != 0])

        self.steps_since_fit += dones.size
        self.rows_since_fit += len(payouts)
        n_rows = len(self.by_segment.payouts)
        interval = np.interp(n_rows, (MAX_ROWS / 4, MAX_ROWS), _REFIT_STEPS) * (4 if self._is_settled() else 1)
        first_payout = payouts.any() and not self.by_segment.weights.any()
        if first_payout or (self.rows_since_fit > n_rows / 50 and self.steps_since_fit >= interval):
            self._refit()
        self.remainders = np.zeros(dones.shape)
        if self.mode == Mode.SPREAD:
            self.remainders[steps, envs] = self._remainder_share() * (payouts - sums @ self.by_segment.weights)
        return self.metrics()

    def metrics(self) -> dict[str, float]:
        return {"redistribution_mode": self.mode} | ({"redistribution_fit": self.fit_quality} if self.mode else {})

    def rewards(self, steps: Steps) -> np.ndarray:
        features, paid = self.basis(steps), steps.rewards
        if self.mode == Mode.UNMASKED:
            pay_rate = 1 / self.by_segment.sums[:, CONSTANT].mean()
            expected = pay_rate * self.by_last_step.step_rewards(features, with_end=True)
            return expected + _PAID_SHARE * (paid - expected)
        if self.mode == Mode.SPREAD:
            return self.by_segment.step_rewards(features)
        return paid

    @property
    def fit_quality(self) -> float:
        return (self.by_last_step if self.mode == Mode.UNMASKED else self.by_segment).quality
