"""Where each agent goes, and which agents go to different places."""

from collections.abc import Sequence

import numpy as np

from sb3_selfimitation.saving.state import Stateful

N_SAMPLES = 256
_HORIZON = 2048  # the steps in each env that an agent's sample spans
_FAR = 0.25  # of the distance from the start to the farthest state that any agent has seen
_ALMOST_ALL = 0.95


def _nearest(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    squared = (points**2).sum(1)[:, None] - 2 * points @ others.T + (others**2).sum(1)
    return np.sqrt(np.maximum(squared.min(1), 0))


class Behaviours(Stateful):
    """An even sample of each agent's recent states, in order of time.

    The JS divergence cannot say whether two agents do the same thing: it is at its limit as soon as they rest a hair
    apart. Here each feature is measured in its largest change in one step, and distances are compared with the known world.
    """

    saved = ("samples", "strides", "start", "farthest", "n_updates")

    def __init__(self, n_agents: int, n_features: int):
        self.samples = np.zeros((n_agents, N_SAMPLES, n_features), np.float32)
        self.strides, self.start, self.farthest = np.zeros((3, n_features), np.float32)
        self.n_updates = 0

    def update(self, states: np.ndarray, next_states: np.ndarray, n_steps: int) -> None:
        """Take ``(agents, n, features)`` steps in order of time.

        :param n_steps: The length of their rollout
        """
        if not self.n_updates:
            self.start[:] = self.farthest[:] = states[:, 0].mean(0)
        n_new = -(-N_SAMPLES * min(n_steps, _HORIZON) // _HORIZON) if self.n_updates else N_SAMPLES
        rows = np.arange(n_new) * states.shape[1] // n_new
        self.samples = np.concatenate([self.samples[:, n_new:], next_states[:, rows]], axis=1)
        np.maximum(self.strides, np.abs(next_states - states).max((0, 1)), out=self.strides)
        candidates = np.vstack([self.farthest, *next_states])
        self.farthest[:] = candidates[np.linalg.norm(self._in_steps(candidates), axis=1).argmax()]
        self.n_updates += 1

    def _in_steps(self, states: np.ndarray) -> np.ndarray:
        return (states - self.start) / np.where(self.strides > 0, self.strides, np.inf)

    def _scaled(self, states: np.ndarray) -> np.ndarray:
        """So that a distance of 1 is far."""
        return self._in_steps(states) / max(_FAR * float(np.linalg.norm(self._in_steps(self.farthest))), 1e-9)

    def _scatter(self, agent: int) -> float:
        """How far its own episodes are from each other. A single stray, in one half of the sample, does not count."""
        older, newer = np.split(self._scaled(self.samples[agent]), 2)
        return float(np.quantile([_nearest(older, newer), _nearest(newer, older)], _ALMOST_ALL, axis=1).min())

    def are_new(self, states: np.ndarray, agents: Sequence[int]) -> np.ndarray:
        """Which of these states are far from where any of these agents goes."""
        points = self._scaled(states)
        return np.all([_nearest(points, self._scaled(self.samples[i])) > 1 + self._scatter(i) for i in agents], axis=0)

    def differ(self, first: int, second: int) -> bool:
        """Whether one of them spends a twentieth of its time far from where the other goes, in both halves of its sample."""
        pairs = ((first, second), (second, first))
        return any(
            self.are_new(self.samples[one], [other]).reshape(2, -1).mean(1).min() > 1 - _ALMOST_ALL for one, other in pairs
        )

    def distinct(self, agents: Sequence[int]) -> list[int]:
        """Those that differ from all that were kept before them."""
        kept: list[int] = []
        for agent in agents:
            if all(self.differ(agent, other) for other in kept):
                kept.append(agent)
        return kept
