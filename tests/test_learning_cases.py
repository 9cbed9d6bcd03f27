"""Kinds of task on which help can do harm, or on which a reward is late in an unusual way."""

import pytest

from benchmarks.suite.quick import QUICK
from benchmarks.suite.training import Run, train

TASKS = {task.name: task for task in QUICK}


@pytest.mark.parametrize(
    ("name", "least"),
    [("lottery", 9.5), ("turncoat", 9.3), ("clock", 19.5), ("lookup", 0.9), ("jobs", -2.65), ("cue", 11.5), ("walk", 4)],
)
def test_reaches(name, least):
    assert train(Run(TASKS[name], "ours", seed=0))["return"] > least
