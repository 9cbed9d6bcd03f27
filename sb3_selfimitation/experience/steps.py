"""Transitions as features, and the interface of all that puts a reward on them."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sb3_selfimitation.saving.state import Stateful


class Steps(NamedTuple):
    """Arrays with the same leading axes: ``(time, envs)`` as they were played, or ``(batch,)`` as they were sampled.

    :param states: Features of the observations, not standardised
    :param actions: Features of the executed actions, in [-1, 1]
    :param rewards: As they were paid, in the env's units
    :param starts: Whether the step is its episode's first
    :param dones: Whether it is the last
    :param terminated: Whether it is the last, and not because of a time limit
    """

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray
    starts: np.ndarray
    dones: np.ndarray
    terminated: np.ndarray

    def take(self, index: Any) -> Steps:
        return Steps(*(array[index] for array in self))


class Ages:
    """Counts each env's steps since its episode began, or else since the counting did."""

    def __init__(self) -> None:
        self._next: np.ndarray | int = 0

    def __call__(self, starts: np.ndarray) -> np.ndarray:
        """``(time, envs)``, for steps that follow those of the last call."""
        time = np.arange(len(starts))[:, None]
        ages = time - np.maximum.accumulate(np.where(starts, time, -self._next))
        self._next = ages[-1] + 1
        return ages


class RewardSource(Stateful, ABC):
    """Learns from steps, and puts a reward on any steps. It knows nothing of critics, advantages or SB3's buffers."""

    metric: ClassVar[str]  # the name under which its mean reward is logged
    centered: ClassVar[bool] = True  # whether only its differences from the usual reward count
    learns_first: ClassVar[bool] = True  # whether fresh steps are observed before they get their rewards, or after
    always_learns: ClassVar[bool] = False  # whether it observes steps while its reward is not wanted, too

    @abstractmethod
    def observe(self, steps: Steps) -> dict[str, float]:
        """Learn from ``(time, envs)`` steps, and return metrics to log."""

    @abstractmethod
    def rewards(self, steps: Steps) -> np.ndarray:
        """One reward for each step. It changes nothing."""
