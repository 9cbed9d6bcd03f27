"""Tasks as practitioners write them: scheduling, inventory and a board game."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from benchmarks.suite.envs.diagnostic import Step

# Fisher and Thompson's instance ft06, whose least makespan is 55. A row is a job's operations, as (machine, duration).
FT06 = [
    [(2, 1), (0, 3), (1, 6), (3, 7), (5, 3), (4, 6)],
    [(1, 8), (2, 5), (4, 10), (5, 10), (0, 10), (3, 4)],
    [(2, 5), (3, 4), (5, 8), (0, 9), (1, 1), (4, 7)],
    [(1, 5), (0, 5), (2, 5), (3, 3), (4, 8), (5, 9)],
    [(2, 9), (1, 3), (4, 5), (5, 4), (0, 3), (3, 1)],
    [(1, 3), (3, 3), (5, 9), (0, 10), (4, 4), (2, 1)],
]


class JobShop(gym.Env):
    """Each action queues a job's next operation on its machine, and costs what that adds to the makespan."""

    observation_space, action_space = Box(0, 4, (18,)), Discrete(6)

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.n_queued / 6, self.job_free / 55, self.machine_free / 55], dtype=np.float32)

    def action_masks(self) -> np.ndarray:
        return self.n_queued < 6

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        self.n_queued, self.job_free, self.machine_free = np.zeros((3, 6), int)
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        machine, duration = FT06[action][self.n_queued[action]]
        makespan = self.job_free.max()
        self.job_free[action] = self.machine_free[machine] = max(self.job_free[action], self.machine_free[machine]) + duration
        self.n_queued[action] += 1
        return self._observe(), float(makespan - self.job_free.max()), not self.action_masks().any(), False, {}


class Inventory(gym.Env):
    """Forty days of a shop with random, seasonal demand. An order of 0 to 12 units comes two days later.

    Orders and storage are paid for daily. Demand that finds no stock is lost.

    :param on_credit: Customers pay only on the last day
    """

    observation_space, action_space = Box(0, np.inf, (5,)), Discrete(7)
    N_DAYS, PRICE, UNIT_COST, STORAGE_COST = 40, 2.0, 1.0, 0.1

    def __init__(self, on_credit: bool):
        self.on_credit = on_credit

    def _mean_demand(self) -> float:
        return 4 + 3 * np.sin(2 * np.pi * self.day / 20)

    def _observe(self) -> np.ndarray:
        return np.float32([self.stock, *self.on_the_way, self._mean_demand(), self.day / 4]) / 10

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.day, self.stock, self.on_the_way, self.owed = 0, 10, [0, 0], 0.0
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        order = 2 * int(action)
        self.stock += self.on_the_way.pop(0)
        self.on_the_way.append(order)
        sold = min(self.stock, self.np_random.poisson(self._mean_demand()))
        self.day, self.stock, self.owed = self.day + 1, self.stock - sold, self.owed + self.PRICE * sold
        reward = -self.UNIT_COST * order - self.STORAGE_COST * self.stock
        if self.day == self.N_DAYS or not self.on_credit:
            reward, self.owed = reward + self.owed, 0.0
        return self._observe(), float(reward), self.day == self.N_DAYS, False, {}


def has_four(stones: int) -> bool:
    """Bit ``7 * column + row`` is a stone. Row 6 stays empty, so that no line wraps into the next column."""
    return any((pairs := stones & stones >> step) & pairs >> 2 * step for step in (1, 6, 7, 8))


class ConnectFour(gym.Env):
    """A win pays 1 and a loss -1. The opponent takes a win, sees a threat half of the time, and otherwise plays at random."""

    observation_space, action_space = Box(0, 1, (84,)), Discrete(7)

    def action_masks(self) -> np.ndarray:
        return np.array(self.heights) < 6

    def _with_stone(self, player: int, column: int) -> int:
        return self.stones[player] | 1 << 7 * column + self.heights[column]

    def _play(self, player: int, column: int) -> bool:
        self.board[player, column, self.heights[column]] = 1
        self.stones[player] = self._with_stone(player, column)
        self.heights[column] += 1
        return has_four(self.stones[player])

    def _reply(self) -> int:
        columns = [column for column in range(7) if self.heights[column] < 6]
        players = (1, 0) if self.np_random.random() < 0.5 else (1,)
        urgent = [column for player in players for column in columns if has_four(self._with_stone(player, column))]
        return urgent[0] if urgent else columns[self.np_random.integers(len(columns))]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.board, self.stones, self.heights = np.zeros((2, 7, 6), np.float32), [0, 0], [0] * 7
        return self.board.flatten(), {}

    def step(self, action: Any) -> Step:
        reward = 1.0 if self._play(0, int(action)) else -1.0 if self._play(1, self._reply()) else 0.0
        return self.board.flatten(), reward, reward != 0 or sum(self.heights) == 42, False, {}
