"""Kernels between agents, and the Stein variational direction. Gradients are those of losses, to be descended."""

import numpy as np

from sb3_selfimitation.functional.logits import softplus


def pairwise_log_d(logits: np.ndarray, agent: int) -> np.ndarray:
    """``log D_ij = log sigmoid(z_i - z_j)`` for agent i and every j, where ``D_ij`` estimates ``rho_i / (rho_i + rho_j)``.

    :param logits: ``(..., agents)``, from one classifier that tells all agents apart
    """
    return -softplus(logits - logits[..., agent, None])


def js_divergence(logits: np.ndarray) -> np.ndarray:
    """``JS_ij = log 2 + E_i[log D_ij] / 2 + E_j[log D_ji] / 2``, which lies in ``[0, log 2]``.

    :param logits: ``(agents, samples, agents)``: the classifier on each agent's own samples
    """
    mean_log_d = np.stack([pairwise_log_d(own, agent).mean(0, dtype=np.float64) for agent, own in enumerate(logits)])
    divergence = np.clip(np.log(2) + 0.5 * (mean_log_d + mean_log_d.T), 0, np.log(2))
    np.fill_diagonal(divergence, 0)
    return divergence


def js_kernel(divergence: np.ndarray, temperature: float) -> np.ndarray:
    """``k_ij = exp(-JS_ij / T)``."""
    return np.exp(-divergence / temperature)


def rbf_kernel(parameters: np.ndarray) -> tuple[np.ndarray, float]:
    """``k_ij = exp(-|theta_i - theta_j|^2 / h)`` with ``h = median(|theta_i - theta_j|^2) / log(n + 1)``.

    :return: The kernel and h
    """
    centered = parameters - parameters.mean(0)
    products = (centered @ centered.T).astype(np.float64)
    squared = np.maximum(products.diagonal()[:, None] + products.diagonal() - 2 * products, 0)
    pairs = squared[np.triu_indices(len(parameters), 1)]
    bandwidth = max(float(np.median(pairs)) if len(pairs) else 0.0, 1e-12) / np.log(len(parameters) + 1)
    return np.exp(-squared / bandwidth), float(bandwidth)


def rbf_repulsion(kernel: np.ndarray, bandwidth: float, parameters: np.ndarray) -> np.ndarray:
    """``sum_j grad_i k_ij = 2 / h * sum_j k_ij (theta_j - theta_i)``. Descending it moves agent i away from the others."""
    return (2 / bandwidth * (kernel - np.diag(kernel.sum(1)))).astype(parameters.dtype) @ parameters


def svgd_direction(kernel_rows: np.ndarray, driving: np.ndarray, repulsive: np.ndarray | None) -> np.ndarray:
    """``(sum_j k_ij driving_j + repulsive_i) / sum_j k_ij``.

    The row sum stands in place of n, so that an agent unlike all others follows its own gradient at full size.

    :param kernel_rows: ``(some agents, all agents)``
    :param driving: ``(all agents, parameters)``
    :param repulsive: ``(some agents, parameters)``, already weighted
    """
    inverse_sums = (1 / np.maximum(kernel_rows.sum(1, keepdims=True), 1e-12)).astype(driving.dtype)
    direction = (kernel_rows.astype(driving.dtype) * inverse_sums) @ driving
    if repulsive is not None:
        direction += inverse_sums * repulsive
    return direction
