"""Tells the best episodes' steps (logit above zero) from the policy's (below zero)."""

import numpy as np

from sb3_selfimitation.engine.mlp import Perceptron
from sb3_selfimitation.functional.logits import sigmoid, softplus
from sb3_selfimitation.state import Stateful


class Discriminator(Stateful):
    """:param batch_size: Samples of each class per step, or None for all of them"""

    saved = ("network",)

    def __init__(
        self,
        n_inputs: int,
        rng: np.random.Generator,
        learning_rate: float = 1e-3,
        batch_size: int | None = 128,
        entropy_bonus: float = 0.0,
    ):
        self.network = Perceptron(n_inputs, 1, rng, learning_rate)
        self._rng, self._batch_size, self._entropy_bonus = rng, batch_size, entropy_bonus

    def best_logits(self, inputs: np.ndarray) -> np.ndarray:
        return self.network(inputs)[..., 0]

    def fit(self, best: np.ndarray, current: np.ndarray) -> dict[str, float]:
        """One pass of cross-entropy steps over ``best``, against as many rows of ``current``."""
        best, current = self._rng.permutation(best), current[self._rng.permutation(len(current))[: len(best)]]
        size = self._batch_size or len(best)
        margins = []
        for start in range(0, len(best), size):
            inputs = np.concatenate([best[start : start + size], current[start : start + size]])
            is_best = np.arange(len(inputs)) < len(inputs) // 2
            logits = self.best_logits(inputs)
            belief = sigmoid(logits)
            self.network.descend((belief - is_best + self._entropy_bonus * logits * belief * (1 - belief))[:, None])
            margins.append(np.where(is_best, logits, -logits))
        margin = np.concatenate(margins)
        return {"discriminator_loss": float(softplus(-margin).mean()), "discriminator_accuracy": float((margin > 0).mean())}
