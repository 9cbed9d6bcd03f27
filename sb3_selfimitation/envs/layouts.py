"""Mazes with several solutions, and mazes drawn at random."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_selfimitation.envs.maze import DeceptiveMaze

_GOALS = ((0.7, 0.52, 0.07, 1.0), (0.45, 0.78, 0.07, 1.0), (0.15, 0.45, 0.07, 1.0), (0.56, 0.08, 0.07, 1.0))
_STRIDE, _WALL = 0.02, 0.06


class CompassActions(gym.ActionWrapper):
    """Nine actions: a full stride in one of eight directions, or none."""

    def __init__(self, env: gym.Env):
        super().__init__(env)
        self.action_space = spaces.Discrete(9)

    def action(self, action: Any) -> Any:
        return int(action) // 3 - 1, int(action) % 3 - 1


def four_goals(discrete: bool = False, render_mode: str | None = None) -> gym.Env:
    """Four discs around the start, from 0.2 to 0.42 away. Each pays 1 a step."""
    maze = DeceptiveMaze((0.5, 0.5), (), _GOALS, render_mode=render_mode)
    return CompassActions(maze) if discrete else maze


def two_routes(blocked: bool = False, render_mode: str | None = None) -> gym.Env:
    """One goal, behind a wall with a gap at each end.

    :param blocked: Whether the lower gap, which is on the shorter route, is closed
    """
    wall = (0.45, 0.55, 0.0 if blocked else 0.3, 0.75)
    return DeceptiveMaze((0.15, 0.45), (wall,), ((0.85, 0.45, 0.1, 1.0),), render_mode=render_mode)


def fewest_steps(maze: DeceptiveMaze, goal: int) -> float:
    """From the start to that goal, on a grid of strides. It is infinite if walls cut the goal off."""
    x, y = np.meshgrid(*[np.linspace(0, 1, round(1 / maze.stride) + 1)] * 2)
    free = np.ones(x.shape, bool)
    for left, right, bottom, top in maze.walls:
        free &= ~((left <= x) & (x <= right) & (bottom <= y) & (y <= top))
    goal_x, goal_y, radius, _ = maze.goals[goal]
    from_start, paid = np.hypot(x - maze.start[0], y - maze.start[1]), np.hypot(x - goal_x, y - goal_y) <= radius
    reached, steps = (from_start == from_start.min()) & free, 0
    while not (reached & paid).any():
        wider = reached.copy()
        for view in (wider, wider.T):
            view[1:] |= view[:-1].copy()
            view[:-1] |= view[1:].copy()
        wider &= free
        if np.array_equal(wider, reached):
            return np.inf
        reached, steps = wider, steps + 1
    return steps


def random_maze(layout: int = 0, render_mode: str | None = None) -> DeceptiveMaze:
    """One or two walls, a goal of 1 at most 10 steps away, and one of 10 that takes 45 to 80 steps and a detour.

    :param layout: The seed of the layout
    """
    rng = np.random.default_rng(layout)
    while True:
        walls = []
        for _ in range(rng.integers(1, 3)):
            length, at = rng.uniform(0.5, 0.75), rng.uniform(0.25, 0.7)
            along, across = (0.0, length) if rng.random() < 0.5 else (1 - length, 1.0), (at, at + _WALL)
            walls.append((*along, *across) if rng.random() < 0.5 else (*across, *along))
        start, far = rng.uniform(0.1, 0.9, (2, 2)).tolist()
        angle = rng.uniform(0, 2 * np.pi)
        near = np.clip(np.add(start, 0.25 * np.array([np.cos(angle), np.sin(angle)])), 0.1, 0.9).tolist()
        points = np.array([start, near, far])[:, None]
        corners = np.array(walls).reshape(-1, 2, 2)
        if ((points > corners[..., 0] - 0.1) & (points < corners[..., 1] + 0.1)).all(2).any():
            continue
        maze = DeceptiveMaze((start[0], start[1]), walls, ((*near, 0.1, 1.0), (*far, 0.1, 10.0)), render_mode=render_mode)
        straight = np.abs(np.subtract(far, start)).max() / _STRIDE
        if 4 <= fewest_steps(maze, 0) <= 10 and max(45, straight + 5) <= fewest_steps(maze, 1) <= 80:
            return maze
