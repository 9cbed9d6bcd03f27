"""Cut rollouts into whole episodes, within a memory limit."""

from typing import TypedDict

import numpy as np

from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.functional.observations import Observations, arrays_of, map_obs, take

STORAGE_BYTES = 4 << 30  # for the best episodes and the unfinished ones of one model
MAX_STORED_STEPS = 200_000  # per episode


class _Masked(TypedDict, total=False):
    action_masks: np.ndarray  # only from a maskable algorithm


class Episode(_Masked):
    """One row per stored step: every step, or every ``stride``-th of an episode that passed the limit."""

    observations: Observations
    actions: np.ndarray
    rewards: np.ndarray
    total_reward: float
    length: int
    stride: int


def compact(array: np.ndarray) -> np.ndarray:
    """A copy in at most single precision. A view would keep the whole rollout alive."""
    return array.astype(np.float32 if array.dtype == np.float64 else array.dtype)


class GrowingEpisode:
    """Past its limit it drops every other step, so what it holds stays an even sample of the whole episode."""

    def __init__(self, max_bytes: int):
        self._max_bytes = max_bytes
        self._pieces: list[list[Observations]] = []  # observations, actions, rewards and any masks
        self._n_owned = 0  # the pieces after these are views of a rollout
        self.total_reward, self.length, self.stride = 0.0, 0, 1

    def detach(self) -> None:
        """Copy what it holds, before the rollout is overwritten. Most episodes end and are dropped without that."""
        for piece in self._pieces[self._n_owned :]:
            piece[:] = [map_obs(compact, piece[0]), *(array.copy() for array in piece[1:])]
        self._n_owned = len(self._pieces)

    def _merged(self) -> list[Observations]:
        self.detach()
        return [map_obs(lambda *parts: np.concatenate(parts), *column) for column in zip(*self._pieces, strict=True)]

    def extend(self, observations: Observations, actions: np.ndarray, rewards: np.ndarray, *masks: np.ndarray) -> None:
        kept = slice(-self.length % self.stride, None, self.stride)
        self._pieces.append([take(part, kept) for part in (observations, actions, rewards, *masks)])
        self.total_reward += float(rewards.sum())
        self.length += len(rewards)
        step_bytes = sum(min(array.itemsize, 4) * array[0].size for array in arrays_of(observations))
        step_bytes += sum(array[0].nbytes for array in (actions, rewards, *masks))
        while -(-self.length // self.stride) > max(1, min(MAX_STORED_STEPS, self._max_bytes // step_bytes)):
            halved = [map_obs(lambda array: array[::2].copy(), part) for part in self._merged()]
            self._pieces, self._n_owned, self.stride = [halved], 1, 2 * self.stride

    def finish(self) -> Episode:
        observations, actions, rewards, *masks = self._merged()
        episode = Episode(
            observations=observations,
            actions=actions,
            rewards=rewards,
            total_reward=self.total_reward,
            length=self.length,
            stride=self.stride,
        )
        if masks:
            episode["action_masks"] = masks[0]
        return episode


class EpisodeAssembler:
    """Carries unfinished episodes from one rollout to the next. One whose start it did not see is ignored."""

    def __init__(self) -> None:
        self._unfinished: dict[int, GrowingEpisode] = {}

    def add(self, rollout: Rollout, max_bytes: int) -> list[GrowingEpisode]:
        """The episodes that ended, in order of time.

        :param max_bytes: The limit for each episode
        """
        ended = []
        for env, dones in enumerate(rollout.dones.T):
            episode = GrowingEpisode(max_bytes) if rollout.starts[0, env] else self._unfinished.get(env)
            self._unfinished.pop(env, None)
            start = 0
            for stop in sorted({*(np.flatnonzero(dones) + 1).tolist(), len(dones)}):
                if episode is not None:
                    steps = np.s_[start:stop, env]
                    masks = [] if rollout.action_masks is None else [rollout.action_masks[steps]]
                    episode.extend(take(rollout.observations, steps), rollout.actions[steps], rollout.rewards[steps], *masks)
                    if dones[stop - 1]:
                        ended.append((stop, episode))
                    else:
                        episode.detach()
                        self._unfinished[env] = episode
                episode, start = GrowingEpisode(max_bytes), stop
        return [episode for _, episode in sorted(ended, key=lambda pair: pair[0])]
