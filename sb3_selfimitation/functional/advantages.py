"""Discounted sums and advantage estimates. Time is the first axis."""

import numpy as np


def discounted_sum(terms: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    """``y[t] = terms[t] + discounts[t] * y[t + 1]``, with zero after the last step.

    The span that is summed doubles on each pass, so there are log2(T) array operations and no loop over steps.
    """
    sums, discounts = terms.astype(np.float64), discounts.astype(np.float64)
    span = 1
    while span < len(sums):
        sums[:-span] += discounts[:-span] * sums[span:]
        discounts[:-span] *= discounts[span:]
        span *= 2
    return sums


def gae(rewards: np.ndarray, values: np.ndarray, bootstraps: np.ndarray, dones: np.ndarray, trace_decay: float) -> np.ndarray:
    """``A[t] = rewards[t] + bootstraps[t] - values[t] + trace_decay * (1 - dones[t]) * A[t + 1]``.

    :param bootstraps: The discounted value of what follows each step: zero where the episode really ends
    :param trace_decay: ``gamma * gae_lambda``
    """
    return discounted_sum(rewards + bootstraps - values, trace_decay * ~dones)


def unit(values: np.ndarray) -> np.ndarray:
    """With a mean of 0 and, unless all are equal, a standard deviation of 1."""
    return (values - values.mean()) / (values.std() + 1e-9)


def standardize_minibatches(advantages: np.ndarray, batch_size: int) -> np.ndarray:
    """Standardise each run of ``batch_size`` entries of the last axis, as PPO does. A run of one is left as it is."""
    n_whole = advantages.shape[-1] // batch_size * batch_size
    leading = advantages.shape[:-1]
    parts = []
    for part in (advantages[..., :n_whole].reshape(*leading, -1, batch_size), advantages[..., None, n_whole:]):
        if part.size and part.shape[-1] > 1:
            part = (part - part.mean(-1, keepdims=True)) / (part.std(-1, ddof=1, keepdims=True) + 1e-8)
        parts.append(part.reshape(*leading, -1))
    return np.concatenate(parts, axis=-1)
