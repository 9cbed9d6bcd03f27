"""Action masks in sb3-contrib's layout: each choice of an action has a run of columns, one for each of its values."""

from typing import Any

import numpy as np
from gymnasium import spaces


class MaskLayout:
    """Checks masks that come from an env or a user."""

    def __init__(self, space: spaces.Space):
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
        elif isinstance(space, spaces.MultiBinary):
            counts = np.full(spaces.flatdim(space), 2)
        else:
            raise ValueError(f"Action masks need Discrete, MultiDiscrete or MultiBinary actions, not {space}")
        self._space, self._starts, self.width = space, counts.cumsum() - counts, int(counts.sum())
        self.counts = counts

    def checked(self, masks: Any, row_name: str, n_rows: int | None = None) -> np.ndarray:
        """``(rows, width)`` booleans, which leave each row a legal action.

        :param row_name: What a row is, for the error
        """
        masks = np.asarray(masks, bool)
        if masks.size != (n_rows or masks.size // self.width or 1) * self.width:
            raise ValueError(
                f"Action masks for {self._space} must have {self.width} entries for each {row_name}, not shape {masks.shape}"
            )
        masks = masks.reshape(-1, self.width)
        possible = np.logical_or.reduceat(masks, self._starts, axis=1)
        if np.count_nonzero(possible) < possible.size:
            row, choice = np.argwhere(~possible)[0]
            part = f" for part {choice} of the action" if len(self._starts) > 1 else ""
            raise ValueError(
                f"The action mask of {row_name} {row} leaves no legal action{part}. "
                "End the episode there, or keep an action legal that does nothing."
            )
        return masks

    def allows(self, masks: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Whether each row's action is legal."""
        return np.take_along_axis(masks, self._starts + actions.astype(np.int64), axis=1).min(1)
