"""The environment's reward stream, whose critic is the policy's own."""

import numpy as np

from sb3_selfimitation.adapters.time_limit import TimeLimit
from sb3_selfimitation.credit.redistribution import Redistribution
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.functional.advantages import discounted_sum
from sb3_selfimitation.saving.state import Stateful

_CREDIT_HORIZON = 20  # the steps over which GAE, at its usual settings, carries a reward back


class EnvStream(Stateful):
    """Chooses the rewards that the policy's critic learns, and what the end of an episode is worth.

    :param rescale: Whether to rescale rewards that stay where they were paid, too
    """

    saved = ("paid", "paid_mid_episode", "discounted_returns", "credit_quality", "value_size", "time_limit")

    def __init__(self, credit: Redistribution, rescale: bool):
        self._credit, self._rescale, self.credit_quality = credit, rescale, 0.0
        self.paid, self.paid_mid_episode = Moments(1, memory=4096), Moments(1, memory=4096)
        self.discounted_returns, self.time_limit = Moments(1, memory=200_000), TimeLimit()
        self.value_size = 0.0  # of the critic when rewards were first redistributed, so that its targets do not jump
        self._running_returns: np.ndarray = np.zeros(0)

    @property
    def rewarded(self) -> bool:
        return bool(self.paid.mean[0])

    def _normalize(self, rewards: np.ndarray, rollout: Rollout) -> np.ndarray:
        """Divide by the size of the discounted return, as VecNormalize does, but without its clipping."""
        if self._running_returns.shape != rollout.starts[0].shape:
            self._running_returns = np.zeros(rollout.starts[0].shape)
        carry = rollout.gamma * ~rollout.starts
        terms = rewards.copy()
        terms[0] += carry[0] * self._running_returns
        returns = discounted_sum(terms[::-1], carry[::-1])
        self._running_returns = returns[0]
        self.discounted_returns.update(returns)
        return rewards * (max(1.0, self.value_size) / self.discounted_returns.std)

    def _as_paid(self, rollout: Rollout, redistribute: bool) -> tuple[np.ndarray, np.ndarray]:
        timing, bootstraps = self._credit.timing, rollout.bootstraps
        self.credit_quality = 0.0 if timing.at_ends else min(1.0, _CREDIT_HORIZON * float(self.paid_mid_episode.mean[0]))
        # Discounted, the time limit's fine looks better than a smaller one now. To refund it at every end changes no ranking.
        refund = self._credit.late_fine if redistribute and timing.at_ends else 0.0
        rewards = rollout.rewards + refund * rollout.dones if refund else rollout.rewards
        if timing.at_ends:  # a payout at a time limit is for the whole episode: bootstrapping would count it again and again
            at_limit = timing.payouts(rewards, rollout.dones) * rollout.truncated
            bootstraps = bootstraps * (np.abs(at_limit) <= 1e-6 * refund)
        # While redistribution warms up, payouts stay out of the running scale, which they would dominate for long.
        if redistribute and timing.at_ends and not self.value_size and self._credit.keeps_large_flags:
            self.value_size = 1.0
        rescale = self.value_size or refund or (not redistribute if timing.at_ends else self.rewarded and self._rescale)
        return self._normalize(rewards, rollout) if rescale else rollout.seen_rewards, bootstraps

    def rewrite(self, rollout: Rollout, redistributed: np.ndarray | None, redistribute: bool) -> tuple[np.ndarray, np.ndarray]:
        """Rewards and bootstraps. Each is the rollout's own array where nothing has to change."""
        paid = rollout.rewards != 0
        self.paid.update(paid.astype(float))
        self.paid_mid_episode.update((paid & ~rollout.dones).astype(float))
        if redistributed is None:
            rewards, bootstraps = self._as_paid(rollout, redistribute)
        else:
            self.credit_quality = self._credit.fit_quality
            self.value_size = self.value_size or max(1.0, float(np.sqrt(np.mean(rollout.values**2))) / 3)
            rewards, bootstraps = self._normalize(redistributed, rollout), rollout.bootstraps
        if redistribute and (compensation := self.time_limit.compensation(rollout, bootstraps)).any():
            bootstraps = bootstraps + compensation
        return rewards, bootstraps
