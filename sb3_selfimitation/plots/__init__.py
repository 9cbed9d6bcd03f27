"""Learning curves, credit, state densities and kernel matrices. Each function draws on the axes that it is given."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from sb3_selfimitation.plots.credit import plot_credit
from sb3_selfimitation.plots.solutions import plot_solutions

__all__ = ["plot_credit", "plot_curves", "plot_kernel_matrix", "plot_solutions", "plot_state_density"]


def plot_curves(axes: Axes, curves: Mapping[str, Sequence[tuple[np.ndarray, np.ndarray]]]) -> None:
    """The mean over runs for each label, in a band from the worst run to the best.

    :param curves: Each run's steps and returns, by label
    """
    for label, runs in curves.items():
        grid = np.linspace(max(steps[0] for steps, _ in runs), min(steps[-1] for steps, _ in runs), 100)
        returns = np.array([np.interp(grid, steps, values) for steps, values in runs])
        (line,) = axes.plot(grid, returns.mean(0), label=label)
        axes.fill_between(grid, returns.min(0), returns.max(0), color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set(xlabel="steps", ylabel="return")
    axes.ticklabel_format(axis="x", scilimits=(0, 4))
    axes.legend(fontsize="small")


def plot_state_density(
    axes: Axes, points: np.ndarray, extent: tuple[float, float, float, float], background: np.ndarray | None = None
) -> None:
    """How often each place was visited, on a log scale.

    :param points: ``(n, 2)``
    :param extent: ``(x_min, x_max, y_min, y_max)``
    :param background: An image of the same area, such as the env's rendering
    """
    if background is not None:
        axes.imshow(background, extent=extent)
    counts, _, _ = np.histogram2d(points[:, 0], points[:, 1], bins=50, range=(extent[:2], extent[2:]))
    axes.imshow(np.ma.masked_equal(counts.T, 0), extent=extent, origin="lower", norm=LogNorm(), cmap="plasma", alpha=0.8)
    axes.set(xticks=[], yticks=[])


def plot_kernel_matrix(axes: Axes, kernel: np.ndarray) -> None:
    """1, for agents that are alike, is bright."""
    image = axes.imshow(kernel, vmin=0, vmax=1)
    axes.set(xticks=range(len(kernel)), yticks=range(len(kernel)))
    axes.figure.colorbar(image, ax=axes, fraction=0.046)
