"""Which runs are still to do."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from benchmarks.suite.records import IDENTITY
from benchmarks.suite.task import Task
from benchmarks.suite.training import Run

SIDES = ("random", "stock", "ours", "set-up", "dense")
# The sides that are there for scale run on this many of the seeds.
N_SEEDS_FOR_SCALE = 3


def played_by(side: str, task: Task) -> Task | None:
    """The form of the task that a side plays, if any."""
    return {"dense": task.dense, "set-up": task if task.late else None}.get(side, task)


def missing_runs(
    tasks: Sequence[Task], sides: Sequence[str], seeds: Sequence[int], arguments: dict[str, Any], rows: pd.DataFrame
) -> list[Run]:
    """Seed by seed, so that an unfinished suite already covers every task."""
    runs = [
        Run(form, side, seed, arguments if side == "ours" else {})
        for index, seed in enumerate(seeds)
        for side in SIDES
        if side in sides and (side in ("ours", "stock") or index < N_SEEDS_FOR_SCALE)
        for task in tasks
        if (form := played_by(side, task))
    ]
    done = set(rows[IDENTITY].itertuples(index=False, name=None))
    distinct = {tuple(run.identity[column] for column in IDENTITY): run for run in runs}
    return [run for identity, run in distinct.items() if identity not in done]
