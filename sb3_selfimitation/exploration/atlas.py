"""Which cells lead to which, and so the shortest known ways between them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from sb3_selfimitation.saving.state import Stateful

_MAX_LINKS = 50_000
_DETOUR = 40  # links that it is worth going for a place with 1/e of the visits
_RARE_EXIT = 0.05  # a link with less than this share of its place's exits counts as that much longer
_AVERSION = 20  # the price of a link on a way that is taken, in ordinary links
_BERTH = 0.25  # the distance from such a way at which that falls to 1/e, as a share of the greatest


class Survey(NamedTuple):
    """Steps from one cell to another or the same, and what they paid."""

    origins: np.ndarray
    ends: np.ndarray
    rewards: np.ndarray

    def distinct(self) -> Survey:
        """One step for each pair of cells: the best paid."""
        origins, ends, rewards = map(np.ravel, self)
        order = np.lexsort((-rewards, ends, origins))
        rows = order[np.append(True, (np.diff(origins[order]) != 0) | (np.diff(ends[order]) != 0))]
        return Survey(origins[rows], ends[rows], rewards[rows])


class Course(NamedTuple):
    """For each place, the cost of the way to a target, and that of one link there."""

    costs: np.ndarray
    tolls: np.ndarray


class Atlas(Stateful):
    """A graph of the cells that anyone has visited. One agent's lucky step is at once a way that all can be led along."""

    saved = ("places", "peaks", "links", "uses")
    growing = saved

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.places = np.zeros(0, np.int64)  # the cells, sorted
        self.peaks = np.zeros(0)  # the most that a step into each has paid
        self.links = np.zeros((0, 2), np.int64)  # from and to, as indices of places
        self.uses = np.zeros(0, np.int64)  # the surveys that had each link

    def add(self, surveys: Sequence[Survey]) -> float:
        """Return the share of their moves that it knew already. Where that is low, its ways are one-off accidents."""
        if len(self.links) > _MAX_LINKS:
            self.clear()
        origins, ends, rewards = map(np.concatenate, zip(*surveys, strict=True))
        places = np.unique(np.concatenate([self.places, origins, ends]))
        old, origins, ends = (np.searchsorted(places, cells) for cells in (self.places, origins, ends))
        peaks = np.full(len(places), -np.inf)
        peaks[old] = self.peaks
        np.maximum.at(peaks, ends, rewards)
        known, moves = old[self.links] @ (len(places), 1), (origins * len(places) + ends)[origins != ends]
        links, which = np.unique(np.append(known, moves), return_inverse=True)
        self.places, self.peaks, self.links = places, peaks, np.column_stack(np.divmod(links, len(places)))
        self.uses = np.bincount(which, np.append(self.uses, np.ones(len(moves)))).astype(np.int64)
        return float(np.isin(moves, known).sum() / max(1, len(moves)))

    def _costs(self, targets: np.ndarray, tolls: np.ndarray, both_ways: bool = False) -> np.ndarray:
        """The least sum, from each place, of the tolls on a way and the target's own cost. That is infinite for no target."""
        n, (origins, ends), open_ = len(self.places), self.links.T, np.flatnonzero(np.isfinite(targets))
        # A cell that lies across a wall has exits that few can take. The longer it is tried in vain, the more those cost.
        lengths = np.maximum(1, _RARE_EXIT * np.bincount(origins, self.uses, n)[origins] / self.uses)
        # The search runs backwards, from one more node that leads to every target.
        edges = np.append(ends, np.full(len(open_), n)), np.append(origins, open_)
        graph = csr_array((np.append(lengths * tolls[origins], 1 + targets[open_]), edges), shape=(n + 1, n + 1))
        return dijkstra(graph, directed=not both_ways, indices=n)[:n] - 1

    def to_frontier(self, counts: np.ndarray) -> Course:
        """To places that few episodes have reached. They share that with their neighbours, or every sliver would be one."""
        logs, tolls = np.log1p(counts), np.ones(len(self.places))
        near, far = np.vstack([self.links, self.links[:, ::-1]]).T
        logs = (logs + np.bincount(near, logs[far], len(logs))) / (1 + np.bincount(near, minlength=len(logs)))
        return Course(self._costs(_DETOUR * logs, tolls), tolls)

    def to_prizes(self, taken: np.ndarray, aversion: float) -> Course | None:
        """To the places that pay well, if some do, keeping away from the ``taken`` cells."""
        paid = self.peaks[np.isfinite(self.peaks)]
        if not (prizes := self.peaks > (np.median(paid) + paid.max()) / 2).any():
            return None
        away = self._costs(np.where(np.isin(self.places, taken), 0, np.inf), np.ones(len(prizes)), both_ways=True)
        tolls = 1 + aversion * _AVERSION * np.exp(-away / (_BERTH * away.max(initial=1, where=np.isfinite(away))))
        return Course(self._costs(np.where(prizes, 0, np.inf), tolls), tolls)

    def progress(self, course: Course, survey: Survey) -> np.ndarray:
        """From -1 to 1 for each step, which must have been added: the links by which it came nearer to a target."""
        origins, ends = (np.searchsorted(self.places, cells) for cells in survey[:2])
        costs = np.minimum(course.costs, 1e9)
        return np.clip((costs[origins] - costs[ends]) / course.tolls[origins], -1, 1)
