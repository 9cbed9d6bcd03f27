"""A maze whose near goal hides a better one."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_PIXELS = 256


class DeceptiveMaze(gym.Env):
    """A point in a square. It observes its position, and an action of 1 moves it a full stride along that axis.

    The layout is given for the unit square, and multiplied by ``size``.

    :param start: The point starts within 0.02 of this
    :param walls: Each ``(x_min, x_max, y_min, y_max)``. A move that would end in one does not happen.
    :param goals: Each ``(x, y, radius, reward per step)``
    :param stride: The longest move along an axis
    :param size: The side of the square
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(
        self,
        start: tuple[float, float] = (0.15, 0.15),
        walls: Sequence[Sequence[float]] = ((0.0, 0.7, 0.45, 0.52),),
        goals: Sequence[Sequence[float]] = ((0.4, 0.15, 0.1, 1.0), (0.15, 0.85, 0.1, 10.0)),
        stride: float = 0.02,
        size: float = 1.0,
        render_mode: str | None = None,
    ):
        self.start, self.walls, self.goals, self.stride, self.size = start, walls, goals, stride, size
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0.0, size, (2,), np.float32)
        self.action_space = spaces.Box(-1.0, 1.0, (2,), np.float32)
        self._x, self._y = start

    def _observe(self) -> np.ndarray:
        return np.array((self._x * self.size, self._y * self.size), np.float32)

    def _moved(self, position: float, push: float) -> float:
        position += self.stride * (-1.0 if push < -1 else 1.0 if push > 1 else push)
        return 0.0 if position < 0 else 1.0 if position > 1 else position

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        radius, angle = 0.02 * np.sqrt(self.np_random.random()), self.np_random.uniform(0, 2 * np.pi)
        self._x, self._y = float(self.start[0] + radius * np.cos(angle)), float(self.start[1] + radius * np.sin(angle))
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        x, y = self._moved(self._x, float(action[0])), self._moved(self._y, float(action[1]))
        if not any(left <= x <= right and bottom <= y <= top for left, right, bottom, top in self.walls):
            self._x, self._y = x, y
        reward = sum(pay for gx, gy, radius, pay in self.goals if (self._x - gx) ** 2 + (self._y - gy) ** 2 <= radius**2)
        return self._observe(), float(reward), False, False, {}

    def render(self) -> Any:
        x, y = np.meshgrid(np.linspace(0, 1, _PIXELS), np.linspace(1, 0, _PIXELS))
        image = np.full((_PIXELS, _PIXELS, 3), 255, np.uint8)
        best = max((goal[3] for goal in self.goals), default=0)
        for gx, gy, radius, pay in self.goals:
            image[np.hypot(x - gx, y - gy) <= radius] = (80, 190, 100) if pay == best else (240, 130, 120)
        for left, right, bottom, top in self.walls:
            image[(left <= x) & (x <= right) & (bottom <= y) & (y <= top)] = 60
        image[np.hypot(x - self._x, y - self._y) <= 0.015] = (30, 80, 220)
        return image
