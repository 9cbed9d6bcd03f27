"""Run what a table still lacks, through the Zoo's command, and add a row to its CSV file as each run ends.

python -m benchmarks.run episodic --jobs 2
"""

import argparse
import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock

import numpy as np
import pandas as pd

from benchmarks.tables import TABLES, Run

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"
N_CURVE_POINTS = 20
_WRITING = Lock()


def training_episodes(folder: Path) -> pd.DataFrame:
    """From all Monitor files, in the order in which they ended."""
    episodes = pd.concat(pd.read_csv(file, skiprows=1) for file in folder.glob("*monitor.csv")).sort_values("t", kind="stable")
    return episodes.assign(steps=episodes["l"].cumsum(), score=episodes.get("true_return", episodes["r"]))


def measure(run: Run) -> dict[str, float | str]:
    command = [sys.executable, "-m", "rl_zoo3.train", "--env", run.task, "--seed", str(run.seed), "-n", str(run.steps)]
    command += ["--num-threads", "1", "--eval-freq", "-1", "--verbose", "0", "--gym-packages", "benchmarks.tasks"]
    with tempfile.TemporaryDirectory() as logs:
        start = time.time()
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        subprocess.run(
            [*command, "-f", logs, *run.arguments], cwd=ROOT, env=environment, stdout=subprocess.DEVNULL, check=True
        )
        seconds = round(time.time() - start)
        (folder,) = Path(logs).glob("*/*_1")
        episodes = training_episodes(folder)
        scores = {"score": episodes["score"][-100:].mean()}
    recent = episodes["score"].rolling(100, min_periods=1).mean()
    curve = np.interp(np.linspace(0, run.steps, N_CURVE_POINTS + 1)[1:], episodes["steps"], recent)
    return {name: f"{value:.6g}" for name, value in scores.items()} | {
        "seconds": seconds,
        "curve": " ".join(f"{y:.4g}" for y in curve),
    }


def current_commit() -> str:
    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()

    if git("status", "--porcelain", "--untracked-files=no", "--", ".", ":!benchmarks/results", ":!docs"):
        sys.exit("Commit your changes first: each result names the commit that made it.")
    return git("rev-parse", "--short", "HEAD")


def append_row(path: Path, row: dict) -> None:
    with _WRITING, path.open("a", newline="") as file:
        writer = csv.DictWriter(file, row, lineterminator="\n")
        if file.tell() == 0:
            writer.writeheader()
        writer.writerow(row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--only", default="", help="a regular expression for '<task> <method> <seed>'")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, each on one thread")
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    path, commit = options.results / f"{options.table}.csv", current_commit()
    path.parent.mkdir(exist_ok=True)
    done = set(pd.read_csv(path)[["task", "method", "seed", "steps"]].itertuples(index=False)) if path.exists() else set()

    def complete(run: Run) -> None:
        name = f"{run.task} {run.method} {run.seed}"
        if (run.task, run.method, run.seed, run.steps) not in done and re.search(options.only, name):
            row = {"task": run.task, "method": run.method, "seed": run.seed, "steps": run.steps, "commit": commit} | measure(
                run
            )
            append_row(path, row)
            print(name, row["score"], f"({row['seconds']} s)", flush=True)

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(complete, TABLES[options.table]))


if __name__ == "__main__":
    main()
