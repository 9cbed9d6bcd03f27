"""How many threads NumPy's matrix products may use."""

from contextlib import AbstractContextManager
from functools import cache

import torch as th
from threadpoolctl import ThreadpoolController

# Multiply-adds per pass through a network, above which a second thread or an accelerator gains more than it costs.
HEAVY_WORK = 30_000_000


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def blas_threads(work: int = 0) -> AbstractContextManager:
    """One thread for light work, since idle BLAS threads spin on the simulator's cores. Else as many as torch has."""
    return _blas().limit(limits=th.get_num_threads() if work > HEAVY_WORK else 1)
