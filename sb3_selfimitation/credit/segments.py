"""Add up features and payouts over segments, which may span many rollouts."""

from typing import NamedTuple

import numpy as np

from sb3_selfimitation.credit.basis import CONSTANT
from sb3_selfimitation.experience.steps import Steps

REACH = 16  # about the steps over which GAE, at its usual settings, carries a reward back


class Closed(NamedTuple):
    """One row for each segment that was seen whole, in order of time.

    :param places: The steps and envs at which they closed
    :param first_states: In which they began
    :param sums: Of their features
    :param is_long: Which are longer than twice ``REACH``
    :param early_sums: For those, the sums without the last ``REACH`` steps
    """

    places: tuple[np.ndarray, ...]
    first_states: np.ndarray
    sums: np.ndarray
    payouts: np.ndarray
    is_long: np.ndarray
    early_sums: np.ndarray


class Segments:
    def __init__(self) -> None:
        self._open: dict[int, np.ndarray] = {}  # by env, its row so far: empty if a segment begins with its next step
        self._latest_features: np.ndarray | None = None

    def _rows(self, played: Steps, terms: np.ndarray, closes: np.ndarray) -> list[tuple[int, int, np.ndarray]]:
        n_states, found = played.states.shape[-1], []
        for env, closed in enumerate(closes.T):
            stops = np.flatnonzero(closed) + 1
            begins = np.append(0, stops[stops < len(closed)])
            rows = np.hstack([played.states[begins, env], np.add.reduceat(terms[:, env], begins)], dtype=np.float64)
            carried = np.zeros(0) if played.starts[0, env] else self._open.get(env)
            if carried is not None and len(carried):
                rows[0, :n_states] = carried[:n_states]
                rows[0, n_states:] += carried[n_states:]
            found += [(stop - 1, env, row) for stop, row in zip(stops.tolist(), rows, strict=False)][carried is None :]
            if carried is not None or len(stops):
                self._open[env] = np.zeros(0) if closed[-1] else rows[-1]
        return sorted(found, key=lambda segment: segment[0])

    def add(self, played: Steps, features: np.ndarray, payouts: np.ndarray, closes: np.ndarray) -> Closed:
        """Take ``(time, envs)`` steps that follow the last ones."""
        n_states = played.states.shape[-1]
        found = self._rows(played, np.concatenate([features, payouts[..., None]], axis=-1, dtype=np.float32), closes)
        steps, envs = (np.array([segment[axis] for segment in found], int) for axis in (0, 1))
        rows = np.array([segment[2] for segment in found]).reshape(len(found), n_states + features.shape[-1] + 1)
        sums, is_long = rows[:, n_states:-1], rows[:, n_states + CONSTANT] > 2 * REACH

        before = features[:0] if self._latest_features is None else self._latest_features
        early_sums = sums[is_long]
        for early, stop, env in zip(early_sums, steps[is_long] + 1, envs[is_long], strict=True):
            last = np.concatenate([before[:, env], features[max(0, stop - REACH) : stop, env]])[-REACH:]
            early[CONSTANT:] -= last[:, CONSTANT:].sum(0)
        self._latest_features = np.concatenate([before, features[-REACH:]])[-REACH:]
        return Closed((steps, envs), rows[:, :n_states], sums, rows[:, -1], is_long, early_sums)
