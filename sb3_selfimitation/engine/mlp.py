"""Perceptrons stacked on an agent axis, and Adam for them.

At these sizes a torch call costs more than its arithmetic, so both passes are written in NumPy.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from sb3_selfimitation.saving.state import Stateful


class Activation(NamedTuple):
    apply_in_place: Callable[[np.ndarray], np.ndarray]
    slope_from_output: Callable[[np.ndarray], np.ndarray]


ACTIVATIONS: dict[type[nn.Module], Activation] = {
    nn.Tanh: Activation(lambda x: np.tanh(x, out=x), lambda y: 1 - y * y),
    nn.ReLU: Activation(lambda x: np.maximum(x, 0, out=x), lambda y: y > 0),
    nn.LeakyReLU: Activation(lambda x: np.maximum(x, 0.01 * x, out=x), lambda y: np.maximum(y > 0, np.float32(0.01))),
    nn.ELU: Activation(lambda x: np.maximum(x, np.expm1(np.minimum(x, 0)), out=x), lambda y: np.minimum(y, 0) + 1),
}


def count_parameters(sizes: Sequence[int]) -> int:
    return sum((n_in + 1) * n_out for n_in, n_out in pairwise(sizes))


def _layer_views(flat: np.ndarray, sizes: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
    layers, start = [], 0
    for n_in, n_out in pairwise(sizes):
        middle, stop = start + n_in * n_out, start + (n_in + 1) * n_out
        layers.append((flat[:, start:middle].reshape(-1, n_out, n_in), flat[:, None, middle:stop]))
        start = stop
    return layers


class StackedMLP:
    """One perceptron per agent. Inputs and outputs are ``(agents, batch, features)``.

    :param sizes: Widths, from the input to the output
    :param parameters: ``(agents, n)`` storage, in torch's order: weight, bias, weight, bias
    :param gradients: Storage of the same shape, which ``backward`` overwrites
    """

    def __init__(self, sizes: Sequence[int], activation: Activation, parameters: np.ndarray, gradients: np.ndarray):
        self._activation = activation
        self.layers = _layer_views(parameters, sizes)
        self._gradients = _layer_views(gradients, sizes)
        *self._hidden, self._output = [(weight.swapaxes(1, 2), bias) for weight, bias in self.layers]
        self._inputs: list[np.ndarray] = []

    def forward(self, x: np.ndarray) -> np.ndarray:
        self._inputs = [x]
        for weight, bias in self._hidden:
            x = x @ weight
            x += bias
            self._inputs.append(self._activation.apply_in_place(x))
        x = x @ self._output[0]
        x += self._output[1]
        return x

    @property
    def latent(self) -> np.ndarray:
        """What the last ``forward`` gave to the output layer."""
        return self._inputs[-1]

    def backward(self, upstream: np.ndarray) -> None:
        """Fill the gradients, given the loss's derivative by the output of the last ``forward``."""
        ones = np.ones((1, upstream.shape[1]), np.float32)
        for index in range(len(self.layers) - 1, -1, -1):
            x, (weight_gradient, bias_gradient) = self._inputs[index], self._gradients[index]
            np.matmul(upstream.swapaxes(1, 2), x, out=weight_gradient)
            np.matmul(ones, upstream, out=bias_gradient)
            if index:
                weight = self.layers[index][0]
                # An outer product misses BLAS's fast path, and broadcasting is quicker.
                upstream = upstream * weight if weight.shape[1] == 1 else upstream @ weight
                upstream *= self._activation.slope_from_output(x)


class StackedAdam(Stateful):
    """``torch.optim.Adam`` over ``(agents, n)`` parameters, with a step count per agent."""

    saved = ("parameters", "mean", "square", "steps")

    def __init__(self, parameters: np.ndarray, learning_rate: float = 1e-3):
        self.parameters = parameters
        self.learning_rate, self.betas, self.eps = learning_rate, (0.9, 0.999), 1e-8
        self.mean, self.square = np.zeros_like(parameters), np.zeros_like(parameters)
        self.steps = [0] * len(parameters)
        self._scratch = np.empty_like(parameters[0])

    def step(self, agent: int, gradient: np.ndarray, scale: float = 1.0) -> None:
        """Descend ``scale * gradient``. One agent at a time keeps the arrays in cache."""
        (beta1, beta2), scratch = self.betas, self._scratch
        mean, square = self.mean[agent], self.square[agent]
        self.steps[agent] += 1
        mean *= beta1
        mean += np.multiply(gradient, (1 - beta1) * scale, out=scratch)
        scratch *= scratch
        scratch *= (1 - beta2) / (1 - beta1) ** 2
        square *= beta2
        square += scratch
        correction = (1 - beta2 ** self.steps[agent]) ** 0.5
        np.sqrt(square, out=scratch)
        scratch += self.eps * correction
        np.divide(mean, scratch, out=scratch)
        scratch *= self.learning_rate * correction / (1 - beta1 ** self.steps[agent])
        self.parameters[agent] -= scratch


class Perceptron(Stateful):
    """A small tanh network with its optimiser, for discriminators and extra critics. It starts with zero output."""

    saved = ("optimizer",)

    def __init__(self, n_inputs: int, n_outputs: int, rng: np.random.Generator, learning_rate: float = 1e-3, width: int = 64):
        self._sizes = (n_inputs, width, width, n_outputs)
        self.optimizer = StackedAdam(np.zeros((1, count_parameters(self._sizes)), np.float32), learning_rate)
        self._make_layers()
        for weight, _ in self._mlp.layers[:-1]:
            weight[:] = rng.standard_normal(weight.shape) / np.sqrt(weight.shape[2])

    def _make_layers(self) -> None:
        self._gradients = np.zeros_like(self.optimizer.parameters)
        self._mlp = StackedMLP(self._sizes, ACTIVATIONS[nn.Tanh], self.optimizer.parameters, self._gradients)

    def __getstate__(self) -> dict[str, Any]:
        """The layers are views of the parameters, and a copy of a view is an array of its own."""
        return {name: value for name, value in vars(self).items() if name not in ("_mlp", "_gradients")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_layers()

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self._mlp.forward(inputs.reshape(1, -1, inputs.shape[-1])).reshape(*inputs.shape[:-1], -1)

    def descend(self, upstream: np.ndarray) -> None:
        """One step on the mean loss, given each sample's derivative by the ``(batch, outputs)`` of the last call.

        A gradient that is not finite is skipped.
        """
        gradient = self._gradients[0]
        with np.errstate(over="ignore", invalid="ignore"):
            self._mlp.backward(upstream[None].astype(np.float32))
            if math.isfinite(gradient @ gradient):  # Adam keeps the squares too
                self.optimizer.step(0, gradient, 1 / len(upstream))
