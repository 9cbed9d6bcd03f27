"""Any SB3 policy, on any device, through ``evaluate_actions`` and its own optimiser."""

from collections.abc import Sequence

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import obs_as_tensor

from sb3_selfimitation.engine.networks import Networks
from sb3_selfimitation.functional.observations import Observations, take


def _stack(tensors: Sequence[th.Tensor]) -> np.ndarray:
    return np.stack([tensor.detach().cpu().numpy() for tensor in tensors])


def _actor_parameters(policy: ActorCriticPolicy) -> list[th.nn.Parameter]:
    return [
        parameter
        for name, parameter in policy.named_parameters()
        if parameter.requires_grad and "value_net" not in name and not name.startswith("vf_")
    ]


class GeneralNetworks(Networks):
    def __init__(self, policies: Sequence[ActorCriticPolicy]):
        super().__init__(policies)
        self._device = policies[0].device
        self._outputs: list[tuple[th.Tensor, th.Tensor, th.Tensor]] = []

    def _tensor(self, array: np.ndarray) -> th.Tensor:
        return th.as_tensor(array, dtype=th.float32, device=self._device)

    def _each(self, observations: Observations) -> list[tuple[ActorCriticPolicy, Observations]]:
        return [(policy, obs_as_tensor(take(observations, i), self._device)) for i, policy in enumerate(self.policies)]

    @th.no_grad()
    def act(self, observations: Observations) -> tuple[th.Tensor, ...]:
        """Actions, values and log-probabilities, with one row per env."""
        outputs = [policy(obs) for policy, obs in self._each(observations)]
        return outputs[0] if len(outputs) == 1 else tuple(th.cat(parts) for parts in zip(*outputs, strict=True))

    def evaluate(self, observations: Observations, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self._outputs = []
        for (policy, obs), chosen in zip(self._each(observations), self._tensor(actions), strict=True):
            if isinstance(policy.action_space, spaces.Discrete):
                chosen = chosen.long().flatten()
            values, log_prob, entropy = policy.evaluate_actions(obs, chosen)
            self._outputs.append((values.flatten(), log_prob, -log_prob if entropy is None else entropy))
        all_values, log_probs, entropies = map(_stack, zip(*self._outputs, strict=True))
        return all_values, log_probs, entropies

    @th.no_grad()
    def values(self, observations: Observations) -> np.ndarray:
        return _stack([policy.predict_values(obs).flatten() for policy, obs in self._each(observations)])

    def actor_parameters(self) -> np.ndarray:
        return _stack([th.nn.utils.parameters_to_vector(_actor_parameters(policy)) for policy in self.policies])

    def _actor_loss(self, agent: int, d_log_prob: np.ndarray, d_entropy: float) -> th.Tensor:
        _, log_prob, entropy = self._outputs[agent]
        return log_prob @ self._tensor(d_log_prob[agent]) + d_entropy * entropy.sum()

    def _critic_loss(self, agent: int, d_values: np.ndarray) -> th.Tensor:
        return self._outputs[agent][0] @ self._tensor(d_values[agent])

    def actor_gradient(self, d_log_prob: np.ndarray, d_entropy: float) -> np.ndarray:
        gradients = []
        for agent, policy in enumerate(self.policies):
            loss = self._actor_loss(agent, d_log_prob, d_entropy)
            parts = th.autograd.grad(loss, _actor_parameters(policy), retain_graph=True, materialize_grads=True)
            gradients.append(th.cat([part.flatten() for part in parts]))
        return _stack(gradients)

    def backward(self, d_values: np.ndarray, d_log_prob: np.ndarray, d_entropy: float) -> None:
        for agent, policy in enumerate(self.policies):
            policy.optimizer.zero_grad()
            (self._critic_loss(agent, d_values) + self._actor_loss(agent, d_log_prob, d_entropy)).backward()

    def backward_with(self, d_values: np.ndarray, actor_gradient: np.ndarray) -> None:
        for agent, policy in enumerate(self.policies):
            policy.optimizer.zero_grad()
            actor = th.nn.utils.parameters_to_vector(_actor_parameters(policy))
            (self._critic_loss(agent, d_values) + actor @ self._tensor(actor_gradient[agent])).backward()

    def step(self, agents: Sequence[int], max_grad_norm: float) -> None:
        for agent in agents:
            th.nn.utils.clip_grad_norm_(self.policies[agent].parameters(), max_grad_norm)
            self.policies[agent].optimizer.step()
