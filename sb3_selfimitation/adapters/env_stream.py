"""The environment's reward stream, whose critic is the policy's own."""

import numpy as np

from sb3_selfimitation.credit.redistribution import Mode, Redistribution
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.functional.advantages import discounted_sum
from sb3_selfimitation.saving.state import Stateful

_CREDIT_HORIZON = 20  # the steps over which GAE, at its usual settings, carries a reward back
_FEATURES_AT_ONCE = 1_000_000  # a larger rollout is taken in parts, to bound memory
DENSE_SHARE = 0.9  # a reward that is non-zero on more steps than this is left as it is


class EnvStream(Stateful):
    """Chooses the rewards that the policy's critic learns, and whether a time limit bootstraps."""

    saved = ("paid", "paid_mid_episode", "discounted_returns", "credit_quality")

    def __init__(self, redistribution: Redistribution, rescale: bool):
        self.redistribution, self.credit_quality = redistribution, 0.0
        self.paid, self.paid_mid_episode = Moments(1, memory=4096), Moments(1, memory=4096)
        self.discounted_returns = Moments(1, memory=200_000)
        self.always_normalize = rescale  # whether rewards that stay where they were paid are rescaled too
        self._running_returns: np.ndarray = np.zeros(0)

    @property
    def rewarded(self) -> bool:
        return bool(self.paid.mean[0])

    def _credit_quality(self) -> float:
        """From 0 to 1: how well the stream's rewards tell each step what it earned."""
        if self.redistribution.mode != Mode.AS_PAID:
            return self.redistribution.fit_quality
        return min(1.0, _CREDIT_HORIZON * float(self.paid_mid_episode.mean[0]))

    def _normalize(self, rewards: np.ndarray, rollout: Rollout, gamma: float) -> np.ndarray:
        """Divide by the size of the discounted return, as VecNormalize does, but without its clipping."""
        if self._running_returns.shape != rollout.starts.shape:
            self._running_returns = np.zeros(rollout.starts.shape)
        carry = gamma * ~np.vstack([rollout.starts, rollout.dones[:-1]])
        terms = rewards.copy()
        terms[0] += carry[0] * self._running_returns
        returns = discounted_sum(terms[::-1], carry[::-1])
        self._running_returns = returns[0]
        self.discounted_returns.update(returns)
        return rewards / self.discounted_returns.std

    def _redistributed(self, rollout: Rollout) -> np.ndarray | None:
        credit, (n_steps, n_envs), rewards = self.redistribution, rollout.dones.shape, []
        at_once = max(1, _FEATURES_AT_ONCE // (n_envs * len(credit.basis.groups)))
        if not credit.warm_up(rollout.steps):
            return None
        for start in range(0, n_steps, at_once):
            steps = rollout.steps.take(slice(start, start + at_once))
            credit.observe(steps)
            rewards.append(credit.rewards(steps) + credit.remainders if credit.mode else steps.rewards)
        return np.concatenate(rewards) if credit.mode else None

    def rewrite(self, rollout: Rollout, redistribute: bool) -> tuple[np.ndarray, np.ndarray] | None:
        rewritten = self._rewrite(rollout, rollout.gamma, redistribute)
        self.credit_quality = self._credit_quality()
        return rewritten

    def _rewrite(self, rollout: Rollout, gamma: float, redistribute: bool) -> tuple[np.ndarray, np.ndarray] | None:
        """Rewards and bootstraps, or None to leave the algorithm's own."""
        paid = rollout.rewards != 0
        self.paid.update(paid.astype(float))
        self.paid_mid_episode.update((paid & ~rollout.dones).astype(float))
        if not redistribute or self.paid.mean[0] > DENSE_SHARE:
            self.redistribution.interrupt()
            self.redistribution.mode = int(Mode.AS_PAID)
        elif (rewards := self._redistributed(rollout)) is not None:
            return self._normalize(rewards, rollout, gamma), rollout.bootstraps

        if self.paid_mid_episode.mean[0] > 0 or self.paid.mean[0] == 0:
            return (self._normalize(rollout.rewards, rollout, gamma), rollout.bootstraps) if self.always_normalize else None
        # A payout at a time limit is for the whole episode. Bootstrapping would count it again and again.
        # While redistribution warms up, payouts stay out of the running scale, which they would dominate for long.
        rewards = rollout.seen_rewards if redistribute else self._normalize(rollout.rewards, rollout, gamma)
        return rewards, rollout.bootstraps * ~(paid & rollout.truncated)
