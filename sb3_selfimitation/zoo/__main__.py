"""``python -m sb3_selfimitation.zoo train ...``: the Zoo's commands, for installs that run no start-up file."""

import runpy
import sys

from sb3_selfimitation.zoo import register_algorithms, register_manager

COMMANDS = ("train", "enjoy", "record_video", "record_training")

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(f"usage: python -m sb3_selfimitation.zoo {{{','.join(COMMANDS)}}} [the Zoo's arguments]")
    register_algorithms()
    register_manager()
    runpy.run_module(f"rl_zoo3.{sys.argv.pop(1)}", run_name="__main__", alter_sys=True)
