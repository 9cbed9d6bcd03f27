"""How far an off-policy algorithm's rewards may depart from the paid ones."""

from typing import NamedTuple

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_selfimitation.credit.redistribution import Redistribution
from sb3_selfimitation.credit.timing import Timing

_FULL_TRUST, _LEVELS = 0.5, 4  # few levels, because each new one relabels the whole buffer
_MAX_FLAGS = 3


class Shares(NamedTuple):
    """From 0 to 1. Neither ever falls: returns that hardly differ any more cannot prove a model, but still need one.

    :param moved: The share of each payout that the model spreads
    :param proved: The share for which the model has earned that, by predicting payouts
    """

    moved: float = 0.0
    proved: float = 0.0


def lumps(timing: Timing, rewards: np.ndarray) -> np.ndarray:
    """Which rewards stand out as a payout for a whole episode."""
    return (timing.payouts(rewards, np.zeros(rewards.shape, bool)) != 0) & timing.at_ends


def raised(shares: Shares, credit: Redistribution, buffer: ReplayBuffer) -> Shares:
    """The shares after what the model and the buffer now show."""
    if not credit.mode or shares.proved == 1:
        return shares
    proved = max(shares.proved, int(_LEVELS * min(1.0, credit.trust / _FULL_TRUST)) / _LEVELS)
    if not credit.timing.at_ends:
        return Shares(max(shares.moved, proved), proved)
    ends = np.nonzero(buffer.dones[: buffer.size()])
    is_lump = lumps(credit.timing, buffer.rewards[ends])
    at_limits = np.count_nonzero(buffer.timeouts[ends][is_lump])
    sizes = np.unique(buffer.rewards[ends][is_lump])
    flags = len({f"{size:.2g}" for size in sizes[:: len(sizes) // 1000 + 1]}) <= _MAX_FLAGS
    if flags and not at_limits:  # a goal or a crash is paid at its own step
        return shares
    # A critic cannot see a time limit coming, so any model teaches it more than a lump there does.
    needed = not flags and at_limits > len(is_lump) / 2
    return Shares(max(shares.moved, proved, float(needed)), proved)
