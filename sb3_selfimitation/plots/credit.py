"""What each step of an episode earned, beside what it was paid."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike


def plot_credit(axes: Axes, rewards: ArrayLike, credit: ArrayLike) -> None:
    """Two bars for each step.

    :param rewards: As the env paid them
    :param credit: What ``model.credit`` made of them
    """
    paid, earned = np.asarray(rewards, float), np.asarray(credit, float)
    if paid.ndim != 1 or paid.shape != earned.shape:
        raise ValueError(
            f"`rewards` and `credit` must each hold one number for each step, not the shapes {paid.shape} and {earned.shape}"
        )
    steps = np.arange(len(paid))
    # Lines keep their width, so that one step still shows among a thousand.
    axes.vlines(steps - 0.2, 0, paid, color="0.6", label="paid")
    axes.vlines(steps + 0.2, 0, earned, color="C3", label="credit")
    axes.set(xlabel="step", ylabel="reward")
    axes.legend(fontsize="small", loc="upper center")  # payouts are at the right
