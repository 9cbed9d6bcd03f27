"""The suite's tables, for the terminal and for docs/suite.md, and its picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.report import figure, fill_tables, markdown
from benchmarks.suite.scores import Outcome, interquartile_mean
from benchmarks.suite.task import Task

SHOWN = ("ours", "stock", "set-up", "dense")
# bsuite counts a setting as solved if the mean regret of an episode is below this.
REGRET_LIMIT = 0.5
WITHOUT_IMITATION = "imitation_coef=0"
COLORS = {"stock": "tab:gray", "ours": "tab:blue"}


def outcomes_of(tasks: Sequence[Task], rows: pd.DataFrame, held_back: bool) -> list[Outcome]:
    return [outcome for task in tasks if task.held_back == held_back and (outcome := Outcome.of(task, rows)).runs]


def cell(outcome: Outcome, side: str) -> str:
    """The mean score, and in brackets the mean return."""
    if side not in outcome.runs:
        return ""
    score = f"{outcome.scores(side).mean():.2f} " if outcome.has_scores(side) else ""
    return f"{score}({figure(outcome.returns(side).mean())})"


def notes(outcome: Outcome) -> str:
    remarks = ["WORSE"] if outcome.is_worse else []
    sides = {side: outcome.runs[side] for side in ("ours", "stock") if side in outcome.runs}
    if sides and outcome.task.success is not None:
        medians = (f"{side} {figure(runs['steps_to_90'].median())}" for side, runs in sides.items())
        remarks.append(f"steps to 90%: {', '.join(medians)}")
    if sides and outcome.task.regret_episodes:
        remarks.append("regret: " + ", ".join(f"{side} {runs['regret'].mean():.2f}" for side, runs in sides.items()))
    return "; ".join(remarks)


def table(outcomes: Sequence[Outcome]) -> list[list[str]]:
    rows = [["Task", "Steps", "Random", "Best", *map(str.capitalize, SHOWN), "Seeds", "Notes"]]
    for outcome in outcomes:
        scale = ["" if np.isnan(value) else figure(value) for value in (outcome.floor, outcome.best)]
        seeds = "/".join(str(len(outcome.runs.get(side, ()))) for side in ("ours", "stock"))
        cells = [cell(outcome, side) for side in SHOWN]
        rows.append([outcome.task.name, f"{outcome.task.steps // 1000:,}K", *scale, *cells, seeds, notes(outcome)])
    return rows


def with_arguments(rows: pd.DataFrame, arguments: str) -> pd.DataFrame:
    """The baselines, and those of our runs that had these arguments."""
    return rows[(rows["side"] != "ours") | (rows["arguments"] == arguments)]


def imitation_table(rows: pd.DataFrame) -> str:
    """Median steps to 90% with imitation and without, on the seeds that both have run."""
    ours = rows[(rows["side"] == "ours") & rows["steps_to_90"].notna()]
    default, ablated = (ours[ours["arguments"] == arguments] for arguments in ("", WITHOUT_IMITATION))
    pairs = default.merge(ablated, on=["task", "seed", "steps"]).sort_values("task").groupby("task")
    cells = [["Task", "Seeds", "With imitation", "Without"]]
    for name, runs in pairs:
        cells.append([name, str(len(runs)), *(figure(runs[f"steps_to_90_{side}"].median()) for side in "xy")])
    return markdown(cells)


def summary(outcomes: Sequence[Outcome]) -> list[str]:
    """The sides are compared on the tasks that both have run."""
    sides = [side for side in ("ours", "stock") if any(outcome.has_scores(side) for outcome in outcomes)]
    shared, lines = [outcome for outcome in outcomes if outcome.has_scores(*sides)], []
    for side in sides if shared else ():
        middle, low, high = interquartile_mean([outcome.scores(side) for outcome in shared])
        seconds = sum(outcome.runs[side]["cpu_seconds"].mean() for outcome in shared)
        lines.append(
            f"{side.capitalize()}: interquartile mean {middle:.2f} ({low:.2f} to {high:.2f}) over {len(shared)} tasks, "
            f"{seconds:.0f} CPU seconds a seed."
        )
    if commits := sorted({commit for each in outcomes if "ours" in each.runs for commit in each.runs["ours"]["commit"]}):
        lines.append(f"Ours ran at {', '.join(commits)}.")
    if len(sides) == 2:
        worse = ", ".join(outcome.task.name for outcome in shared if outcome.is_worse)
        lines.append(f"Worse than stock by over a tenth of the range: {worse or 'none'}.")
    for side in SHOWN:
        regrets = [each.runs[side]["regret"].mean() for each in outcomes if each.task.regret_episodes and side in each.runs]
        if regrets:
            n_solved = sum(regret < REGRET_LIMIT for regret in regrets)
            lines.append(f"{side.capitalize()}: {n_solved} of {len(regrets)} umbrella settings meet bsuite's criterion.")
    return lines


def as_text(tasks: Sequence[Task], rows: pd.DataFrame) -> str:
    lines = []
    for title, held_back in (("Tuning tasks", False), ("Held-back tasks", True)):
        if outcomes := outcomes_of(tasks, rows, held_back):
            cells = table(outcomes)
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            lines += [
                "",
                f"{title}: score (return)",
                *("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells),
            ]
            lines += summary(outcomes)
    return "\n".join(lines) or "No results yet."


def draw(groups: Mapping[str, Sequence[Outcome]], path: Path) -> None:
    """A row for each task, with a large dot for each side's mean and small ones for its seeds."""
    heights = [len(outcomes) + 1 for outcomes in groups.values()]
    picture = Figure(figsize=(8, 1.2 + 0.23 * sum(heights)), layout="constrained")
    panels = picture.subplots(len(groups), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, outcomes) in zip(panels, groups.items(), strict=True):
        ranked = sorted(outcomes, key=lambda outcome: outcome.scores("ours").mean() - outcome.scores("stock").mean())
        places = np.arange(len(ranked))
        means = {side: [outcome.scores(side).mean() for outcome in ranked] for side in COLORS}
        axes.hlines(places, *means.values(), ["tab:red" if outcome.is_worse else "lightgray" for outcome in ranked], zorder=1)
        for side, color in COLORS.items():
            axes.scatter(means[side], places, 40, color, label=side)
            for place, outcome in enumerate(ranked):
                axes.plot(outcome.scores(side), np.full(len(outcome.runs[side]), place), ".", color=color, ms=4, alpha=0.5)
        axes.set(title=title, yticks=places, yticklabels=[outcome.task.name for outcome in ranked], ylim=(-1, len(ranked)))
        axes.grid(axis="x", alpha=0.3)
    panels[-1].set_xlabel("Score: 0 is random play, 1 the best known return")
    picture.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    picture.savefig(path, dpi=90)


def write_docs(tiers: Mapping[str, Sequence[Task]], rows: pd.DataFrame, docs: Path) -> None:
    imitation, rows = imitation_table(rows), with_arguments(rows, "")
    groups = {
        "tuning": outcomes_of(tiers["quick"], rows, held_back=False),
        "held-back": outcomes_of(tiers["quick"], rows, held_back=True),
        "slow": outcomes_of(tiers["slow"], rows, held_back=False),
    }
    tables = {
        name: "\n".join([markdown(table(outcomes)), "", *(f"- {line}" for line in summary(outcomes))])
        for name, outcomes in groups.items()
        if outcomes
    }
    compared = {
        f"{name.capitalize()} tasks": both
        for name, outcomes in groups.items()
        if (both := [outcome for outcome in outcomes if outcome.has_scores("ours", "stock")])
    }
    if compared:
        draw(compared, docs / "images" / "suite.png")
        tables["picture"] = "![Each task's score, ours against stock](images/suite.png)"
    fill_tables(docs / "suite.md", tables | {"imitation": imitation})
