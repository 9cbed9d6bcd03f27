"""One classifier that tells whose state it sees. It stands for the discriminators of all pairs of agents."""

import numpy as np

from sb3_selfimitation.engine.mlp import Perceptron
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.functional.logits import log_softmax
from sb3_selfimitation.functional.svgd import js_divergence
from sb3_selfimitation.saving.state import Stateful

_BATCH_SIZE, _EPOCHS = 256, 2
_MAX_SAMPLES = 4096  # in an epoch, since every rank repeats this work


class Visitation(Stateful):
    saved = ("classifier", "inputs", "rng")

    def __init__(self, n_features: int, n_agents: int, rng: np.random.Generator):
        self.classifier = Perceptron(n_features, n_agents, rng, learning_rate=3e-3)
        self.emphasis = np.ones(n_features, np.float32)
        self.inputs, self.rng = Moments(n_features, memory=100_000), rng

    def logits(self, features: np.ndarray) -> np.ndarray:
        return self.classifier(self.emphasis * self.inputs.standardize(features))

    def fit(self, samples: np.ndarray, agents: np.ndarray) -> np.ndarray:
        """Train on ``(agents, n, features)`` of these agents, and return the JS divergence of each pair of them."""
        n_agents, n_samples, n_features = samples.shape
        self.inputs.update(samples)
        if n_agents == 1:
            return np.zeros((1, 1))
        inputs = self.emphasis * self.inputs.standardize(samples.reshape(-1, n_features))
        for _ in range(_EPOCHS):
            order = self.rng.permutation(len(inputs))[:_MAX_SAMPLES]
            for rows in np.array_split(order, -(-len(order) // _BATCH_SIZE)):
                logits = self.classifier(inputs[rows])
                upstream = np.zeros_like(logits)
                upstream[:, agents] = np.exp(log_softmax(logits[:, agents]))
                upstream[np.arange(len(rows)), agents[rows // n_samples]] -= 1
                self.classifier.descend(upstream)
        return js_divergence(self.classifier(inputs)[:, agents].reshape(n_agents, n_samples, n_agents))
