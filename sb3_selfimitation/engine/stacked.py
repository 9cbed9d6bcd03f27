"""Plain MLP policies, copied into one stack that acts and trains without autograd."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch as th
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from sb3_selfimitation.engine.finite import warn_not_finite
from sb3_selfimitation.engine.mlp import ACTIVATIONS, StackedAdam, StackedMLP, count_parameters
from sb3_selfimitation.engine.networks import Networks
from sb3_selfimitation.engine.stock import can_stack, is_plain_adam, ordered_parameters, towers
from sb3_selfimitation.functional.logits import log_softmax
from sb3_selfimitation.functional.observations import Observations, arrays_of, flatten

__all__ = ["StackedNetworks", "can_stack"]

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def _share_plain_adam(policies: Sequence[ActorCriticPolicy]) -> bool:
    groups = [policy.optimizer.param_groups[0] for policy in policies]
    alike = len({(float(group["lr"]), *group.get("betas", ()), group.get("eps")) for group in groups}) == 1
    return alike and all(is_plain_adam(policy.optimizer) for policy in policies)


class StackedNetworks(Networks):
    """A copy of policies for which ``can_stack`` holds. It computes on the host, wherever the policies are."""

    def __init__(self, policies: Sequence[ActorCriticPolicy]):
        super().__init__(policies)
        first = policies[0]
        self._tensors = [ordered_parameters(policy) for policy in policies]
        self._edges = np.cumsum([parameter.numel() for parameter in self._tensors[0]])
        self._parameters = np.empty((len(policies), self._edges[-1]), np.float32)
        self._gradients = np.zeros_like(self._parameters)
        for row, tensors in zip(self._parameters, self._tensors, strict=True):
            self._read(row, tensors)

        self._gaussian = isinstance(first.action_dist, DiagGaussianDistribution)
        self._space = first.observation_space
        actor_sizes, critic_sizes = (
            [first.features_dim, *(layer.out_features for layer in tower if isinstance(layer, nn.Linear))]
            for tower in towers(first)
        )
        self._n_outputs = actor_sizes[-1]
        n_std = self._n_outputs if self._gaussian else 0
        self._n_actor = n_std + count_parameters(actor_sizes)
        self._log_std, self._d_log_std = self._parameters[:, None, :n_std], self._gradients[:, None, :n_std]
        self._actor, self._critic = (
            StackedMLP(sizes, ACTIVATIONS[first.activation_fn], self._parameters[:, part], self._gradients[:, part])
            for sizes, part in ((actor_sizes, slice(n_std, self._n_actor)), (critic_sizes, slice(self._n_actor, None)))
        )
        self._ones = np.ones(self._n_outputs, np.float32)
        self._adam: StackedAdam | None = None
        self._uses_adam = _share_plain_adam(policies)
        self._standardization: tuple[np.ndarray, np.ndarray] | None = None

    def standardize_inputs(self, mean: np.ndarray, std: np.ndarray) -> None:
        """Train as if the inputs were standardised, whatever their units. The policies go on taking them as they are.

        The first layers absorb the change, so the networks compute what they did. Untrained ones do not:
        their initial weights were drawn for inputs of unit size.
        """
        if not self._uses_adam:  # other optimisers step the policies' own weights
            return
        mean, std = self._standardization = mean.astype(np.float32), std.astype(np.float32)
        for weight, bias in (self._actor.layers[0], self._critic.layers[0]):
            if bias.any():
                bias += (weight @ mean)[:, None]
                weight *= std

    def _parameters_for_raw_inputs(self) -> np.ndarray:
        if self._standardization is None:
            return self._parameters
        (mean, std), standardized = self._standardization, self._parameters.copy()
        for weight, bias in (self._actor.layers[0], self._critic.layers[0]):
            weight /= std
            bias -= (weight @ mean)[:, None]
        raw = self._parameters.copy()
        self._parameters[:] = standardized
        return raw

    def _read(self, row: np.ndarray, tensors: Sequence[th.Tensor]) -> None:
        np.concatenate([tensor.detach().cpu().numpy().ravel() for tensor in tensors], out=row)

    def _as_tensors(self, row: np.ndarray, agent: int) -> list[th.Tensor]:
        parts = zip(np.split(row, self._edges[:-1]), self._tensors[agent], strict=True)
        return [th.tensor(part.reshape(like.shape), device=like.device) for part, like in parts]

    def _inputs(self, observations: Observations) -> np.ndarray:
        inputs = flatten(self._space, observations, arrays_of(observations)[0].shape[:2])
        return inputs if self._standardization is None else (inputs - self._standardization[0]) / self._standardization[1]

    def start_rollout(self, rngs: Sequence[np.random.Generator], n_steps: int, n_envs: int) -> None:
        self._noise = iter(self._draw_noise(rngs, n_steps, n_envs))

    def _draw_noise(self, rngs: Sequence[np.random.Generator], n_steps: int, n_envs: int) -> np.ndarray:
        """The randomness of a whole rollout, ``(n_steps, agents, n_envs, outputs)``, from each agent's own generator."""
        shape = (n_steps, n_envs, self._n_outputs)
        if self._gaussian:
            return np.stack([rng.standard_normal(shape, np.float32) for rng in rngs], axis=1) * np.exp(self._log_std)
        return np.stack([rng.gumbel(size=shape).astype(np.float32) for rng in rngs], axis=1)

    def act(self, observations: Observations) -> np.ndarray:
        outputs = self._actor.forward(self._inputs(observations))
        outputs += next(self._noise)
        return outputs if self._gaussian else outputs.argmax(-1)

    def act_and_evaluate(self, observations: Observations) -> tuple[np.ndarray, th.Tensor, th.Tensor]:
        actions = self.act(observations)
        values, log_probs, _ = self.evaluate(observations, actions.reshape(*actions.shape[:2], -1))
        device = self._tensors[0][0].device
        return actions, th.from_numpy(values.reshape(-1, 1)).to(device), th.from_numpy(log_probs.ravel()).to(device)

    def values(self, observations: Observations) -> np.ndarray:
        return self._critic.forward(self._inputs(observations))[..., 0]

    def evaluate(self, observations: Observations, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        inputs = self._inputs(observations)
        values, outputs = self._critic.forward(inputs)[..., 0], self._actor.forward(inputs)
        # Products with ones are sums over the action axis, which NumPy does slowly when it is short.
        if self._gaussian:
            precision = np.exp(-self._log_std)
            z = (actions.astype(np.float32, copy=False) - outputs) * precision
            self._z_squared, self._score = z * z, z * precision
            log_normalizer = self._log_std @ self._ones + _HALF_LOG_TWO_PI * self._n_outputs
            return values, -0.5 * (self._z_squared @ self._ones) - log_normalizer, log_normalizer + 0.5 * self._n_outputs
        self._log_probs = log_softmax(outputs)
        self._probs = np.exp(self._log_probs)
        chosen = actions == np.arange(self._n_outputs)
        self._score, self._entropy = chosen - self._probs, -((self._probs * self._log_probs) @ self._ones)
        return values, (self._log_probs * chosen) @ self._ones, self._entropy

    def _backward_actor(self, d_log_prob: np.ndarray, d_entropy: float) -> None:
        upstream = self._score * d_log_prob[..., None]
        if self._gaussian:
            np.matmul(d_log_prob[:, None], self._z_squared - 1, out=self._d_log_std)
            if d_entropy:
                self._d_log_std += d_entropy * d_log_prob.shape[1]
        elif d_entropy:
            upstream -= d_entropy * self._probs * (self._log_probs + self._entropy[..., None])
        self._actor.backward(upstream)

    def actor_parameters(self) -> np.ndarray:
        return self._parameters[:, : self._n_actor]

    def actor_gradient(self, d_log_prob: np.ndarray, d_entropy: float) -> np.ndarray:
        self._backward_actor(d_log_prob, d_entropy)
        return self._gradients[:, : self._n_actor].copy()

    def backward(self, d_values: np.ndarray, d_log_prob: np.ndarray, d_entropy: float) -> None:
        self._backward_actor(d_log_prob, d_entropy)
        self._critic.backward(d_values[..., None])

    def backward_with(self, d_values: np.ndarray, actor_gradient: np.ndarray) -> None:
        self._gradients[:, : self._n_actor] = actor_gradient
        self._critic.backward(d_values[..., None])

    def step(self, agents: Sequence[int], max_grad_norm: float) -> None:
        if self._adam is None and self._uses_adam:
            self._adam = self._copy_adam()
        for agent in agents:
            gradient = self._gradients[agent]
            norm = math.sqrt(gradient @ gradient)
            if not math.isfinite(norm):
                warn_not_finite("A gradient was skipped")
                continue
            scale = min(1.0, max_grad_norm / (norm + 1e-6))
            if self._adam is not None:
                self._adam.step(agent, gradient, scale)
                continue
            for tensor, part in zip(self._tensors[agent], self._as_tensors(gradient * scale, agent), strict=True):
                tensor.grad = part
            self.policies[agent].optimizer.step()
            self._read(self._parameters[agent], self._tensors[agent])

    def _copy_adam(self) -> StackedAdam:
        group = self.policies[0].optimizer.param_groups[0]
        adam = StackedAdam(self._parameters, float(group["lr"]))
        adam.betas, adam.eps = group["betas"], group["eps"]
        for agent, policy in enumerate(self.policies):
            if policy.optimizer.state.get(self._tensors[agent][0], {}).get("step"):
                states = [policy.optimizer.state[tensor] for tensor in self._tensors[agent]]
                self._read(adam.mean[agent], [state["exp_avg"] for state in states])
                self._read(adam.square[agent], [state["exp_avg_sq"] for state in states])
                adam.steps[agent] = int(states[0]["step"])
        return adam

    @contextmanager
    def training(self) -> Iterator[None]:
        with nullcontext() if self._uses_adam else super().training():
            yield
            self.write_back()

    @th.no_grad()
    def write_back(self) -> None:
        """Leave the weights and the optimiser's state in the policies."""
        if self._adam is None:
            return
        flats = self._parameters_for_raw_inputs(), self._adam.mean, self._adam.square
        for agent, policy in enumerate(self.policies):
            if not all(np.isfinite(flat[agent]).all() for flat in flats):
                warn_not_finite("An update was undone")
                continue
            rows = (self._as_tensors(flat[agent], agent) for flat in flats)
            for tensor, weights, mean, square in zip(self._tensors[agent], *rows, strict=True):
                tensor.copy_(weights)
                step = th.tensor(float(self._adam.steps[agent]))
                policy.optimizer.state[tensor].update(step=step, exp_avg=mean, exp_avg_sq=square)
