"""Independent agents beside the JS ensemble on the deceptive maze: where each agent ends up, and the kernel matrix."""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

from sb3_selfimitation import SVGDEnsemble
from sb3_selfimitation.plots import plot_kernel_matrix, plot_state_density

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
env = gym.make("DeceptiveMaze-v0", render_mode="rgb_array")
env.reset(seed=0)
background = env.render()


def play(agent, n_episodes=10):
    positions, total = [], 0.0
    for _ in range(n_episodes):
        (obs, _), ended = env.reset(), False
        while not ended:
            obs, reward, _, ended, _ = env.step(agent.predict(obs)[0])
            positions.append(obs)
            total += reward
    return np.array(positions), total / n_episodes


figure, rows = plt.subplots(2, 9, figsize=(16, 4.6), layout="constrained")
for row, kernel in zip(rows, ("independent", "js"), strict=True):
    ensemble = SVGDEnsemble("MlpPolicy", "DeceptiveMaze-v0", kernel=kernel, seed=0).learn(steps, progress_bar=True)
    for axes, agent in zip(row, ensemble.agents, strict=False):
        positions, score = play(agent)
        plot_state_density(axes, positions, (0, 1, 0, 1), background)
        axes.set_title(f"return {score:.0f}")
    row[0].set_ylabel(kernel, fontsize="x-large")
    plot_kernel_matrix(row[-1], ensemble.kernel_matrix)
    row[-1].set_title("JS kernel")
figure.savefig("maze.png", dpi=90)
print("saved maze.png")
