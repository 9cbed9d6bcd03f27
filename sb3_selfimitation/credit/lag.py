"""Notice rewards that come at every step, but for a step long past, or for none at all."""

import numpy as np

from sb3_selfimitation.experience.steps import Steps
from sb3_selfimitation.saving.state import Stateful

_SAMPLE, _MAX_ENVS, _MAX_FEATURES = 4096, 16, 256
_SHORTEST_LAG, _LONGEST_LAG = 8, 256  # GAE carries a reward over a shorter one by itself


def _ridge(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    gram = (inputs.T @ inputs).astype(np.float64) + 0.003 * len(inputs) * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, inputs.T @ targets).astype(np.float32)


def _held_out_error(inputs: np.ndarray, targets: np.ndarray, held_out: np.ndarray) -> float:
    inputs, targets = inputs - inputs[~held_out].mean(0), targets - targets[~held_out].mean()
    return float(np.mean((targets[held_out] - inputs[held_out] @ _ridge(inputs[~held_out], targets[~held_out])) ** 2))


def _standardized(features: np.ndarray, inner: np.ndarray) -> np.ndarray:
    return (features - features[inner].mean(0)) / (features[inner].std(0) + 1e-6)


def is_noise(features: np.ndarray, rewards: np.ndarray, dones: np.ndarray) -> bool:
    """Whether most steps in mid-episode get a reward, and none of their features has a bearing on it."""
    inner = ~dones
    if inner.sum() < _SAMPLE / 4 or np.mean(rewards[inner] != 0) < 0.5 or not rewards[inner].std():
        return False
    correlations = _standardized(rewards, inner)[inner] @ _standardized(features, inner)[inner] / inner.sum()
    return bool(np.abs(correlations).max() < 4.5 / np.sqrt(inner.sum()))


def find_lag(features: np.ndarray, rewards: np.ndarray, ages: np.ndarray, dones: np.ndarray) -> int:
    """The k for which the step k earlier explains much of a reward that its own step does not, or 0.

    :param features: ``(time, envs, features)``. The other arrays are ``(time, envs)``.
    :param ages: Steps since the episode began
    """
    inner = ~dones  # an episode's end may pay all that is still owed
    if inner.sum() < _SAMPLE / 4 or not rewards[inner].std():
        return 0
    features = _standardized(features, inner)
    rewards = (inner * (rewards - rewards[inner].mean()) / rewards[inner].std()).astype(np.float32)
    missed = inner * (rewards - features @ _ridge(features[inner], rewards[inner]))
    if missed[inner].var() < 0.25:
        return 0

    lags, flat = range(1, min(_LONGEST_LAG, len(rewards) // 2) + 1), features.reshape(rewards.size, -1)
    later = np.stack([np.pad((missed * (ages >= lag))[lag:], ((0, lag), (0, 0))).ravel() for lag in lags], axis=1)
    lag = lags[int((_ridge(flat, later) * (flat.T @ later)).sum(0).argmax())]
    rows = (inner & (ages >= lag))[lag:]
    if lag < _SHORTEST_LAG or rows.sum() < _SAMPLE / 4:
        return 0
    present, past, targets = features[lag:][rows], features[:-lag][rows], rewards[lag:][rows]
    held_out = np.nonzero(rows)[0] // 32 % 3 == 1  # whole stretches, because neighbouring steps are alike
    alone = min(_held_out_error(present, targets, held_out), float(targets.var()))
    helped = min(_held_out_error(inputs, targets, held_out) for inputs in (past, np.hstack([present, past])))
    return lag if helped < alone - max(0.5 * alone, 0.25 * targets.var()) else 0


class LagWatch(Stateful):
    """Looks at a sample of consecutive steps, each time that the run has grown fourfold."""

    saved = ("n_steps", "next_look", "saw_noise")

    def __init__(self) -> None:
        self.n_steps = self.next_look = 0
        self.saw_noise = False  # whether the rewards in mid-episode were pure noise
        self._sample: list[tuple[np.ndarray, ...]] = []

    def interrupt(self) -> None:
        self._sample = []

    def is_due(self, n_more_steps: int) -> bool:
        self.n_steps += n_more_steps
        return self.n_steps >= self.next_look

    def add(self, features: np.ndarray, steps: Steps, ages: np.ndarray) -> int:
        """The lag, once the sample is complete and if there is one. Otherwise 0."""
        columns = np.unique(np.linspace(0, features.shape[-1] - 1, _MAX_FEATURES).astype(int))
        self._sample.append(tuple(a[:, :_MAX_ENVS] for a in (features[..., columns], steps.rewards, ages, steps.dones)))
        if sum(part[-1].size for part in self._sample) < _SAMPLE:
            return 0
        sample, self._sample, self.next_look = self._sample, [], 4 * self.n_steps
        features, rewards, ages, dones = map(np.concatenate, zip(*sample, strict=True))
        lag = find_lag(features, rewards, ages, dones)
        self.saw_noise = not lag and is_noise(features, rewards, dones)
        return lag
