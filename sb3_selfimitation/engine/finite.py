"""No update leaves a weight, or an optimiser's state, that is not finite."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch as th
from stable_baselines3.common.policies import BasePolicy


def warn_not_finite(what_was_done: str) -> None:
    warnings.warn(
        f"{what_was_done}, because it was not finite. Look for huge observations or rewards, or too high a learning rate.",
        RuntimeWarning,
        stacklevel=2,
    )


def _tensors(policy: BasePolicy) -> list[th.Tensor]:
    states = (value for state in policy.optimizer.state.values() for value in state.values())
    return [part for part in (*policy.parameters(), *policy.buffers(), *states) if th.is_tensor(part)]


@contextmanager
def undone_unless_finite(policies: Sequence[BasePolicy]) -> Iterator[None]:
    """Put back each policy, and its optimiser, in which a tensor stops being finite. Also after an exception."""
    states = [{weights: dict(state) for weights, state in policy.optimizer.state.items()} for policy in policies]
    copies = [{part: part.detach().clone() for part in _tensors(policy)} for policy in policies]
    try:
        yield
    finally:
        for policy, state, before in zip(policies, states, copies, strict=True):
            broken = [part for part in _tensors(policy) if not _is_finite(part)]
            if any(part not in before or _is_finite(before[part]) for part in broken):  # a mask may be infinite by design
                for part, copy in before.items():
                    part.detach().copy_(copy)
                policy.optimizer.state.clear()
                policy.optimizer.state.update(state)
                warn_not_finite("An update was undone")


def _is_finite(tensor: th.Tensor) -> bool:
    return bool(tensor.detach().sum().isfinite() or tensor.isfinite().all())  # the sum is quicker, but can overflow
