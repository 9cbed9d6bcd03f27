"""Read a replay buffer in the order in which it was filled."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.functional.observations import arrays_of, take

_STEPS_AT_ONCE, _BYTES_AT_ONCE = 2048, 1 << 25


class ReplayReader:
    """A row is one step of all envs. Rows are numbered on and on, while the buffer wraps around."""

    def __init__(self, buffer: ReplayBuffer, encoder: Encoder):
        self.buffer, self._encoder = buffer, encoder
        self.end = buffer.pos + buffer.buffer_size * buffer.full
        self._gaps: dict[int, bool] = {}  # by row: whether it starts new episodes
        row_bytes = sum(array[0].nbytes for array in arrays_of(buffer.observations))
        self.rows_at_once = max(1, min(_STEPS_AT_ONCE // buffer.n_envs, _BYTES_AT_ONCE // row_bytes))

    @property
    def is_behind(self) -> bool:
        return self.buffer.pos != self.end % self.buffer.buffer_size

    def follows(self, buffer: ReplayBuffer) -> bool:
        """Whether it is the same buffer, and has not been emptied."""
        return buffer is self.buffer and buffer.size() >= min(self.end, buffer.buffer_size)

    def catch_up(self) -> None:
        self.end += (self.buffer.pos - self.end) % self.buffer.buffer_size

    @property
    def oldest(self) -> int:
        """With ``optimize_memory_usage``, the newest next observation has overwritten one more row."""
        return max(0, self.end - self.buffer.buffer_size + self.buffer.optimize_memory_usage)

    def places(self, start: int, stop: int) -> np.ndarray:
        """Where these rows are in the buffer's arrays."""
        return np.arange(start, stop) % self.buffer.buffer_size

    def mark_gap(self, starts_episodes: bool) -> None:
        """The next row will not follow from the last one."""
        self._gaps = {row: starts for row, starts in self._gaps.items() if row >= self.oldest} | {self.end: starts_episodes}

    def _breaks(self, start: int, stop: int) -> np.ndarray:
        """Which rows do not follow from the one before. A loaded buffer shows that only by its observations."""
        buffer, rows, before = self.buffer, self.places(start, stop), self.places(start - 1, stop - 1)
        breaks = np.zeros(len(rows), bool)
        if not buffer.optimize_memory_usage:
            going_on = buffer.dones[before] == 0
            for seen, expected in zip(arrays_of(buffer.observations), arrays_of(buffer.next_observations), strict=True):
                breaks |= ((seen[rows] != expected[before]).reshape(*going_on.shape, -1).any(-1) & going_on).any(-1)
        breaks[0] |= start == self.oldest
        breaks[[row - start for row in self._gaps.keys() & range(start, stop)]] = True
        return breaks

    def read(self, start: int, stop: int) -> Rollout:
        """These rows, with nothing in the fields that come from an on-policy critic."""
        buffer, rows, space = self.buffer, self.places(start, stop), self.buffer.action_space
        dones, breaks = buffer.dones[rows] != 0, self._breaks(start, stop)
        starts = (buffer.dones[rows - 1] != 0) & ~breaks[:, None]
        starts[0] |= start == 0 and not buffer.full
        for row in self._gaps.keys() & range(start, stop):
            starts[row - start] = self._gaps[row]
        if buffer.optimize_memory_usage:  # the next episode's first observation has overwritten the final one
            last, finals = take(buffer.observations, stop % buffer.buffer_size), {}
        else:
            last, cut = take(buffer.next_observations, rows[-1]), dones.copy()
            cut[:-1] |= breaks[1:, None]
            finals = {(row, env): take(buffer.next_observations, (rows[row], env)) for row, env in np.argwhere(cut).tolist()}
        actions, rewards, nothing = buffer.actions[rows], buffer.rewards[rows].astype(np.float64), np.zeros(dones.shape)
        if isinstance(space, spaces.Box):  # they are stored scaled to [-1, 1]
            actions = space.low.ravel() + (actions + 1) / 2 * (space.high - space.low).ravel()
        return Rollout(
            encoder=self._encoder,
            observations=take(buffer.observations, rows),
            last_observations=last,
            final_observations=finals,
            actions=actions,
            rewards=rewards,
            seen_rewards=rewards,
            starts=starts,
            dones=dones,
            truncated=dones & (buffer.timeouts[rows] != 0),
            values=nothing,
            bootstraps=nothing,
            log_probs=nothing,
            gamma=1.0,
            gae_lambda=1.0,
            gaps=tuple(np.flatnonzero(breaks).tolist()),
        )
