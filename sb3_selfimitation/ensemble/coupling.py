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
    """

    networks: Networks
    exchange: Exchange
    kernel: np.ndarray | None
    repulsion_coef: float
    temperature: float

    def __call__(self, driving: np.ndarray, repulsive: np.ndarray | None, active: np.ndarray) -> np.ndarray:
        local = self.exchange.share_of(len(driving) * self.exchange.n_ranks)
        kernel, push = self.kernel, None
        if kernel is None:
            parameters = self.exchange.concatenate(self.networks.actor_parameters())
            kernel, bandwidth = rbf_kernel(parameters)
            push = rbf_repulsion(kernel, bandwidth, parameters)[local]

        driving *= active.astype(np.float32)[:, None]  # an agent that has passed target_kl shares nothing more
        if repulsive is not None:
            repulsive *= (self.repulsion_coef * (kernel[local].sum(1) - 1) / self.temperature).astype(np.float32)[:, None]
        elif push is not None:
            repulsive = np.float32(self.repulsion_coef) * push
        return svgd_direction(kernel[local], self.exchange.concatenate(driving), repulsive)
