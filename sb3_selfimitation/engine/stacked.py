"""Plain MLP policies, copied into one stack that acts and trains without autograd."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_selfimitation.engine.finite import warn_not_finite
from sb3_selfimitation.engine.heads import HEADS, StateDependentNoise
from sb3_selfimitation.engine.mlp import ACTIVATIONS, StackedAdam, StackedMLP, count_parameters
from sb3_selfimitation.engine.networks import Networks
from sb3_selfimitation.engine.stock import is_plain_adam, ordered_parameters, towers
from sb3_selfimitation.functional.observations import Observations, arrays_of, flatten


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

        self._space = first.observation_space
        self._in_pixels = first.normalize_images and is_image_space(self._space)
        actor_sizes, critic_sizes = (
            [first.features_dim, *(layer.out_features for layer in tower if isinstance(layer, nn.Linear))]
            for tower in towers(first)
        )
        n_std = first.log_std.numel() if hasattr(first, "log_std") else 0
        self._n_actor = n_std + count_parameters(actor_sizes)
        self._head = HEADS[type(first.action_dist)](
            first.action_dist, actor_sizes[-1], self._parameters[:, None, :n_std], self._gradients[:, None, :n_std]
        )
        self._actor, self._critic = (
            StackedMLP(sizes, ACTIVATIONS[first.activation_fn], self._parameters[:, part], self._gradients[:, part])
            for sizes, part in ((actor_sizes, slice(n_std, self._n_actor)), (critic_sizes, slice(self._n_actor, None)))
        )
        self._adam: StackedAdam | None = None
        self._scales = np.zeros((len(policies), 1), np.float32)  # by which the last gradients were clipped
        self._uses_adam = _share_plain_adam(policies)
        self._standardization: tuple[np.ndarray, np.ndarray] | None = None

    def standardize_inputs(self, mean: np.ndarray, std: np.ndarray) -> None:
        """Train as if the inputs were standardised, whatever their units. The policies go on taking them as they are.

        The first layers absorb the change, so the networks compute what they did. Untrained ones do not:
        their initial weights were drawn for inputs of unit size.
        """
        if not self._uses_adam:  # other optimisers step the policies' own weights
            return
        if isinstance(self._head, StateDependentNoise) and len(self._actor.layers) == 1:  # its noise reads the inputs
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

    def inputs(self, observations: Observations) -> np.ndarray:
        inputs = flatten(self._space, observations, arrays_of(observations)[0].shape[:2], strict=True)
        inputs = inputs / np.float32(255) if self._in_pixels else inputs
        return inputs if self._standardization is None else (inputs - self._standardization[0]) / self._standardization[1]

    def start_rollout(self, rngs: Sequence[np.random.Generator], n_steps: int, n_envs: int) -> None:
        self._head.start_rollout(rngs, n_steps, n_envs)
        if isinstance(self._head, StateDependentNoise):  # ``predict`` explores with the same matrices
            super().reset_noise(n_envs)
            for policy, matrices in zip(self.policies, th.from_numpy(self._head.matrices), strict=True):
                matrices = matrices.to(policy.device)
                vars(policy.action_dist).update(exploration_matrices=matrices, exploration_mat=matrices[0])

    def reset_noise(self, n_envs: int) -> None:
        assert isinstance(self._head, StateDependentNoise)
        self._head.reset_noise()

    def act(self, observations: Observations, masks: np.ndarray | None = None) -> np.ndarray:
        return self._head.sample(self._actor.forward(self.inputs(observations)), self._actor.latent, masks)

    def act_and_evaluate(
        self, observations: Observations, masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, th.Tensor, th.Tensor]:
        inputs = self.inputs(observations)
        values, outputs, latent = self._critic.forward(inputs), self._actor.forward(inputs), self._actor.latent
        actions = self._head.sample(outputs.copy(), latent, masks)
        log_probs, _ = self._head.evaluate(outputs, latent, actions.reshape(*actions.shape[:2], -1), masks)
        device = self._tensors[0][0].device
        return actions, th.from_numpy(values.reshape(-1, 1)).to(device), th.from_numpy(log_probs.ravel()).to(device)

    def values(self, observations: Observations) -> np.ndarray:
        return self._critic.forward(self.inputs(observations))[..., 0]

    def evaluate(
        self, observations: Observations, actions: np.ndarray, masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        inputs = self.inputs(observations)
        values, outputs = self._critic.forward(inputs)[..., 0], self._actor.forward(inputs)
        return values, *self._head.evaluate(outputs, self._actor.latent, actions, masks)

    def _backward_actor(self, d_log_prob: np.ndarray, d_entropy: float) -> None:
        self._actor.backward(self._head.backward(d_log_prob, d_entropy))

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
            scale = self._scales[agent] = min(1.0, max_grad_norm / (norm + 1e-6))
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
        """Leave the weights, the optimiser's state and the last gradients in the policies."""
        if self._adam is None:
            return
        flats = self._parameters_for_raw_inputs(), self._adam.mean, self._adam.square
        gradients = self._gradients * self._scales
        for agent, policy in enumerate(self.policies):
            if not all(np.isfinite(flat[agent]).all() for flat in flats):
                warn_not_finite("An update was undone")
                continue
            rows = (self._as_tensors(flat[agent], agent) for flat in (*flats, gradients))
            for tensor, weights, mean, square, gradient in zip(self._tensors[agent], *rows, strict=True):
                tensor.copy_(weights)
                tensor.grad = gradient
                step = th.tensor(float(self._adam.steps[agent]))
                policy.optimizer.state[tensor].update(step=step, exp_avg=mean, exp_avg_sq=square)
