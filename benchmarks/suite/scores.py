"""Returns as shares of each task's range, and one figure for many tasks (Agarwal et al. 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.suite.schedule import SIDES, played_by
from benchmarks.suite.task import Task

TOLERANCE = 0.1


@dataclass(frozen=True)
class Outcome:
    """A task's rows, for each side that has any."""

    task: Task
    runs: dict[str, pd.DataFrame]

    @classmethod
    def of(cls, task: Task, rows: pd.DataFrame) -> Outcome:
        runs = {
            side: rows[(rows["side"] == side) & (rows["task"] == form.name) & (rows["steps"] == form.steps)]
            for side in SIDES
            if (form := played_by(side, task))
        }
        return cls(task, {side: found for side, found in runs.items() if len(found)})

    def returns(self, side: str) -> np.ndarray:
        return self.runs[side]["return"].to_numpy(float)

    @property
    def floor(self) -> float:
        return self.returns("random").mean() if "random" in self.runs else np.nan

    @property
    def best(self) -> float:
        return max(self.returns(side).max() for side in self.runs) if self.task.best is None else self.task.best

    def has_scores(self, *sides: str) -> bool:
        return all(side in self.runs for side in sides) and self.best > self.floor

    def scores(self, side: str) -> np.ndarray:
        """One for each seed: 0 is random play and 1 the best known return."""
        return (self.returns(side) - self.floor) / (self.best - self.floor)

    @property
    def is_worse(self) -> bool:
        return self.has_scores("ours", "stock") and self.scores("ours").mean() < self.scores("stock").mean() - TOLERANCE


def interquartile_mean(scores: Sequence[np.ndarray]) -> tuple[float, float, float]:
    """Over all runs of all tasks, with a 95% interval from resampling each task's seeds.

    Tasks weigh the same, however many seeds each has.
    """
    rng = np.random.default_rng(0)
    weights = np.concatenate([np.full(len(seeds), 1 / len(seeds) / len(scores)) for seeds in scores])

    def pooled(draws: Sequence[np.ndarray]) -> np.ndarray:
        runs = np.concatenate(draws, -1)
        # Each run counts with the part of its weight that lies between the quartiles.
        shares = np.diff(weights[runs.argsort()].cumsum(-1).clip(0.25, 0.75), prepend=0.25)
        return 2 * (shares * np.sort(runs)).sum(-1)

    resampled = pooled([rng.choice(seeds, (2000, len(seeds))) for seeds in scores])
    return float(pooled(scores)), *np.percentile(resampled, [2.5, 97.5])
