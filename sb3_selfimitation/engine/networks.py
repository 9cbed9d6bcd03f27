"""What the engine needs from the agents' networks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_selfimitation.engine.finite import undone_unless_finite
from sb3_selfimitation.functional.observations import Observations


class Networks(ABC):
    """The actors and critics of several agents, for the length of one rollout or one update.

    Arrays are ``(agents, batch, ...)``. An argument ``d_x`` is the derivative of the loss by ``x``.
    ``masks`` says which actions are legal, for sb3-contrib's maskable policies.
    """

    def __init__(self, policies: Sequence[ActorCriticPolicy]):
        self.policies = policies

    def start_rollout(self, rngs: Sequence[np.random.Generator], n_steps: int, n_envs: int) -> None:
        """Get ready to act ``n_steps`` times, each agent in ``n_envs`` envs and with its own generator."""
        if getattr(self.policies[0], "use_sde", False):
            self.reset_noise(n_envs)

    @th.no_grad()
    def reset_noise(self, n_envs: int) -> None:
        """Draw gSDE's next exploration matrices."""
        for policy in self.policies:
            policy.reset_noise(n_envs)

    def act(self, observations: Observations, masks: np.ndarray | None = None) -> np.ndarray:
        """Sampled actions, in the order of the envs."""
        return self.act_and_evaluate(observations, masks)[0]

    @abstractmethod
    def act_and_evaluate(
        self, observations: Observations, masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, th.Tensor, th.Tensor]:
        """Sampled actions, with their values and log-probabilities as SB3's policies return them."""

    @abstractmethod
    def evaluate(
        self, observations: Observations, actions: np.ndarray, masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Values, log-probabilities and entropies. The gradient methods refer to the last call."""

    @abstractmethod
    def values(self, observations: Observations) -> np.ndarray:
        """The critics' estimates."""

    @abstractmethod
    def actor_parameters(self) -> np.ndarray:
        """``(agents, n)``, in the order of ``actor_gradient``."""

    @abstractmethod
    def actor_gradient(self, d_log_prob: np.ndarray, d_entropy: float) -> np.ndarray:
        """The gradient by the actors' parameters, as a new array."""

    @abstractmethod
    def backward(self, d_values: np.ndarray, d_log_prob: np.ndarray, d_entropy: float) -> None:
        """Set the gradients of actors and critics."""

    @abstractmethod
    def backward_with(self, d_values: np.ndarray, actor_gradient: np.ndarray) -> None:
        """Like ``backward``, but the actors' part is given."""

    @abstractmethod
    def step(self, agents: Sequence[int], max_grad_norm: float) -> None:
        """Clip each of these agents' gradients, and step its optimiser. A gradient that is not finite is skipped."""

    def training(self) -> AbstractContextManager:
        """Steps belong in this context. It leaves their result in the policies, if that is finite."""
        return undone_unless_finite(self.policies)
