"""The CSV files of finished runs. Baselines have their own, since they outlive changes to our side."""

from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.run import append_row

OURS, BASELINES = "suite.csv", "suite-baselines.csv"
IDENTITY = ["task", "side", "arguments", "seed", "steps"]
COLUMNS = [*IDENTITY, "commit", "return", "steps_to_90", "regret", "cpu_seconds", "curve"]


def add(folder: Path, row: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    cells = {name: f"{value:.7g}" if isinstance(value, float) else value for name, value in row.items()}
    append_row(folder / (OURS if row["side"] == "ours" else BASELINES), dict.fromkeys(COLUMNS, "") | cells)


def read(folder: Path, baselines: Path) -> pd.DataFrame:
    """All rows of one folder, and the baselines of another."""
    paths = [folder / OURS, folder / BASELINES, baselines / BASELINES]
    frames = [
        pd.read_csv(path, dtype={"arguments": str, "commit": str}).fillna({"arguments": ""}) for path in paths if path.exists()
    ]
    return pd.concat(frames or [pd.DataFrame(columns=COLUMNS)], ignore_index=True).drop_duplicates(IDENTITY)
