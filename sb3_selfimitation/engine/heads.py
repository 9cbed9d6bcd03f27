"""SB3's action distributions in NumPy, with their derivatives in closed form. Arrays are ``(agents, batch, ...)``."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sb3_contrib.common.maskable import distributions as maskable
from stable_baselines3.common import distributions as sb3

from sb3_selfimitation.functional.logits import sigmoid, softplus

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_NOISE_CHUNK = 1 << 16  # numbers that an agent draws at once
_MASKED_LOGIT = np.float32(-1e8)  # as in sb3-contrib
_BELOW_ONE = 1 - np.finfo(np.float32).eps


class Head(ABC):
    """Turns the actors' outputs into actions.

    ``latent`` is the input of the actors' last layer, and ``masks`` says which outputs are legal.

    :param distribution: The policies' ``action_dist``
    :param log_std: ``(agents, 1, n)``, a view of the stack's parameters. It is empty if the policies have none.
    :param d_log_std: The same view of the gradients
    """

    def __init__(self, distribution: Any, n_outputs: int, log_std: np.ndarray, d_log_std: np.ndarray):
        self._distribution, self._n_outputs, self._log_std, self._d_log_std = distribution, n_outputs, log_std, d_log_std
        self._ones = np.ones(n_outputs, np.float32)  # a product with them is a sum, which NumPy does slowly on a short axis

    def start_rollout(self, rngs: Sequence[np.random.Generator], n_steps: int, n_envs: int) -> None:
        """Each agent's noise comes from its own generator."""
        self._noise = self._noise_by_step(rngs, n_steps, n_envs)

    def _noise_by_step(self, rngs: Sequence[np.random.Generator], n_steps: int, n_envs: int) -> Iterator[np.ndarray]:
        chunk = max(1, _NOISE_CHUNK // (n_envs * self._n_outputs))
        for start in range(0, n_steps, chunk):
            shape = (min(chunk, n_steps - start), n_envs, self._n_outputs)
            yield from self._scaled(np.stack([self._draw(rng, shape) for rng in rngs], axis=1, dtype=np.float32))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    def _scaled(self, noise: np.ndarray) -> np.ndarray:
        return noise

    @abstractmethod
    def sample(self, outputs: np.ndarray, latent: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """The next step's actions. It may overwrite the outputs."""

    @abstractmethod
    def evaluate(
        self, outputs: np.ndarray, latent: np.ndarray, actions: np.ndarray, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The actions' log-probabilities, and the entropies."""

    @abstractmethod
    def backward(self, d_log_prob: np.ndarray, d_entropy: float) -> np.ndarray:
        """Fill the gradient of ``log_std``, and return the derivative by the outputs of the last ``evaluate``."""


class Gaussian(Head):
    """``a = mean + exp(log_std) * noise``."""

    def _scaled(self, noise: np.ndarray) -> np.ndarray:
        return noise * np.exp(self._log_std)

    def sample(self, outputs: np.ndarray, latent: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        outputs += next(self._noise)
        return outputs

    def evaluate(
        self, outputs: np.ndarray, latent: np.ndarray, actions: np.ndarray, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._density(actions.astype(np.float32, copy=False) - outputs, self._log_std)

    def _density(self, offsets: np.ndarray, log_std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._precision = np.exp(-log_std)
        z = offsets * self._precision
        self._z_squared, self._score = z * z, z * self._precision
        log_normalizer = log_std @ self._ones + _HALF_LOG_TWO_PI * self._n_outputs
        return -0.5 * (self._z_squared @ self._ones) - log_normalizer, log_normalizer + 0.5 * self._n_outputs

    def backward(self, d_log_prob: np.ndarray, d_entropy: float) -> np.ndarray:
        np.matmul(d_log_prob[:, None], self._z_squared - 1, out=self._d_log_std)
        if d_entropy:
            self._d_log_std += d_entropy * d_log_prob.shape[1]
        return self._score * d_log_prob[..., None]


class StateDependentNoise(Gaussian):
    """gSDE: ``a = mean + latent @ matrix``, maybe under a tanh. Each env keeps its random matrix until ``reset_noise``."""

    def _std(self) -> tuple[np.ndarray, np.ndarray]:
        """That of the matrices' entries, ``(agents, latent, actions or 1)``, and its derivative by ``log_std``."""
        log_std = self._log_std.reshape(len(self._log_std), self._distribution.latent_sde_dim, -1)
        std = np.exp(log_std)
        if not self._distribution.use_expln:
            return std, std
        above = np.maximum(log_std, 0) + self._distribution.epsilon
        return np.where(log_std > 0, np.log1p(above) + 1, std), np.where(log_std > 0, 1 / (1 + above), std)

    def start_rollout(self, rngs: Sequence[np.random.Generator], n_steps: int, n_envs: int) -> None:
        self._rngs, self._rollout_std = rngs, self._std()[0][:, None]
        self.matrices = np.empty((len(rngs), n_envs, self._distribution.latent_sde_dim, self._n_outputs), np.float32)
        self.reset_noise()

    def reset_noise(self) -> None:
        for rng, matrices in zip(self._rngs, self.matrices, strict=True):
            rng.standard_normal(dtype=np.float32, out=matrices)
        self.matrices *= self._rollout_std

    def sample(self, outputs: np.ndarray, latent: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        outputs += (latent[:, :, None] @ self.matrices)[:, :, 0]
        return np.tanh(outputs) if self._distribution.bijector else outputs

    def evaluate(
        self, outputs: np.ndarray, latent: np.ndarray, actions: np.ndarray, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        actions, bijector = actions.astype(np.float32, copy=False), self._distribution.bijector
        if bijector:
            squashed = np.clip(actions, -_BELOW_ONE, _BELOW_ONE)
            actions = np.arctanh(squashed)
        std, slope = self._std()
        self._latent_squared, self._std_times_slope = latent * latent, std * slope
        variance = self._latent_squared @ (std * std) + self._distribution.epsilon
        log_probs, entropies = self._density(actions - outputs, np.log(variance) * (0.5 * self._ones))
        if not bijector:
            return log_probs, entropies
        log_probs -= np.log(1 - squashed * squashed + bijector.epsilon) @ self._ones
        return log_probs, -log_probs  # PPO's estimate, where the entropy has no closed form

    def backward(self, d_log_prob: np.ndarray, d_entropy: float) -> np.ndarray:
        if self._distribution.bijector:
            d_log_prob, d_entropy = d_log_prob - d_entropy, 0.0
        # Twice the derivative by the variance. As in SB3, none of it reaches the layers through the latent.
        d_variance = ((self._z_squared - 1) * d_log_prob[..., None] + d_entropy) * self._precision**2
        if not self._distribution.full_std:
            d_variance = d_variance @ self._ones[:, None]
        d_log_std = (self._latent_squared.swapaxes(1, 2) @ d_variance) * self._std_times_slope
        self._d_log_std[:] = d_log_std.reshape(self._d_log_std.shape)
        return self._score * d_log_prob[..., None]


class Categorical(Head):
    """One or several choices, each by a softmax over its own run of the outputs."""

    def __init__(self, distribution: Any, n_outputs: int, log_std: np.ndarray, d_log_std: np.ndarray):
        super().__init__(distribution, n_outputs, log_std, d_log_std)
        self._counts = np.array(getattr(distribution, "action_dims", [n_outputs]), np.int64)
        self._starts = self._counts.cumsum() - self._counts
        self._labels = np.arange(n_outputs) - self._starts.repeat(self._counts)
        # A row of columns for each choice. Short rows repeat their last, which never wins an argmax.
        self._columns = self._starts[:, None] + np.minimum(np.arange(self._counts.max()), self._counts[:, None] - 1)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.gumbel(size=shape)

    def _spread(self, by_choice: np.ndarray) -> np.ndarray:
        return by_choice if len(self._counts) == 1 else by_choice.repeat(self._counts, axis=-1)

    def _sums(self, by_output: np.ndarray) -> np.ndarray:
        return by_output @ self._ones[:, None] if len(self._counts) == 1 else np.add.reduceat(by_output, self._starts, axis=-1)

    def sample(self, outputs: np.ndarray, latent: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        outputs += next(self._noise)
        if masks is not None:
            outputs = np.where(masks, outputs, -np.inf)
        return (outputs if len(self._counts) == 1 else outputs.take(self._columns, axis=-1)).argmax(-1)

    def evaluate(
        self, outputs: np.ndarray, latent: np.ndarray, actions: np.ndarray, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        self._masks = masks
        log_probs = outputs if masks is None else np.where(masks, outputs, _MASKED_LOGIT)
        log_probs -= self._spread(np.maximum.reduceat(log_probs, self._starts, axis=-1))
        self._probs = np.exp(log_probs)
        totals = self._sums(self._probs)
        self._probs /= self._spread(totals)
        log_probs -= self._spread(np.log(totals))
        self._chosen, self._p_log_p = self._spread(actions) == self._labels, self._probs * log_probs
        return (log_probs * self._chosen) @ self._ones, -(self._p_log_p @ self._ones)

    def backward(self, d_log_prob: np.ndarray, d_entropy: float) -> np.ndarray:
        upstream = (self._chosen - self._probs) * d_log_prob[..., None]
        if d_entropy:
            upstream -= d_entropy * (self._p_log_p - self._probs * self._spread(self._sums(self._p_log_p)))
        if self._masks is not None:
            upstream *= self._masks
        return upstream


class Bernoulli(Head):
    """Independent bits, each 1 with probability ``sigmoid(output)``."""

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.logistic(size=shape)

    def sample(self, outputs: np.ndarray, latent: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        return (outputs > next(self._noise)).astype(np.float32)

    def evaluate(
        self, outputs: np.ndarray, latent: np.ndarray, actions: np.ndarray, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        self._logits, self._probs, self._bits = outputs, sigmoid(outputs), actions.astype(np.float32, copy=False)
        log_normalizers = softplus(outputs)
        return (self._bits * outputs - log_normalizers) @ self._ones, (log_normalizers - self._probs * outputs) @ self._ones

    def backward(self, d_log_prob: np.ndarray, d_entropy: float) -> np.ndarray:
        upstream = (self._bits - self._probs) * d_log_prob[..., None]
        if d_entropy:
            upstream -= d_entropy * self._logits * self._probs * (1 - self._probs)
        return upstream


HEADS: dict[type, type[Head]] = {
    sb3.DiagGaussianDistribution: Gaussian,
    sb3.StateDependentNoiseDistribution: StateDependentNoise,
    sb3.CategoricalDistribution: Categorical,
    sb3.MultiCategoricalDistribution: Categorical,
    sb3.BernoulliDistribution: Bernoulli,
    maskable.MaskableCategoricalDistribution: Categorical,
    maskable.MaskableMultiCategoricalDistribution: Categorical,
    maskable.MaskableBernoulliDistribution: Categorical,
}
