"""A reward for reaching what is new in the episode, and rare in the run."""

from collections import Counter

import numpy as np

from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.steps import RewardSource, Steps
from sb3_selfimitation.exploration.cells import Cells

_SAMPLE = 1000, 4096  # the least and the most steps to which the grid is fitted
_MAX_CELLS = 100_000
RARE = 10  # a cell that no more episodes than this have reached is not yet known

type Seen = dict[int, set[int]]  # the cells of each env's current episode


def first_visits(cells: np.ndarray, starts: np.ndarray, seen_before: Seen) -> tuple[np.ndarray, Seen]:
    """Which ``(time, envs)`` steps enter a cell for the first time in their episode, and what has been seen after them."""
    firsts, seen_after = [], {}
    for env, (column, own_starts) in enumerate(zip(cells.T.tolist(), starts.T.tolist(), strict=True)):
        seen = set(seen_before.get(env, ()))
        for cell, start in zip(column, own_starts, strict=True):
            if start or len(seen) > _SAMPLE[1]:
                seen = set()
            firsts.append(cell not in seen)
            seen.add(cell)
        seen_after[env] = seen
    return np.reshape(firsts, cells.T.shape).T, seen_after


class Visits(RewardSource):
    """Pays ``1 / sqrt(1 + n)`` for an episode's first step into a cell that n earlier episodes have reached."""

    saved = ("cells", "table", "n_steps", "next_fit", "last_frontier", "known_share", "repeats", "uncounted")
    growing = ("table", "uncounted")
    metric, learns_first, always_learns = "novelty", False, True

    def __init__(self, n_features: int, fine: bool = False):
        self.cells, self._counts = Cells(n_features, fine), Counter[int]()
        self.n_steps = self.next_fit = self.last_frontier = 0
        self.known_share = 0.0  # of the latest steps, those in known cells
        self.repeats = Moments(1, memory=2000)  # whether a discrete action led from a cell to where it led before
        self.uncounted = np.zeros((0, n_features), np.float32)  # visits from before there is a grid
        self._sample: list[list[np.ndarray]] = []
        self._seen: Seen = {}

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
        return self.lookup(self.cells(states))

    def lookup(self, cells: np.ndarray) -> np.ndarray:
        get = self._counts.get
        return np.array([get(cell, 0) for cell in cells.ravel().tolist()]).reshape(cells.shape)

    @property
    def has_frontier(self) -> bool:
        """Whether there may be more to find: some cell was rare within the second half of the run."""
        return self.n_steps <= 2 * self.last_frontier

    def refit(self, steps: Steps, tolerance: float = 2) -> bool:
        """Lay the grid again each time that the run has grown fourfold. Returns whether it is new, and so the counts are."""
        self.n_steps += steps.dones.size
        if self.n_steps < self.next_fit:
            return False
        inner = np.flatnonzero(~steps.dones)[: _SAMPLE[1]] if not steps.dones.all() else slice(_SAMPLE[1])
        self._sample.append([array.reshape(steps.dones.size, -1)[inner] for array in steps[:3]])
        if sum(len(part[0]) for part in self._sample) < _SAMPLE[0]:
            return False
        before, actions, after = map(np.concatenate, zip(*self._sample, strict=True))
        if is_new := self.cells.fit(before, actions, after, tolerance):
            self._counts, self._seen = Counter(), {}
        self.tally(self.cells(self.uncounted))
        self.uncounted = self.uncounted[:0].copy()
        self._sample, self.next_fit = [], 4 * self.n_steps
        return is_new

    def tally(self, cells: np.ndarray) -> None:
        """Count one more episode in each."""
        if len(self._counts) > _MAX_CELLS:
            self._counts = Counter(dict(self._counts.most_common(_MAX_CELLS // 2)))
        self._counts.update(cells.tolist())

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
        self.refit(steps)
        if self.next_fit:
            cells = self.cells(steps.next_states)
            firsts, self._seen = first_visits(cells, steps.starts, self._seen)
            self.tally(cells[firsts])
            if self.cells.is_exact:
                self._compare_outcomes(steps, cells)
            self.known_share = float(np.mean(self.lookup(cells.ravel()[::7]) > RARE))
        if not self._counts or any(count <= RARE for count in reversed(self._counts.values())):
            self.last_frontier = self.n_steps
        return {}

    def rewards(self, steps: Steps) -> np.ndarray:
        """Steps that are not in order of time each count as a first."""
        cells = self.cells(steps.next_states)
        rarity = (1 + self.lookup(cells)) ** -0.5 * bool(self.next_fit)  # without a grid, all states are one
        return rarity * first_visits(cells, steps.starts, self._seen)[0] if cells.ndim == 2 else rarity
