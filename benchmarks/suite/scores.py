"""Returns as shares of each task's range, and one figure for many tasks (Agarwal et al. 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import trim_mean

from benchmarks.suite.schedule import SIDES, played_by
from benchmarks.suite.task import Task

TOLERANCE = 0.1


@dataclass(frozen=True)
class Outcome:
    """A task's rows, for each side that has any."""

    task: Task
    runs: dict[str, pd.DataFrame]

    @classmethod
    def of(cls, task: Task, rows: pd.DataFrame) -> "Outcome":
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
    rng, n_slots = np.random.default_rng(0), np.lcm.reduce([len(seeds) for seeds in scores])

    def pooled(draws: Sequence[np.ndarray]) -> np.ndarray:
        return trim_mean(np.concatenate([seeds.repeat(n_slots // seeds.shape[-1], -1) for seeds in draws], -1), 0.25, -1)

    resampled = pooled([rng.choice(seeds, (2000, len(seeds))) for seeds in scores])
    return float(pooled(scores)), *np.percentile(resampled, [2.5, 97.5])
