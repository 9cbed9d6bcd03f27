"""Gymnasium's ``-v5`` MuJoCo tasks, with their default arguments, as functions of many simulations at once."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from sb3_selfimitation.envs.simulations import Simulations


def _sum_of_squares(array: np.ndarray) -> np.ndarray:
    flat = array.reshape(len(array), -1)
    return np.einsum("ij,ij->i", flat, flat)


def _between(low: float, values: np.ndarray, high: float) -> np.ndarray:
    return (low < values) & (values < high)


def _clip(values: np.ndarray, limit: float) -> np.ndarray:
    return np.minimum(np.maximum(values, -limit), limit)


class Task(ABC):
    """The reward is ``forward_weight`` times the speed of ``position``, plus the reward of ``outcome``.

    :param show_position: Whether the observation includes the position on the ground
    """

    reset_noise: float
    gaussian_reset_speed = False
    forward_weight = 1.0
    n_ground_coordinates = 1
    fields: tuple[str, ...] = ()  # what the batch has to copy out after each call
    needs_contact_forces = False

    def __init__(self, sims: Simulations, show_position: bool):
        self.sims, self.qpos, self.qvel, self.ctrl = sims, sims.qpos, sims.qvel, sims.ctrl
        self.pose = self.qpos[:, 0 if show_position else self.n_ground_coordinates :]
        self.contact_forces = sims.contact_forces
        self.never = np.zeros(len(self.qpos), bool)

    def position(self) -> np.ndarray:
        return self.qpos[:, 0].copy()

    def observe(self) -> np.ndarray:
        return np.concatenate((self.pose, self.qvel), axis=1)

    @abstractmethod
    def outcome(self) -> tuple[np.ndarray, np.ndarray]:
        """The reward without its forward part, and whether the episode terminates."""


class Walker2d(Task):
    reset_noise = 5e-3

    def observe(self) -> np.ndarray:
        return np.concatenate((self.pose, _clip(self.qvel, 10)), axis=1)

    def healthy(self) -> np.ndarray:
        return _between(0.8, self.qpos[:, 1], 2.0) & (np.abs(self.qpos[:, 2]) < 1.0)

    def outcome(self) -> tuple[np.ndarray, np.ndarray]:
        healthy = self.healthy()
        return healthy - 1e-3 * _sum_of_squares(self.ctrl), ~healthy


class Hopper(Walker2d):
    def healthy(self) -> np.ndarray:
        bounded = (np.abs(np.concatenate((self.qpos[:, 2:], self.qvel), axis=1)) < 100).all(1)
        return bounded & (self.qpos[:, 1] > 0.7) & (np.abs(self.qpos[:, 2]) < 0.2)


class HalfCheetah(Task):
    reset_noise, gaussian_reset_speed = 0.1, True

    def outcome(self) -> tuple[np.ndarray, np.ndarray]:
        return -0.1 * _sum_of_squares(self.ctrl), self.never


class Swimmer(Task):
    reset_noise, n_ground_coordinates = 0.1, 2

    def outcome(self) -> tuple[np.ndarray, np.ndarray]:
        return -1e-4 * _sum_of_squares(self.ctrl), self.never


class Ant(Task):
    reset_noise, gaussian_reset_speed, n_ground_coordinates = 0.1, True, 2
    fields, needs_contact_forces = ("xpos",), True

    def position(self) -> np.ndarray:
        return self.sims.derived["xpos"][:, 1, 0].copy()

    def observe(self) -> np.ndarray:
        forces = _clip(self.contact_forces[:, 1:], 1).reshape(len(self.qpos), -1)
        return np.concatenate((self.pose, self.qvel, forces), axis=1)

    def outcome(self) -> tuple[np.ndarray, np.ndarray]:
        height = self.qpos[:, 2]
        healthy = np.isfinite(self.qpos.sum(1) + self.qvel.sum(1)) & (height >= 0.2) & (height <= 1.0)
        return healthy - 0.5 * _sum_of_squares(self.ctrl) - 5e-4 * _sum_of_squares(_clip(self.contact_forces, 1)), ~healthy


class Humanoid(Task):
    reset_noise, forward_weight, n_ground_coordinates = 0.01, 1.25, 2
    fields, needs_contact_forces = ("xipos", "cinert", "cvel", "qfrc_actuator"), True

    def position(self) -> np.ndarray:
        return np.vecdot(self.sims.derived["xipos"][:, :, 0], self.sims.masses) / self.sims.masses.sum(1)

    def observe(self) -> np.ndarray:
        derived = self.sims.derived
        bodies = derived["cinert"][:, 1:], derived["cvel"][:, 1:], derived["qfrc_actuator"][:, 6:], self.contact_forces[:, 1:]
        return np.concatenate((self.pose, self.qvel, *(part.reshape(len(part), -1) for part in bodies)), axis=1)

    def costs(self) -> np.ndarray:
        return 0.1 * _sum_of_squares(self.ctrl) + np.minimum(5e-7 * _sum_of_squares(self.contact_forces), 10)

    def outcome(self) -> tuple[np.ndarray, np.ndarray]:
        healthy = _between(1.0, self.qpos[:, 2], 2.0)
        return 5.0 * healthy - self.costs(), ~healthy


class HumanoidStandup(Humanoid):
    forward_weight = 0.0

    def outcome(self) -> tuple[np.ndarray, np.ndarray]:
        return self.qpos[:, 2] / self.sims.timesteps - self.costs() + 1, self.never


class InvertedDoublePendulum(Task):
    reset_noise, gaussian_reset_speed, forward_weight = 0.1, True, 0.0
    fields = ("site_xpos", "qfrc_constraint")

    def observe(self) -> np.ndarray:
        angles, force = self.qpos[:, 1:], self.sims.derived["qfrc_constraint"][:, :1]
        return np.concatenate(
            (self.qpos[:, :1], np.sin(angles), np.cos(angles), _clip(self.qvel, 10), _clip(force, 10)), axis=1
        )

    def outcome(self) -> tuple[np.ndarray, np.ndarray]:
        x, _, height = self.sims.derived["site_xpos"][:, 0].T
        fallen = height <= 1
        penalty = 0.01 * x**2 + (height - 2) ** 2 + self.qvel[:, 1:] ** 2 @ (1e-3, 5e-3)
        return 10.0 * ~fallen - penalty, fallen


TASKS: dict[str, type[Task]] = {
    task.__name__: task
    for task in (Hopper, Walker2d, HalfCheetah, Swimmer, Ant, Humanoid, HumanoidStandup, InvertedDoublePendulum)
}
