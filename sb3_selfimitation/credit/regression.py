"""Bayesian linear regression that finds its own regularisation, so that a few rows can fit many features."""

import numpy as np

from sb3_selfimitation.saving.state import Stateful

_LEAST_INPUT_VARIANCE = 0.3


def _posterior(inputs: np.ndarray, targets: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean of weights with a standard normal prior, and the share of each that the data determine.

    It solves one equation per row or one per feature, whichever are fewer.
    """
    if len(targets) < inputs.shape[1]:
        gains = np.linalg.inv(inputs @ inputs.T + noise * np.eye(len(targets))) @ inputs
        return targets @ gains, np.maximum(np.einsum("ij,ij->j", inputs, gains), 0)
    gram = inputs.T @ inputs
    inverse = np.linalg.inv(gram + noise * np.eye(len(gram)))
    return inverse @ (targets @ inputs), np.maximum(np.einsum("ij,ij->j", inverse, gram), 0)


class RelevanceRegression(Stateful):
    """Each weight has a Gaussian prior, whose variance and the noise's are set by MacKay's evidence updates.

    A feature's variance is pulled toward its group's, which keeps one lucky feature from explaining the noise.

    :param groups: The group of each feature, numbered from zero
    """

    saved = ("prior", "noise")

    def __init__(self, groups: np.ndarray):
        self._groups = groups
        self._group_sizes = np.bincount(groups)[groups]
        self.prior, self.noise = np.zeros(len(groups)), 0.0

    def _group_mean(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._groups, values)[self._groups] / self._group_sizes

    def fit(self, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The posterior mean of the weights. Each call refines the variances that the last one left."""
        size = float(np.sqrt(np.mean(targets**2))) if len(targets) else 0.0
        if size == 0:
            return np.zeros(inputs.shape[1])
        targets = targets / size
        # The variance at which a group alone would explain the targets. Inputs that hardly vary get no more than
        # standardised ones, since a huge weight on them would fit nothing but rounding and noise.
        full = 1 / (self._group_sizes * np.maximum(self._group_mean(np.mean(inputs**2, axis=0)), _LEAST_INPUT_VARIANCE))
        n_rounds = 3 if len(targets) < 200 else 1
        if self.noise == 0 or len(targets) < 40:
            self.prior, self.noise, n_rounds = 0.1 * full, 0.1, 8
        for _ in range(n_rounds):
            scaled, determined = _posterior(inputs * np.sqrt(self.prior), targets, self.noise)
            weights = scaled * np.sqrt(self.prior)
            refined = (weights**2 + self._group_mean(weights**2)) / (determined + self._group_mean(determined) + 1e-30)
            self.prior = np.clip(refined, 1e-8 * full, 100 * full)
            self.noise = max(
                float(np.sum((targets - inputs @ weights) ** 2) / max(len(targets) - determined.sum(), 1e-9)), 1e-7
            )
        return weights * size
