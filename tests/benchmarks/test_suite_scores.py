import numpy as np
import pandas as pd
import pytest
from scipy.stats import trim_mean

from benchmarks.suite import records, report
from benchmarks.suite.scores import Outcome, interquartile_mean
from benchmarks.suite.task import SINGLE, Task, copies, reshaped


def task(name, **options):
    return Task(name, copies("CartPole-v1"), 1000, SINGLE, **options)


def rows(name, steps=1000, **returns):
    shared = {"task": name, "steps": steps, "arguments": "", "commit": "abc", "cpu_seconds": 1.0}
    runs = [{"side": side, "seed": seed, "return": value} for side in returns for seed, value in enumerate(returns[side])]
    return pd.DataFrame([shared | run for run in runs], columns=records.COLUMNS)


def test_a_score_runs_from_random_play_to_the_known_optimum():
    outcome = Outcome.of(task("a", best=30), rows("a", random=[-12, -8], stock=[-10, 10], ours=[30]))
    assert outcome.scores("stock").tolist() == [0, 0.5]
    assert outcome.scores("ours").tolist() == [1]


def test_without_an_optimum_the_best_run_of_any_side_is_the_top():
    late = reshaped("late", "CartPole-v1", 1000, SINGLE, dense_name="plain")
    outcome = Outcome.of(late, pd.concat([rows("late", random=[0], stock=[2]), rows("plain", dense=[4, 8])]))
    assert outcome.scores("stock").tolist() == [0.25]


def test_runs_of_another_length_do_not_count():
    outcome = Outcome.of(task("a"), pd.concat([rows("a", stock=[1]), rows("a", steps=500, stock=[2], ours=[2])]))
    assert {side: outcome.returns(side).tolist() for side in outcome.runs} == {"stock": [1]}


@pytest.mark.parametrize(("ours", "is_worse"), [([69], True), ([71], False), ([100, 30], True), ([95], False)])
def test_worse_means_by_more_than_a_tenth_of_the_range(ours, is_worse):
    assert Outcome.of(task("a", best=100), rows("a", random=[0], stock=[75, 85], ours=ours)).is_worse == is_worse


def test_the_interquartile_mean_is_scipys_trimmed_mean():
    scores = np.random.default_rng(0).normal(size=(12, 5))
    middle, low, high = interquartile_mean(list(scores))
    assert middle == pytest.approx(trim_mean(scores.ravel(), 0.25))
    assert low < middle < high


def test_more_seeds_give_a_task_no_more_weight():
    scores = list(np.random.default_rng(0).normal(size=(7, 5)))
    repeated = [np.tile(seeds, n_times) for seeds, n_times in zip(scores, (1, 2, 3, 7, 11, 13, 17), strict=True)]
    assert interquartile_mean(repeated)[0] == pytest.approx(interquartile_mean(scores)[0])


def test_the_interval_resamples_seeds_and_not_tasks():
    assert interquartile_mean([np.full(5, score) for score in (0, 0.2, 0.6, 1)]) == pytest.approx((0.4, 0.4, 0.4))


@pytest.fixture
def small_suite():
    tasks = [task("won", best=10), task("lost", best=10), task("kept", best=10, held_back=True)]
    won = rows("won", random=[0], stock=[4] * 5, ours=[9] * 10)
    lost = rows("lost", random=[0], stock=[8] * 15, ours=[5] * 15)
    return tasks, pd.concat([won, lost, rows("kept", random=[0], stock=[1], ours=[2])])


def test_the_report_names_faults_and_keeps_held_back_tasks_apart(small_suite):
    tuning, held_back = report.as_text(*small_suite).split("Held-back tasks")
    lines = [" ".join(line.split()) for line in tuning.splitlines()]
    assert "won 1K 0 10 0.90 (9) 0.40 (4) 10/5" in lines
    assert "lost 1K 0 10 0.50 (5) 0.80 (8) 15/15 WORSE" in lines
    assert "Ours: interquartile mean 0.70" in tuning and "Stock: interquartile mean 0.60" in tuning
    assert "of the range: lost." in tuning
    assert "Ours: interquartile mean 0.20" in held_back and "of the range: none." in held_back


def test_the_docs_get_the_tables_and_the_picture(small_suite, tmp_path):
    (tmp_path / "images").mkdir()
    page = tmp_path / "suite.md"
    page.write_text("Before\n<!-- tuning -->\nstale\n<!-- /tuning -->\nAfter\n<!-- held-back -->\n<!-- /held-back -->\n")
    report.write_docs({"quick": small_suite[0], "slow": []}, small_suite[1], tmp_path)
    tuning, held_back = page.read_text().split("After")
    assert "| won |" in tuning and "stale" not in tuning and "| kept |" in held_back
    assert (tmp_path / "images" / "suite.png").read_bytes().startswith(b"\x89PNG")


def test_imitation_is_compared_on_shared_seeds_and_an_unsolved_run_counts():
    default = rows("a", ours=[1, 1, 1, 1]).assign(steps_to_90=[100, 200, 300, 9000])
    ablated = rows("a", ours=[1, 1, 0]).assign(steps_to_90=[400, 500, np.inf], arguments=report.WITHOUT_IMITATION)
    assert report.imitation_table(pd.concat([default, ablated])).splitlines()[2:] == ["| a | 3 | 200 | 500 |"]
