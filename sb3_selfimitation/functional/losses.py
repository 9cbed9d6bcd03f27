"""PPO's loss, with its derivatives in closed form. Each function works sample by sample."""

import numpy as np


def clipped_surrogate(
    ratio: np.ndarray, advantages: np.ndarray, clip_range: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """``L = -min(A * ratio, A * clip(ratio, 1 - e, 1 + e))``.

    :return: L, and its derivative by the action's log-probability
    """
    free = -advantages * ratio
    clipped = -advantages * np.minimum(np.maximum(ratio, 1 - clip_range), 1 + clip_range)
    return np.maximum(free, clipped), free * (free >= clipped)


def value_error(
    values: np.ndarray, old_values: np.ndarray, returns: np.ndarray, clip_range: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """``L = (V - returns)^2``, where V stays within ``clip_range`` of the old value.

    :return: L, and its derivative by the value
    """
    if clip_range is None:
        error = values - returns
        return error * error, 2 * error
    change = values - old_values
    error = old_values + np.clip(change, -clip_range, clip_range) - returns
    return error * error, 2 * error * (np.abs(change) <= clip_range)


def approx_kl(log_ratio: np.ndarray) -> np.ndarray:
    """``ratio - 1 - log(ratio)``, whose mean estimates the KL divergence from the old policy."""
    return np.expm1(log_ratio) - log_ratio
