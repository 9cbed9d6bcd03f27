import runpy
import sys
from argparse import Namespace

import pytest
from rl_zoo3.exp_manager import ExperimentManager


@pytest.fixture
def zoo(monkeypatch, capsys):
    """Runs a command in this process, which saves starting Python and torch each time."""

    def run(command, line):
        monkeypatch.setattr(sys, "argv", [command, *line.split()])
        runpy.run_module(f"rl_zoo3.{command}", run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def manager():
    def make(algo, env_id, **kwargs):
        return ExperimentManager(Namespace(), algo, env_id, "logs", eval_freq=0, verbose=0, device="cpu", **kwargs)

    return make


@pytest.fixture
def set_up(manager):
    return lambda algo, env_id, **kwargs: manager(algo, env_id, **kwargs).setup_experiment()[0]
