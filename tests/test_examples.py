import re
import runpy
import sys
from pathlib import Path

import pytest
from tasks import TORCHRUN, python

from sb3_selfimitation import SVGDEnsemble

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("name", "least"), [("quick_start", 300), ("own_sparse_env", 0.8), ("maskable_ppo", 8), ("export_to_ppo", 200)]
)
def test_it_learns(run, name, least):
    assert float(run(name).split()[-1]) > least


@pytest.mark.parametrize(("name", "steps"), [("demo", "5000"), ("maze", "1"), ("solutions", "1")])
def test_it_draws(run, name, steps):
    run(name, steps)
    assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_credit_finds_the_key(run):
    step, credit = re.search(r"step +(\d+): +(\S+)", run("credit", "30000")).groups()
    assert int(step) == 0 and float(credit) > 8
    assert Path("credit.png").read_bytes().startswith(b"\x89PNG")


def test_torchrun():
    python(*TORCHRUN, ROOT / "examples" / "distributed.py", 1)
    assert SVGDEnsemble.load("maze_ensemble").num_timesteps == 2048


def test_the_readmes_example():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1], names)
    assert names["model"].best_episodes[0]["total_reward"] > 200
