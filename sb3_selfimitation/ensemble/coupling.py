"""The SVGD step, between the agents' gradients and their optimisers."""

from dataclasses import dataclass

import numpy as np

from sb3_selfimitation.engine.networks import Networks
from sb3_selfimitation.ensemble.exchange import Exchange
from sb3_selfimitation.functional.svgd import rbf_kernel, rbf_repulsion, svgd_direction


@dataclass
class SteinDirection:
    """The ``direction`` of the engine's ``Coupling``.

    :param kernel: ``(agents, agents)``, or None for the RBF kernel, which follows the parameters at every step
    :param exploring: The agents' roles, or None if all are driven and repelled alike
    """

    networks: Networks
    exchange: Exchange
    kernel: np.ndarray | None
    repulsion_coef: float
    temperature: float
    exploring: np.ndarray | None

    def __call__(self, driving: np.ndarray, repulsive: np.ndarray | None, active: np.ndarray) -> np.ndarray:
        local = self.exchange.share_of(len(driving) * self.exchange.n_ranks)
        kernel, push = self.kernel, None
        if kernel is None:
            parameters = self.exchange.concatenate(self.networks.actor_parameters())
            kernel, bandwidth = rbf_kernel(parameters)
            push = rbf_repulsion(kernel, bandwidth, parameters)[local]

        row_sums, weights = kernel[local].sum(1), np.full(len(driving), self.repulsion_coef)
        if self.exploring is None:
            by_gradient = weights * (row_sums - 1) / self.temperature
        else:
            weights *= self.exploring[local]
            by_gradient = weights * row_sums  # novelty must not fade as the kernel does
            active = active & ~self.exploring[local]
        # An explorer is not driven by the environment's reward, and an agent that has passed target_kl shares nothing more.
        driving *= active.astype(np.float32)[:, None]
        if repulsive is not None:
            repulsive *= by_gradient.astype(np.float32)[:, None]
        if push is not None:
            push *= weights.astype(np.float32)[:, None]
            repulsive = push if repulsive is None else repulsive + push
        return svgd_direction(kernel[local], self.exchange.concatenate(driving), repulsive)
