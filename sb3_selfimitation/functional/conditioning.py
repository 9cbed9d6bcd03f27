"""A scale for inputs that a first layer learns badly from."""

import numpy as np

_FLOOR = 0.05  # of the largest variance is added to each, so that no feature is blown up without bound


def input_scale(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """What to subtract from ``(samples, features)``, and to divide by. None unless they are mostly a constant.

    In a grid of symbols most cells show the usual thing. A layer then learns habits much faster than it learns to notice
    a door. After scaling, the liveliest feature varies as much as a fair bit, and rarer ones nearly so.
    """
    mean, variance = inputs.mean(0, dtype=np.float64), inputs.var(0, dtype=np.float64)
    if mean @ mean <= variance.sum():
        return None
    return mean, 2 * np.sqrt(variance + _FLOOR * max(variance.max(), (_FLOOR * np.abs(mean).max()) ** 2))
