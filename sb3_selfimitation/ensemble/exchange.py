"""What the ranks of a ``torchrun`` job tell each other. In a single process, each call just returns its argument."""

import atexit
import io
import os
import pickle
from functools import cache
from typing import Any

import numpy as np
import torch as th
import torch.distributed as dist


@cache
def _group() -> dist.ProcessGroup:
    """A group that nothing else refers to, so that its threads can end before Python does.

    Torch's own modules keep the default group alive. A thread of it that frees a tensor during shutdown aborts the process.
    """
    world: Any = dist.group.WORLD  # a new group would not inherit its timeout, and torch has no public way to read that
    group = dist.new_group(backend="gloo", timeout=world._get_backend(world._device_types[0]).options._timeout)
    assert isinstance(group, dist.ProcessGroup)
    atexit.register(_leave)
    return group


def _leave() -> None:
    _group.cache_clear()
    if dist.is_initialized():  # the script may have destroyed its groups itself
        dist.destroy_process_group()


class _HostPickler(pickle.Pickler):
    """Torch would pickle a tensor with its device, and the receiver would open the sender's GPU."""

    def reducer_override(self, value: Any) -> Any:
        return (th.from_numpy, (value.numpy(force=True),)) if isinstance(value, th.Tensor) else NotImplemented


def encode(value: Any) -> np.ndarray:
    """The bytes of a pickle in which all tensors are on the host."""
    file = io.BytesIO()
    _HostPickler(file).dump(value)
    return np.frombuffer(file.getbuffer(), np.uint8)


class Exchange:
    """Every rank must make the same calls in the same order. If one dies, the next call of the others raises."""

    def __init__(self) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and dist.is_torchelastic_launched() and not dist.is_initialized():
            dist.init_process_group("gloo")
        joined = dist.is_available() and dist.is_initialized()
        self.rank, self.n_ranks = (dist.get_rank(), dist.get_world_size()) if joined else (0, 1)
        self.bytes_sent = 0

    def share_of(self, n_agents: int) -> slice:
        """The agents of this rank."""
        if n_agents % self.n_ranks:
            raise ValueError(f"`n_agents` must be a multiple of the {self.n_ranks} ranks, not {n_agents}")
        return slice(self.rank * n_agents // self.n_ranks, (self.rank + 1) * n_agents // self.n_ranks)

    def concatenate(self, rows: np.ndarray) -> np.ndarray:
        """All ranks' rows, which must have one shape, in the order of the ranks."""
        if self.n_ranks == 1:
            return rows
        everyone = np.empty((self.n_ranks, *rows.shape), rows.dtype)
        dist.all_gather(list(th.from_numpy(everyone)), th.from_numpy(np.ascontiguousarray(rows)), _group())
        self.bytes_sent += rows.nbytes
        return everyone.reshape(-1, *rows.shape[1:])

    def collect(self, value: Any) -> list[Any]:
        """Each rank's value, which may be anything that pickles."""
        if self.n_ranks == 1:
            return [value]
        message = encode(value)
        sizes = self.concatenate(np.array([len(message)]))
        padded = self.concatenate(np.pad(message, (0, sizes.max() - len(message)))[None])
        return [pickle.loads(row[:size].tobytes()) for row, size in zip(padded, sizes, strict=True)]

    def broadcast(self, value: Any, source: int = 0) -> Any:
        """The value of one rank. What the others pass is ignored."""
        if self.n_ranks == 1:
            return value
        message = encode(value if self.rank == source else None)
        size = self.concatenate(np.array([len(message)]))[source]
        if self.rank == source:
            self.bytes_sent += message.nbytes
        else:
            message = np.empty(size, np.uint8)
        dist.broadcast(th.from_numpy(message), source, _group())
        return pickle.loads(message.tobytes())
