"""Learned state as builtins and arrays, so that saved files do not depend on this package's class names."""

from collections.abc import Mapping
from copy import deepcopy
from numbers import Number
from typing import Any, ClassVar

import numpy as np

FRESH = ...  # in a migrated state, stands for a part that the older format lacked, which stays as it was made


class StateMismatch(ValueError):
    """Saved state does not fit what it is loaded into."""


class Stateful:
    """Saves and restores its ``entries``, which by default are the attributes named in ``saved``."""

    saved: ClassVar[tuple[str, ...]] = ()
    growing: ClassVar[tuple[str, ...]] = ()  # the saved arrays whose number of rows varies

    def entries(self) -> dict[str, Any]:
        """By their names in a file. Numbers, lists and growing arrays must be attributes of the same name."""
        return {name: getattr(self, name) for name in self.saved}

    def state_dict(self) -> dict[str, Any]:
        return _plain(self.entries())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Raises ``StateMismatch``, and changes nothing, unless every entry has the right name, type and shape."""
        _check(self, state, type(self).__name__)
        _restore(self, state)


def _plain(value: Any) -> Any:
    if isinstance(value, Stateful):
        return value.state_dict()
    if isinstance(value, dict):
        return {name: _plain(part) for name, part in value.items()}
    return value.bit_generator.state if isinstance(value, np.random.Generator) else value


def _check(current: Any, state: Any, where: str, grows: bool = False) -> None:
    if state is FRESH:
        return
    if isinstance(current, Stateful | dict):
        entries = current if isinstance(current, dict) else current.entries()
        if not isinstance(state, Mapping) or state.keys() != entries.keys():
            found = sorted(state) if isinstance(state, Mapping) else f"a {type(state).__name__}"
            raise StateMismatch(f"The saved {where} should have the entries {sorted(entries)}, not {found}")
        for name, entry in entries.items():
            _check(entry, state[name], f"{where}.{name}", name in getattr(current, "growing", ()))
        return
    kinds: dict[type, Any] = {np.random.Generator: dict, Number: Number}
    kind = next((saved_as for own, saved_as in kinds.items() if isinstance(current, own)), type(current))
    if not isinstance(state, kind):
        raise StateMismatch(f"The saved {where} should be a {kind.__name__}, not a {type(state).__name__}")
    if kind is np.ndarray and (state.ndim, state.shape[grows:]) != (current.ndim, current.shape[grows:]):
        raise StateMismatch(f"The saved {where} has shape {state.shape}, but this model's has {current.shape}")


def _restore(owner: Stateful | dict, state: Mapping[str, Any]) -> None:
    for name, entry in (owner if isinstance(owner, dict) else owner.entries()).items():
        if state[name] is FRESH:
            continue
        if isinstance(entry, Stateful | dict):
            _restore(entry, state[name])
        elif isinstance(entry, np.random.Generator):
            entry.bit_generator.state = state[name]
        elif isinstance(entry, np.ndarray) and name not in getattr(owner, "growing", ()):
            entry[...] = state[name]  # in place: layers are views of their network's parameters
        else:  # what a tuple holds never changes, so its owners may share it
            setattr(owner, name, state[name] if isinstance(entry, tuple) else deepcopy(state[name]))
