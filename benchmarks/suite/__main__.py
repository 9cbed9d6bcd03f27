"""Run what the suite still lacks, and report. Each run adds a row to a CSV file as it ends.

python -m benchmarks.suite --jobs 2 --held-back
python -m benchmarks.suite --results /tmp/trial --seeds 0-2 --only 'lake|jobs' --set redistribute=False
"""

import argparse
import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch as th

from benchmarks.run import RESULTS, ROOT, current_commit
from benchmarks.suite import records, report
from benchmarks.suite.quick import QUICK
from benchmarks.suite.schedule import SIDES, missing_runs
from benchmarks.suite.slow import SLOW
from benchmarks.suite.training import Run, measure, spell
from benchmarks.suite.workers import in_forks

TIERS = {"quick": QUICK, "slow": SLOW}
FIRST_REPORTED_SEED = 100


def seed_range(text: str) -> range:
    first, _, last = text.partition("-")
    if not (seeds := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return seeds


def pattern(text: str) -> re.Pattern:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def assignment(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name, ast.literal_eval(value)
    except ValueError, SyntaxError:
        return name, value


def parse(command: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tier", choices=TIERS, default="quick")
    parser.add_argument("--only", type=pattern, default="", metavar="REGEX", help="the tasks whose name has a match")
    parser.add_argument("--held-back", action="store_true", help="include the held-back tasks")
    parser.add_argument("--sides", nargs="+", choices=SIDES, help="default: all, or only ours with --results")
    parser.add_argument("--seeds", type=seed_range, default="100-104", help="one, or a range (default: %(default)s)")
    parser.add_argument("--set", type=assignment, nargs="+", default=[], metavar="NAME=VALUE", help="arguments for our side")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, each on one thread")
    parser.add_argument("--results", type=Path, metavar="DIR", help="a scratch folder: needs no clean tree, writes no docs")
    parser.add_argument("--baselines", type=Path, default=RESULTS, metavar="DIR", help="where the kept baselines are")
    parser.add_argument("--report-only", action="store_true", help="run nothing")
    options = parser.parse_args(command)
    options.tasks = [
        task for task in TIERS[options.tier] if options.only.search(task.name) and (options.held_back or not task.held_back)
    ]
    if not options.tasks:
        parser.error(f"no task of the {options.tier} tier matches {options.only.pattern!r}; held-back tasks need --held-back")
    if options.seeds[0] < FIRST_REPORTED_SEED and not options.results:
        parser.error(f"seeds below {FIRST_REPORTED_SEED} are for tuning, and need a scratch folder: give --results")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not options.baselines.is_dir():
        parser.error(f"--baselines: {options.baselines} is no folder")
    return options


def scratch_commit() -> str:
    return subprocess.check_output(["git", "describe", "--always", "--dirty", "--exclude=*"], cwd=ROOT, text=True).strip()


def complete(runs: list[Run], folder: Path, commit: str, n_jobs: int) -> list[str]:
    """Gives the names of the runs that failed."""
    th.set_num_threads(1)
    # Whatever is imported before forking is imported once. Torch's first optimiser imports a great deal.
    th.optim.Adam([th.zeros(1, requires_grad=True)]).step()
    for package in {run.task.package for run in runs}:
        importlib.import_module(package)
    failed = []
    for count, (run, figures) in enumerate(in_forks(measure, runs, n_jobs), 1):
        name = f"{run.task.name} {run.side} {run.seed}"
        if figures is None:
            failed.append(name)
        else:
            records.add(folder, run.identity | {"commit": commit} | figures)
        outcome = "FAILED" if figures is None else f"{figures['return']:.4g} ({figures['cpu_seconds']} s)"
        print(f"[{count}/{len(runs)}] {name}: {outcome}", flush=True)
    return failed


def main(command: list[str] | None = None) -> None:
    options = parse(command)
    folder, arguments, failed = options.results or RESULTS, dict(options.set), []
    sides = options.sides or (["ours"] if options.results else SIDES)
    runs = missing_runs(options.tasks, sides, options.seeds, arguments, records.read(folder, options.baselines))
    if runs and not options.report_only:
        failed = complete(runs, folder, scratch_commit() if options.results else current_commit(), options.jobs)
    rows = records.read(folder, options.baselines)
    print(report.as_text(options.tasks, report.with_arguments(rows, spell(arguments))))
    if not options.results:
        report.write_docs(TIERS, rows, ROOT / "docs")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
