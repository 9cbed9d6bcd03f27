"""A model of the reward of one step, fitted to sums over many."""

import numpy as np

from sb3_selfimitation.credit.basis import CONSTANT, TERMINATED, RewardBasis
from sb3_selfimitation.credit.regression import RelevanceRegression
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.saving.state import Stateful

MAX_ROWS = 400  # payouts remembered, if the fit is good
_MAX_NARROW_FEATURES = 700  # with no more than this, a poor fit of whole episodes gets up to ten times the rows
N_SCORED = 50  # the latest payouts, by which the fit is judged
_FLAG_SHARE = 0.3  # of the payouts


class PayoutModel(Stateful):
    """Regresses payouts on sums of features, and scores itself on each payout before learning from it."""

    saved = ("sums", "payouts", "errors", "weights", "regression")
    growing = ("sums", "payouts", "errors")

    def __init__(self, basis: RewardBasis):
        groups, self._is_last_distance = basis.groups, basis.is_last_distance
        self.regression = RelevanceRegression(groups)
        self.sums, self.payouts, self.errors = np.zeros((0, len(groups)), np.float32), np.zeros(0), np.zeros(0)
        self.weights = np.zeros(len(groups))

    def add(self, sums: np.ndarray, payouts: np.ndarray) -> None:
        if self.weights.any():
            self.errors = np.concatenate([self.errors, payouts - sums @ self.weights])[-N_SCORED:]
        if len(payouts):
            may_grow = sums.shape[1] <= _MAX_NARROW_FEATURES and self.sums[:, 0].all()
            n_rows = int(MAX_ROWS / np.clip(2 * self.quality, 0.1, 1)) if may_grow else MAX_ROWS
            self.sums = np.concatenate([self.sums, sums[-n_rows:]], dtype=np.float32)[-n_rows:]
            self.payouts = np.concatenate([self.payouts, payouts])[-n_rows:]

    def fit(self, per_step: Moments) -> None:
        """The prior is set on standardised features of one step, so that no weight can make single steps noisy."""
        lengths = self.sums[:, CONSTANT, None].astype(np.float64)
        mean, std = per_step.mean.copy(), np.maximum(per_step.std, 1e-3)  # less than that is rounding
        mean[: CONSTANT + 1], std[: CONSTANT + 1] = 0, 1
        inputs, payouts = (self.sums - lengths * mean) / std, self.payouts
        all_terminate = len(payouts) > 0 and self.sums[:, TERMINATED].all()
        # If they are equally long too, a mean reward would only make values jump at an end that the critic may not see coming.
        if is_centered := all_terminate and not self.lengths_vary:
            inputs, payouts = inputs - inputs.mean(0), payouts - payouts.mean()
            # Such an end is no event, so a payout for the last state, such as a makespan, is for the steps that built it.
            inputs[:, self._is_last_distance] = 0
        # What a model misses at each step adds up, so long sums are the noisier rows.
        noise = np.sqrt(lengths)
        self.weights = weights = self.regression.fit(inputs / noise, payouts / noise[:, 0]) / std
        weights[CONSTANT] -= weights @ mean
        if is_centered:
            weights[0] += np.mean(self.payouts - self.sums @ weights)
        elif all_terminate and weights[TERMINATED] * self.trend > 0:
            # No data tell this from pay for any end. Discounted, it would work against the trend.
            weights[:CONSTANT] = weights[:CONSTANT].sum(), 0

    def step_rewards(self, features: np.ndarray, with_end: bool = False) -> np.ndarray:
        """No step gets much more than the largest payout, however far it lies from those that were fitted.

        :param with_end: Whether to include what every episode is paid just for ending, which no policy can change
        """
        used = slice(0 if with_end else 1, None)
        limit = 2 * np.abs(self.payouts).max(initial=0)
        return np.clip((features[..., used] @ self.weights[used].astype(np.float32)).astype(np.float64), -limit, limit)

    @property
    def lengths_vary(self) -> bool:
        return bool(np.ptp(self.sums[:, CONSTANT]))

    @property
    def pays_flags(self) -> bool:
        """Whether one value, such as 1 for success, makes up much of the payouts."""
        return self.pays_flags_within(0.0)

    def pays_flags_within(self, tolerance: float) -> bool:
        ordered = np.sort(self.payouts)
        counts = np.searchsorted(ordered, ordered + tolerance, side="right") - np.arange(len(ordered))
        return bool(counts.max(initial=0) > max(3, _FLAG_SHARE * len(ordered)))

    @property
    def pays_for_ending(self) -> bool:
        """Whether the payouts are flags that follow from how and when episodes ended, as a goal's do."""
        ends = self.sums[:, : CONSTANT + 1].astype(np.float64)
        missed = self.payouts - ends @ np.linalg.lstsq(ends, self.payouts, rcond=None)[0]
        return self.pays_flags and bool(missed.var() <= 0.5 * self.payouts.var())

    @property
    def pay_at_limit(self) -> float | None:
        """What the longest episodes are paid, if many run that long and some end sooner."""
        is_longest = self.sums[:, CONSTANT] == self.sums[:, CONSTANT].max()
        return float(np.median(self.payouts[is_longest])) if _FLAG_SHARE < is_longest.mean() < 1 else None

    @property
    def trend(self) -> int:
        """1 if payouts are a score that rises with the length, -1 if one that falls with it, or else 0."""
        if len(np.unique(self.payouts)) <= 2 or not self.lengths_vary:
            return 0
        correlation = np.corrcoef(self.payouts, self.sums[:, CONSTANT])[0, 1]
        return int(np.sign(correlation)) if abs(correlation) > 0.7 else 0

    @property
    def pays_for_arriving(self) -> bool:
        """Whether the best payouts are a goal's prize, of which the model knows no more than how it changes with time."""
        gained = (self.payouts > 0) & (self.sums[:, TERMINATED] > 0)
        gains, lengths = self.payouts[gained], self.sums[gained, CONSTANT].astype(np.float64)
        others = np.unique(self.payouts[~gained])
        if len(np.unique(lengths)) < 3 or len(others) > 2 or (others > gains.mean()).any():
            return False
        slope, prize = np.polyfit(lengths, gains, 1)
        errors = self.errors[gained[len(gained) - len(self.errors) :]]
        knows_more = len(errors) and np.mean(errors**2) < 0.5 * np.var(gains - slope * lengths)
        return bool(prize > 0.9 * gains.mean() and slope * lengths.std() <= 0.3 * gains.std() and not knows_more)

    @property
    def error(self) -> float:
        """The mean squared error on recent payouts, before it had seen them."""
        return float(np.mean(self.errors**2)) if len(self.errors) else np.inf

    @property
    def quality(self) -> float:
        """The share of the payouts' variance that it predicts. Differences under 5% of their size hardly count."""
        if not len(self.errors):
            return 0.0
        recent = self.payouts[-N_SCORED:]
        return max(0.0, 1 - self.error / float(recent.var() + (0.05 * recent.mean()) ** 2 + 1e-300))
