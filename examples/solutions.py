"""Four goals that are nearly as good as each other. The ensemble keeps a policy for each."""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt

from sb3_selfimitation import SVGDEnsemble
from sb3_selfimitation.plots import plot_solutions

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 600_000
ensemble = SVGDEnsemble("MlpPolicy", "FourGoals-v0", seed=0).learn(steps, progress_bar=True)
for index, agent in enumerate(ensemble.solutions):
    agent.export_ppo(f"solution_{index}")

env = gym.make("FourGoals-v0", render_mode="rgb_array")
figure, axes = plt.subplots(figsize=(4.5, 4.5), layout="constrained")
axes.imshow(env.unwrapped.render(), extent=(0, 1, 0, 1), alpha=0.4)
plot_solutions(axes, ensemble.solutions, env)
figure.savefig("solutions.png", dpi=90)
print(f"saved solutions.png and {len(ensemble.solutions)} policies")
