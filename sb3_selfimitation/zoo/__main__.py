"""``python -m sb3_selfimitation.zoo train ...``: the Zoo's commands, for installs that run no start-up file."""

import runpy
import subprocess
import sys
from typing import Any
from unittest.mock import patch

from sb3_selfimitation.zoo import register_algorithms, register_manager

COMMANDS = ("train", "enjoy", "record_video", "record_training")
_call = subprocess.call


def _call_through_us(command: Any, *args: Any, **kwargs: Any) -> int:
    """``record_training`` starts other Zoo commands, which would not know our algorithms."""
    for name in COMMANDS:
        if isinstance(command, list) and command[:3] == ["python", "-m", f"rl_zoo3.{name}"]:
            command = [sys.executable, "-m", "sb3_selfimitation.zoo", name, *command[3:]]
    return _call(command, *args, **kwargs)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(f"usage: python -m sb3_selfimitation.zoo {{{','.join(COMMANDS)}}} [the Zoo's arguments]")
    register_algorithms()
    register_manager()
    with patch("subprocess.call", _call_through_us):
        runpy.run_module(f"rl_zoo3.{sys.argv.pop(1)}", run_name="__main__", alter_sys=True)
