"""What the ranks of a ``torchrun`` job tell each other. In a single process, each call just returns its argument."""

import atexit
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
    group = dist.new_group(backend="gloo")
    assert isinstance(group, dist.ProcessGroup)
    atexit.register(_leave)
    return group


def _leave() -> None:
    _group.cache_clear()
    if dist.is_initialized():  # the script may have destroyed its groups itself
        dist.destroy_process_group()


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
        message = np.frombuffer(pickle.dumps(value), np.uint8)
        sizes = self.concatenate(np.array([len(message)]))
        padded = self.concatenate(np.pad(message, (0, sizes.max() - len(message)))[None])
        return [pickle.loads(row[:size].tobytes()) for row, size in zip(padded, sizes, strict=True)]
