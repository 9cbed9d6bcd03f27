"""Judge a reward model on what a policy can change."""

import numpy as np

from sb3_selfimitation.credit.regression import RelevanceRegression
from sb3_selfimitation.credit.reward_model import N_SCORED
from sb3_selfimitation.saving.state import Stateful

_MAX_ROWS = 150


class StartBaseline(Stateful):
    """Predicts a payout from the state in which its segment began, and scores itself before learning from it."""

    saved = ("states", "payouts", "errors", "weights", "regression")
    growing = ("states", "payouts", "errors")

    def __init__(self, n_states: int):
        self.states, self.payouts, self.errors = np.zeros((0, n_states), np.float32), np.zeros(0), np.zeros(0)
        self.weights, self.regression = np.zeros(n_states + 1), RelevanceRegression(np.zeros(n_states, int))

    def add(self, states: np.ndarray, payouts: np.ndarray) -> None:
        if self.weights.any():
            self.errors = np.concatenate([self.errors, payouts - states @ self.weights[:-1] - self.weights[-1]])[-N_SCORED:]
        self.states = np.concatenate([self.states, states[-_MAX_ROWS:]], dtype=np.float32)[-_MAX_ROWS:]
        self.payouts = np.concatenate([self.payouts, payouts])[-_MAX_ROWS:]

    def fit(self) -> None:
        if len(self.payouts):
            mean, std = self.states.mean(0, dtype=np.float64), self.states.std(0, dtype=np.float64) + 1e-3
            slopes = self.regression.fit((self.states - mean) / std, self.payouts - self.payouts.mean()) / std
            self.weights[:] = *slopes, self.payouts.mean() - mean @ slopes

    def trust(self, model_error: float) -> float:
        """From 0 to 1: the share of the variance that the start leaves open, which a model with this error explains."""
        if not len(self.errors):
            return 0.0
        recent = self.payouts[-N_SCORED:]
        open_variance = float(min(self.errors.var(), recent.var()))
        return max(0.0, (open_variance - model_error) / (open_variance + (1e-3 * recent.mean()) ** 2 + 1e-300))
