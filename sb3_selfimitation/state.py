"""Learned state as builtins and arrays, so that saved files do not depend on this package's class names."""

from copy import deepcopy
from typing import Any, ClassVar

import numpy as np


class Stateful:
    """Saves and restores the attributes named in ``saved``."""

    saved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        state = {}
        for name in self.saved:
            value = getattr(self, name)
            if isinstance(value, Stateful):
                value = value.state_dict()
            elif isinstance(value, np.random.Generator):
                value = value.bit_generator.state
            state[name] = value
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.saved:
            current = getattr(self, name)
            if isinstance(current, Stateful):
                current.load_state_dict(state[name])
            elif isinstance(current, np.random.Generator):
                current.bit_generator.state = state[name]
            elif isinstance(current, np.ndarray) and current.shape == state[name].shape:
                current[...] = state[name]  # in place: layers are views of their network's parameters
            else:
                setattr(self, name, deepcopy(state[name]))
