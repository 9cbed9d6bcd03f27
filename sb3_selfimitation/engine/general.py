"""Any SB3 policy, on any device, through ``evaluate_actions`` and its own optimiser."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import obs_as_tensor

from sb3_selfimitation.engine.finite import warn_not_finite
from sb3_selfimitation.engine.images import with_quick_convolutions
from sb3_selfimitation.engine.networks import Networks
from sb3_selfimitation.functional.observations import Observations, take


def _stack(tensors: Sequence[th.Tensor]) -> np.ndarray:
    return np.stack([tensor.detach().cpu().numpy() for tensor in tensors])


def actor_parameters(policy: ActorCriticPolicy) -> dict[str, th.nn.Parameter]:
    return {name: part for name, part in policy.named_parameters() if "value_net" not in name and not name.startswith("vf_")}


def _drop_graph(policy: ActorCriticPolicy) -> None:
    """SB3's distributions keep their last inputs, and torch refuses to copy those while they are part of a graph."""
    for name in ("distribution", "distributions"):
        kept = getattr(getattr(policy, "action_dist", None), name, [])
        for each in kept if isinstance(kept, list) else [kept]:
            if isinstance(each, th.distributions.Distribution):
                vars(each).update({key: value.detach() for key, value in vars(each).items() if th.is_tensor(value)})


@contextmanager
def _without_hooks(parameters: Iterable[th.Tensor]) -> Iterator[None]:
    tables = [(part._backward_hooks, dict(part._backward_hooks)) for part in parameters if part._backward_hooks]
    for table, _ in tables:
        table.clear()
    try:
        yield
    finally:
        for table, hooks in tables:
            table.update(hooks)


class GeneralNetworks(Networks):
    def __init__(self, policies: Sequence[ActorCriticPolicy]):
        super().__init__(policies)
        self._device = policies[0].device
        self._outputs: list[tuple[th.Tensor, th.Tensor, th.Tensor]] = []

    @cached_property
    def _twins(self) -> list[ActorCriticPolicy]:
        """Only for minibatches. Between the steps of a rollout, a callback may change the policies."""
        return [with_quick_convolutions(policy) for policy in self.policies]

    def _tensor(self, array: np.ndarray) -> th.Tensor:
        return th.as_tensor(array, dtype=th.float32, device=self._device)

    def _each(self, observations: Observations) -> list[tuple[ActorCriticPolicy, Observations]]:
        return [(policy, obs_as_tensor(take(observations, i), self._device)) for i, policy in enumerate(self.policies)]

    @staticmethod
    def _masking(masks: np.ndarray | None, agent: int, convert: Callable = np.asarray) -> dict[str, Any]:
        return {} if masks is None else {"action_masks": convert(masks[agent])}

    @th.no_grad()
    def act_and_evaluate(
        self, observations: Observations, masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, th.Tensor, th.Tensor]:
        outputs = [policy(obs, **self._masking(masks, i)) for i, (policy, obs) in enumerate(self._each(observations))]
        actions, values, log_probs = outputs[0] if len(outputs) == 1 else map(th.cat, zip(*outputs, strict=True))
        return actions.cpu().numpy(), values, log_probs

    def evaluate(
        self, observations: Observations, actions: np.ndarray, masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self._outputs = []
        for agent, (policy, obs) in enumerate(self._each(observations)):
            chosen = self._tensor(actions[agent])
            if isinstance(policy.action_space, spaces.Discrete):
                chosen = chosen.long().flatten()
            masking = self._masking(masks, agent, self._tensor)
            values, log_prob, entropy = self._twins[agent].evaluate_actions(obs, chosen, **masking)
            self._outputs.append((values.flatten(), log_prob, -log_prob if entropy is None else entropy))
        all_values, log_probs, entropies = map(_stack, zip(*self._outputs, strict=True))
        return all_values, log_probs, entropies

    @th.no_grad()
    def values(self, observations: Observations) -> np.ndarray:
        return _stack([policy.predict_values(obs).flatten() for policy, obs in self._each(observations)])

    @cached_property
    def _actor_sizes(self) -> dict[str, int]:
        """By name, since a user may have frozen, tied or parametrised the weights of only some agents."""
        return {name: part.numel() for policy in self.policies for name, part in actor_parameters(policy).items()}

    def _actor_vector(self, parts: Mapping[str, th.Tensor]) -> th.Tensor:
        return th.cat(
            [
                parts[name].flatten() if name in parts else th.zeros(size, device=self._device)
                for name, size in self._actor_sizes.items()
            ]
        )

    def actor_parameters(self) -> np.ndarray:
        return _stack([self._actor_vector(actor_parameters(policy)) for policy in self.policies])

    def _actor_loss(self, agent: int, d_log_prob: np.ndarray, d_entropy: float) -> th.Tensor:
        _, log_prob, entropy = self._outputs[agent]
        return log_prob @ self._tensor(d_log_prob[agent]) + d_entropy * entropy.sum()

    def _critic_loss(self, agent: int, d_values: np.ndarray) -> th.Tensor:
        return self._outputs[agent][0] @ self._tensor(d_values[agent])

    def actor_gradient(self, d_log_prob: np.ndarray, d_entropy: float) -> np.ndarray:
        gradients = []
        for agent, policy in enumerate(self.policies):
            loss = self._actor_loss(agent, d_log_prob, d_entropy)
            free = {name: part for name, part in actor_parameters(policy).items() if part.requires_grad}
            with _without_hooks(free.values()):  # they act once, on the gradient that is applied
                parts = th.autograd.grad(loss, [*free.values()], retain_graph=True, materialize_grads=True) if free else ()
            gradients.append(self._actor_vector(dict(zip(free, parts, strict=True))))
        return _stack(gradients)

    def backward(self, d_values: np.ndarray, d_log_prob: np.ndarray, d_entropy: float) -> None:
        for agent, policy in enumerate(self.policies):
            policy.optimizer.zero_grad()
            (self._critic_loss(agent, d_values) + self._actor_loss(agent, d_log_prob, d_entropy)).backward()

    def backward_with(self, d_values: np.ndarray, actor_gradient: np.ndarray) -> None:
        for agent, policy in enumerate(self.policies):
            policy.optimizer.zero_grad()
            actor = self._actor_vector(actor_parameters(policy))
            (self._critic_loss(agent, d_values) + actor @ self._tensor(actor_gradient[agent])).backward()

    def step(self, agents: Sequence[int], max_grad_norm: float) -> None:
        for agent in agents:
            if th.nn.utils.clip_grad_norm_(self.policies[agent].parameters(), max_grad_norm).isfinite():
                self.policies[agent].optimizer.step()
            else:
                warn_not_finite("A gradient was skipped")

    @contextmanager
    def training(self) -> Iterator[None]:
        with super().training():
            yield
        for policy in self.policies:
            _drop_graph(policy)
