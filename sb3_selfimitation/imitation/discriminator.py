"""Tells the best episodes' steps (logit above zero) from the policy's (below zero)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from sb3_selfimitation.engine.mlp import Perceptron
from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.steps import RewardSource, Steps
from sb3_selfimitation.functional.logits import sigmoid, softplus
from sb3_selfimitation.imitation.examples import Examples
from sb3_selfimitation.saving.state import Stateful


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


class Imitation(RewardSource):
    """Pays the discriminator's belief that a step is from a best episode. That is bounded, so no few steps can dominate."""

    saved = ("discriminator",)
    metric = "reward_mean"
    max_samples: ClassVar[int] = 1024
    training: ClassVar[Mapping[str, Any]] = {}
    reward_of_logits = staticmethod(sigmoid)

    def __init__(self, best: Examples, encoder: Encoder, state_moments: Moments, rng: np.random.Generator):
        self._best, self._encoder, self._state_moments, self._rng = best, encoder, state_moments, rng
        self.discriminator = Discriminator(encoder.n_state_features + encoder.n_action_features, rng, **self.training)

    def _inputs(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.concatenate([self._state_moments.standardize(states), actions], axis=-1)

    def observe(self, steps: Steps) -> dict[str, float]:
        current = self._inputs(steps.states, steps.actions).reshape(steps.dones.size, -1)
        observations, actions = self._best.sample(min(len(current), self.max_samples), self._rng)
        best = self._inputs(self._encoder.states(observations, len(actions)), self._encoder.actions(actions))
        return self.discriminator.fit(best, current)

    def rewards(self, steps: Steps) -> np.ndarray:
        return self.reward_of_logits(self.discriminator.best_logits(self._inputs(steps.states, steps.actions)))
