from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest

from benchmarks.suite import __main__ as command
from benchmarks.suite import records
from benchmarks.suite.envs.diagnostic import Clock, Walk
from benchmarks.suite.schedule import SIDES, missing_runs
from benchmarks.suite.task import Preset, Task, copies, reshaped
from benchmarks.suite.training import Run, train

TINY = Preset(2, {"n_steps": 40, "batch_size": 80, "n_epochs": 1})
CLOCK = reshaped("clock", Clock, 160, TINY, best=20)
NO_ROWS = pd.DataFrame(columns=records.COLUMNS)
# Other tests leave threads behind, which the forks do not use.
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def broken():
    raise RuntimeError("no such env")


@pytest.fixture
def suite(tmp_path, monkeypatch):
    """Runs the command on tiny tasks, and gives the rows that are then in the folder."""
    tasks = [CLOCK, Task("broken", copies(broken), 160, TINY), replace(CLOCK, name="kept-clock", held_back=True)]
    monkeypatch.setitem(command.TIERS, "quick", tasks)
    monkeypatch.setattr(command, "scratch_commit", lambda: "0123456")

    def run(arguments):
        command.main(["--results", str(tmp_path), "--baselines", str(tmp_path), *arguments.split()])
        return records.read(tmp_path, tmp_path)

    return run


def test_a_second_call_runs_only_what_is_missing(suite, capsys):
    suite("--only clock --seeds 0 --sides random stock ours")
    capsys.readouterr()
    rows = suite("--only clock --seeds 0-1")
    printed = capsys.readouterr().out
    assert "[1/1] clock ours 1" in printed and "2/1" in printed
    assert Counter(rows["side"]) == {"random": 1, "stock": 1, "ours": 2}
    assert set(rows["task"]) == {"clock"} and set(rows["commit"]) == {"0123456"}


def test_runs_with_other_arguments_are_kept_apart(suite, capsys):
    suite("--only clock --seeds 0")
    capsys.readouterr()
    assert suite("--only clock --seeds 0 --set redistribute=False")["arguments"].tolist() == ["", "redistribute=False"]
    assert "1/0" in capsys.readouterr().out


def test_a_failed_run_stops_no_other(suite):
    with pytest.raises(SystemExit, match="Failed: broken stock 0, broken stock 1"):
        suite("--seeds 0-1 --sides stock")
    assert suite("--report-only")["task"].tolist() == ["clock", "clock"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--only taxi", "need --held-back"),
        ("--only (", "no regular expression"),
        ("--seeds 104-100", "invalid seed_range"),
        ("--seeds 0-2", "give --results"),
        ("--jobs 0", "at least 1"),
        ("--baselines nowhere", "no folder"),
    ],
)
def test_bad_options_are_refused(arguments, message, capsys):
    with pytest.raises(SystemExit):
        command.parse(arguments.split())
    assert message in capsys.readouterr().err


def test_sides_for_scale_run_three_seeds_and_share_dense_forms():
    tasks = [reshaped(name, Clock, 160, TINY, dense_name="plain") for name in "ab"] + [Task("c", copies(Clock), 160, TINY)]
    runs = missing_runs(tasks, SIDES, range(5), {}, NO_ROWS)
    assert Counter(run.side for run in runs) == {"ours": 15, "stock": 15, "random": 9, "set-up": 6, "dense": 3}


def test_a_run_repeats_exactly():
    first, again, other = (train(Run(CLOCK, "stock", seed)) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(("side", "gamma", "bootstraps"), [("stock", 0.99, True), ("set-up", 1, False)])
def test_only_the_set_up_side_drops_discount_and_bootstrap(side, gamma, bootstraps):
    seen = {}

    class Stalling:
        def __init__(self, policy, env, gamma=0.99, **settings):
            env.reset()
            infos = [env.step([0])[3] for _ in range(20)][-1]
            seen.update(gamma=gamma, bootstraps=infos[0]["TimeLimit.truncated"])

        def learn(self, steps, callbacks):
            pass

    train(Run(reshaped("walk", Walk, 20, Preset(1, algorithm=Stalling)), side, 0))
    assert seen == {"gamma": gamma, "bootstraps": bootstraps}
