"""A reward for reaching what is new in the episode, and rare in the run."""

from collections import Counter

import numpy as np

from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.steps import RewardSource, Steps
from sb3_selfimitation.exploration.cells import Cells

_SAMPLE = 1000, 4096  # the least and the most steps to which the grid is fitted
_MAX_CELLS = 100_000
RARE = 10  # a cell that no more episodes than this have reached is not yet known


class Visits(RewardSource):
    """Pays ``1 / sqrt(1 + n)`` for an episode's first step into a cell that n earlier episodes have reached."""

    saved = ("cells", "table", "n_steps", "next_fit", "last_frontier", "known_share", "repeats", "uncounted")
    growing = ("table", "uncounted")
    metric, learns_first, always_learns = "novelty", False, True

    def __init__(self, n_features: int):
        self.cells, self._counts = Cells(n_features), Counter[int]()
        self.n_steps = self.next_fit = self.last_frontier = 0
        self.known_share = 0.0  # of the latest steps, those in known cells
        self.repeats = Moments(1, memory=2000)  # whether a discrete action led from a cell to where it led before
        self.uncounted = np.zeros((0, n_features), np.float32)  # visits from before there is a grid
        self._sample: list[list[np.ndarray]] = []
        self._seen: dict[int, set[int]] = {}  # by env, in its current episode

    @property
    def table(self) -> np.ndarray:
        return np.array(list(self._counts.items()), np.int64).reshape(-1, 2)

    @table.setter
    def table(self, rows: np.ndarray) -> None:
        self._counts = Counter(dict(rows.tolist()))

    def interrupt(self) -> None:
        self._seen, self._sample = {}, []

    def counts(self, states: np.ndarray) -> np.ndarray:
        """How many episodes have reached each state's cell."""
        return self._lookup(self.cells(states))

    def _lookup(self, cells: np.ndarray) -> np.ndarray:
        get = self._counts.get
        return np.array([get(cell, 0) for cell in cells.ravel().tolist()]).reshape(cells.shape)

    @property
    def has_frontier(self) -> bool:
        """Whether there may be more to find: some cell was rare within the second half of the run."""
        return self.n_steps <= 2 * self.last_frontier

    def _firsts(self, cells: np.ndarray, steps: Steps) -> tuple[np.ndarray, dict[int, set[int]]]:
        """Which steps enter a cell for the first time in their episode, and what each env has seen after them."""
        firsts, seen_after = [], {}
        for env, (column, starts) in enumerate(zip(cells.T.tolist(), steps.starts.T.tolist(), strict=True)):
            seen = set(self._seen.get(env, ()))
            for cell, start in zip(column, starts, strict=True):
                if start or len(seen) > _SAMPLE[1]:
                    seen = set()
                firsts.append(cell not in seen)
                seen.add(cell)
            seen_after[env] = seen
        return np.reshape(firsts, cells.T.shape).T, seen_after

    def _refit(self, steps: Steps) -> None:
        """Each time that the run has grown fourfold. A new grid starts new counts."""
        inner = np.flatnonzero(~steps.dones)[: _SAMPLE[1]] if not steps.dones.all() else slice(_SAMPLE[1])
        self._sample.append([array.reshape(steps.dones.size, -1)[inner] for array in steps[:3]])
        if sum(len(part[0]) for part in self._sample) >= _SAMPLE[0]:
            if self.cells.fit(*map(np.concatenate, zip(*self._sample, strict=True))):
                self._counts, self._seen = Counter(), {}
            self._counts.update(self.cells(self.uncounted).tolist())
            self.uncounted = self.uncounted[:0].copy()
            self._sample, self.next_fit = [], 4 * self.n_steps

    def _compare_outcomes(self, steps: Steps, outcomes: np.ndarray) -> None:
        moves = ~steps.dones[:-1]
        actions = steps.actions[1:][moves] @ np.sqrt(2.0 + np.arange(steps.actions.shape[-1]))
        order = np.lexsort((actions, origins := outcomes[:-1][moves]))
        origins, actions, outcomes = origins[order], actions[order], outcomes[1:][moves][order]
        alike = (origins[1:] == origins[:-1]) & (actions[1:] == actions[:-1])
        if alike.any():
            self.repeats.update((outcomes[1:] == outcomes[:-1])[alike].astype(float))

    @property
    def repeatability(self) -> float | None:
        """The share of steps whose outcome is no matter of chance, if enough of them were repeated to tell."""
        return float(self.repeats.mean[0]) if self.repeats.count > 100 else None

    def observe(self, steps: Steps) -> dict[str, float]:
        self.n_steps += steps.dones.size
        if self.n_steps >= self.next_fit:
            self._refit(steps)
        if self.next_fit:
            cells = self.cells(steps.next_states)
            firsts, self._seen = self._firsts(cells, steps)
            self._counts.update(cells[firsts].tolist())
            if self.cells.is_exact:
                self._compare_outcomes(steps, cells)
            self.known_share = float(np.mean(self._lookup(cells.ravel()[::7]) > RARE))
        if not self._counts or any(count <= RARE for count in reversed(self._counts.values())):
            self.last_frontier = self.n_steps
        if len(self._counts) > _MAX_CELLS:
            self._counts = Counter(dict(self._counts.most_common(_MAX_CELLS // 2)))
        return {}

    def rewards(self, steps: Steps) -> np.ndarray:
        """Steps that are not in order of time each count as a first."""
        cells = self.cells(steps.next_states)
        rarity = (1 + self._lookup(cells)) ** -0.5 * bool(self.next_fit)  # without a grid, all states are one
        return rarity * self._firsts(cells, steps)[0] if cells.ndim == 2 else rarity
