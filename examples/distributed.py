"""Run it with python, or split its agents among processes:

torchrun --standalone --nproc-per-node=2 examples/distributed.py
"""

import sys

from sb3_selfimitation import SVGDEnsemble

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
ensemble = SVGDEnsemble("MlpPolicy", "DeceptiveMaze-v0", n_agents=8, seed=0, verbose=1).learn(steps)
ensemble.save("maze_ensemble")  # only rank 0 writes
