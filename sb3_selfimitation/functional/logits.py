"""Probabilities and rewards from logits, without overflow."""

import numpy as np


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """``D = 1 / (1 + exp(-z))``."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def softplus(logits: np.ndarray) -> np.ndarray:
    """``-log(1 - D) = log(1 + exp(z))``. Likewise, ``log D = -softplus(-z)``."""
    return np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """``z - log(sum(exp(z)))`` over the last axis."""
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
