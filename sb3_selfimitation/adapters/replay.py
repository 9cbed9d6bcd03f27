"""Let an agent learn from a replay buffer's steps, and give the algorithm batches with our rewards."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_selfimitation.adapters.replay_labels import Labels
from sb3_selfimitation.adapters.replay_reader import ReplayReader
from sb3_selfimitation.adapters.replay_shares import Shares, raised
from sb3_selfimitation.credit.redistribution import Redistribution
from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.recorder import first_bad_env
from sb3_selfimitation.experience.rollout import Rollout

_CHUNK_STEPS = 512  # the agent learns from this many at a time


class ReplayAdapter:
    """Follows one replay buffer, and never writes into it.

    :param credit: None leaves the rewards as they were paid
    :param shares: Those that the model has reached so far
    :param is_new: Whether the agent has yet to learn from what the buffer already holds
    """

    def __init__(self, buffer: ReplayBuffer, encoder: Encoder, credit: Redistribution | None, shares: Shares, is_new: bool):
        self.buffer, self.reader, self._credit, self.shares = buffer, ReplayReader(buffer, encoder), credit, shares
        self._chunk_rows = max(1, min(_CHUNK_STEPS // buffer.n_envs, buffer.buffer_size // 2, self.reader.rows_at_once))
        self._observed = self.reader.oldest if is_new else self.reader.end
        self._labels: Labels | None = None
        self._ready, self._n_sampled = False, 0

    def unseen(self, all_of_them: bool = False) -> Iterator[Rollout]:
        """The rows that the agent has to learn from, once there are enough. It must do so before it asks for the next."""
        reader, self._ready = self.reader, self._ready and not self.reader.is_behind
        reader.catch_up()
        while reader.end - self._observed >= (1 if all_of_them else self._chunk_rows):
            start = max(self._observed, reader.oldest)
            self._observed = min(reader.end, start + reader.rows_at_once)
            rollout = reader.read(start, self._observed)
            for what, values in (("reward", rollout.rewards), ("observation", rollout.observations)):
                if first_bad_env(values) is not None:
                    raise ValueError(f"The replay buffer holds a NaN or infinite {what}")
            yield rollout
            if self._credit is not None:
                self.shares = raised(self.shares, self._credit, self.buffer)

    def prepare(self) -> bool:
        """Bring the labels up to date for the next batches. Returns whether there are any."""
        credit = self._credit
        if credit is None or not (self.shares.moved * credit.mode or credit.timing.at_ends):
            self._labels = None
            return False
        shares = self.shares if credit.mode else Shares()
        if self._labels is None or self._labels.shares != shares:
            self._labels = Labels(self.reader, credit, shares)
        self._labels.update(self._n_sampled)
        self._n_sampled, self._ready = 0, True
        return True

    def _with_labels(self, labels: Labels, read: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The buffer's own code draws the batch, so it sums n-step returns and normalises as it always does."""
        buffer, paid = self.buffer, (self.buffer.rewards, self.buffer.timeouts)
        try:
            buffer.rewards, buffer.timeouts = labels.rewards, labels.timeouts
            return read(*args, **kwargs)
        finally:
            buffer.rewards, buffer.timeouts = paid

    def sample(self, batch_size: int, *args: Any, **kwargs: Any) -> Any:
        buffer, labels = self.buffer, self._labels
        self._ready &= not self.reader.is_behind  # as in a later ``learn`` without the callback
        if labels is None or not self._ready:
            return buffer.sample(batch_size, *args, **kwargs)
        self._n_sampled += batch_size
        if not isinstance(buffer, HerReplayBuffer):
            return self._with_labels(labels, buffer.sample, batch_size, *args, **kwargs)
        try:  # the steps with other goals keep their own rewards
            vars(buffer)["_get_real_samples"] = partial(self._with_labels, labels, buffer._get_real_samples)
            return buffer.sample(batch_size, *args, **kwargs)
        finally:
            del vars(buffer)["_get_real_samples"]


class StandIn:
    """Takes the buffer's place in the model while it learns. It is that buffer in all but ``sample``, even to pickle."""

    def __init__(self, adapter: ReplayAdapter):
        vars(self).update(stock=adapter.buffer, sample=adapter.sample)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.stock)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stock, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.stock, name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.stock.__reduce_ex__(protocol)


def stock_buffer(buffer: Any) -> ReplayBuffer:
    return buffer.stock if type(buffer) is StandIn else buffer
