"""A grid over any states, so that visits can be counted."""

import numpy as np

from sb3_selfimitation.saving.state import Stateful

_MAX_SYMBOLS = 64  # a feature with no more values than this is a symbol, and each value is told apart
# The share of the steps that may cross into another cell of the other features' grid, and how many times faster than the
# slowest a feature may be before its cells are wider.
_COARSE, _FINE = (0.3, 1), (0.6, 3)


def _is_noise(after: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """Whether each column of ``after`` is unrelated to every column of ``causes``. Both vary."""
    after, causes = ((array - array.mean(0)) / (array.std(0) + 1e-30) for array in (after, causes))
    return np.abs(after.T @ causes).max(1, initial=0) < 5 * np.sqrt(len(after))


class Cells(Stateful):
    """It leaves out what no policy can steer: noise, clocks, and numbers that stay fixed through an episode.

    Continuous features are measured in their typical change per step, so units do not matter. Slow ones, such as
    positions, get finer cells than fast ones, such as joint speeds, of which any value is a few steps away.

    :param fine: Whether cells should be about a step wide, in every feature that is not much faster than the slowest
    """

    saved = ("origin", "density", "is_exact")

    def __init__(self, n_features: int, fine: bool = False):
        self._crossing_share, self._parity = _FINE if fine else _COARSE
        self.origin, self.density = np.zeros((2, n_features), np.float32)  # cells per unit
        self.is_exact = False  # whether states in one cell differ only in what is left out
        self._salt = np.random.default_rng(0).integers(1 << 20, size=(n_features, 2)).astype(np.float64)

    def fit(self, before: np.ndarray, actions: np.ndarray, after: np.ndarray, tolerance: float = 2) -> bool:
        """Lay the grid for a sample of steps. Returns False, and keeps the grid, if the new one is within that factor."""
        ordered = np.sort(after, axis=0)
        extent, gaps = ordered[-1] - ordered[0], np.diff(ordered, axis=0)
        distinct = gaps > 1e-4 * extent + 1e-6 * np.abs(ordered[-1])
        varies, whole = distinct.any(0), (np.abs(after - np.rint(after)) < 1e-3 * np.minimum(extent + (extent == 0), 1)).all(0)
        symbolic = distinct.sum(0) < _MAX_SYMBOLS
        changes = after - before
        strides = np.sqrt(np.mean(changes**2, axis=0, dtype=np.float64))
        fixed = ~whole & (strides <= 1e-4 * extent)
        clock = varies & (changes.std(0) < 0.01 * np.abs(changes.mean(0)))
        noise = (after != ordered[len(ordered) // 2]).sum(0) > 20  # of a rarer feature the sample tells too little
        noise[noise] = _is_noise(after[:, noise], np.hstack([before[:, varies], actions, actions**2]))
        used = ~(fixed | (noise & varies))
        if (used & varies & ~clock).any():
            used &= ~clock

        spacing = np.maximum(np.where(distinct, gaps, np.inf).min(0), extent / _MAX_SYMBOLS)
        origin = np.where(symbolic, np.where(whole, 0, ordered[0]), after.mean(0))
        density = np.where(used & symbolic, np.where(whole, 1, 1 / spacing), 0.0)
        if (smooth := used & ~symbolic).any():
            slowness = after[:, smooth].std(0) / strides[smooth].clip(1e-30)
            density[smooth] = np.minimum(self._parity * slowness / slowness.max(), 1) / strides[smooth].clip(1e-30)
            ends = [(states[:, smooth] - origin[smooth]) * density[smooth] for states in (before, after)]
            scale = 1.0
            while (np.rint(scale * ends[0]) != np.rint(scale * ends[1])).any(1).mean() > self._crossing_share:
                scale *= 0.8
            density[smooth] *= scale
        changed = (density > tolerance * self.density) | (self.density > tolerance * density)
        if self.density.any() and changed.mean() < 0.1:
            return False
        self.origin[:], self.density[:], self.is_exact = origin, density, not smooth.any()
        return True

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """A number for each state's cell."""
        coordinates = states - self.origin
        coordinates *= self.density
        np.clip(np.rint(coordinates, out=coordinates), -(1 << 16), 1 << 16, out=coordinates)
        low, high = np.moveaxis((coordinates @ self._salt).astype(np.int64), -1, 0)  # the sums are exact
        return low + (high << 26)
