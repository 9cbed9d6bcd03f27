"""Turn the CSV files into the tables of docs/results.md, and into learning curves.

python -m benchmarks.report

Each table goes between the lines ``<!-- name -->`` and ``<!-- /name -->``.
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.colors import TABLEAU_COLORS

from benchmarks.run import RESULTS, ROOT
from benchmarks.tables import LIGHT, POSTER, TABLES
from sb3_selfimitation.plots import plot_curves

DOCS = ROOT / "docs"


def figure(value: float) -> str:
    return "never" if np.isinf(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values: pd.Series) -> str:
    """The mean, the range over seeds, and their number."""
    if len(values) == 1:
        return f"{figure(values.mean())} (n=1)"
    return f"{figure(values.mean())} ({figure(values.min())} to {figure(values.max())}, n={len(values)})"


def markdown(rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def fill_tables(page: Path, tables: dict[str, str]) -> None:
    text = page.read_text()
    for name, table in tables.items():
        text = re.sub(f"(<!-- {name} -->\n).*?(<!-- /{name} -->)", rf"\g<1>{table}\n\g<2>", text, flags=re.DOTALL)
    page.write_text(text)


def in_order(name: str, results: pd.DataFrame) -> pd.DataFrame:
    order = pd.DataFrame([(run.task, run.method, run.seed, run.steps) for run in TABLES[name]], columns=results.columns[:4])
    return order.merge(results)


def learning_table(results: pd.DataFrame) -> str:
    rows = [["Task", "Steps", "Method", "Return"]]
    for (task, steps), of_task in results.groupby(["task", "steps"], sort=False):
        for method, runs in of_task.groupby("method", sort=False):
            rows.append([task, f"{steps / 1e6:g}M", method, spread(runs["score"])])
    return markdown(rows)


def shares_table(results: pd.DataFrame) -> str:
    """Each method's score over the published one, for the methods that ran on all four light tasks."""
    scores = results.pivot_table("score", "method", "task", sort=False)
    shares = pd.DataFrame({task: scores[f"Episodic{task}-v5"] / POSTER[task] for task in LIGHT}).dropna()
    shares["Mean"] = shares.mean(axis="columns")
    ranked = shares.sort_values("Mean", ascending=False).iterrows()
    return markdown([["Method", *shares.columns], *([str(method), *map("{:.2f}".format, row)] for method, row in ranked)])


def draw(name: str, results: pd.DataFrame) -> None:
    tasks = results.groupby(["task", "steps"], sort=False)
    n_columns = min(len(tasks), 2 if len(tasks) == 4 else 3)
    n_rows = -(-len(tasks) // n_columns)
    picture = plt.figure(figsize=(4.6 * n_columns, 3.2 * n_rows), layout="constrained")
    colors = dict(zip(results["method"].unique(), TABLEAU_COLORS, strict=False))
    for index, ((task, steps), of_task) in enumerate(tasks):
        curves = {}
        for method, runs in of_task.groupby("method", sort=False):
            values = [np.array(curve.split(), float) for curve in runs["curve"]]
            curves[method] = [(np.linspace(0, steps, len(run) + 1)[1:], run) for run in values]
        axes = picture.add_subplot(n_rows, n_columns, index + 1, title=task)
        axes.set_prop_cycle(color=[colors[method] for method in curves])
        plot_curves(axes, curves)
        axes.legend().remove()
    lines = [plt.Line2D([], [], color=color, label=method) for method, color in colors.items()]
    picture.legend(handles=lines, loc="outside lower center", ncols=len(lines), frameon=False)
    picture.savefig(DOCS / "images" / f"{name}.png", dpi=80)


def main() -> None:
    tables = {}
    for name in TABLES:
        path = RESULTS / f"{name}.csv"
        if path.exists() and len(results := in_order(name, pd.read_csv(path))):
            tables[name] = learning_table(results)
            if name == "episodic":
                draw(name, results)
                tables["shares"] = shares_table(results)
    fill_tables(DOCS / "results.md", tables)


if __name__ == "__main__":
    main()
