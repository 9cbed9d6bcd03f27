"""What a step remembers of its episode, for rewards that depend on something no longer in view."""

import numpy as np

from sb3_selfimitation.experience.steps import Steps

_MAX_LAGS, _MAX_PRODUCTS = 8, 1024


def n_memories(n_states: int, n_actions: int) -> int:
    """How many states' worth of memory fit, since each feature of them is multiplied by each of the action's."""
    return min(2 + _MAX_LAGS, _MAX_PRODUCTS // (n_states * n_actions))


class Recall:
    """The episode's first state, the largest value that each feature has had, and the last few states, in that order."""

    def __init__(self, n_memories: int):
        self._n_memories = n_memories
        self._latest: np.ndarray | None = None

    def __call__(self, steps: Steps) -> np.ndarray:
        """``(time, envs, features)`` for steps that follow those of the last call."""
        n_steps, n_envs, n_states = steps.states.shape
        recalled = np.zeros((n_steps, n_envs, self._n_memories, n_states), np.float32)
        if self._n_memories:
            memory = np.zeros((n_envs, 2 + _MAX_LAGS, n_states), np.float32) if self._latest is None else self._latest
            for time, (states, starts) in enumerate(zip(steps.states, steps.starts, strict=True)):
                memory[starts, :2], memory[starts, 2:] = states[starts, None], 0
                recalled[time] = memory[:, : self._n_memories]
                memory[:, 1] = np.maximum(memory[:, 1], states)
                memory[:, 3:], memory[:, 2] = memory[:, 2:-1].copy(), states
            self._latest = memory
        return recalled.reshape(n_steps, n_envs, self._n_memories * n_states)
