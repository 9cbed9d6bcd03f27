"""Check arguments, and read the strings that YAML makes of numbers, ``None`` and schedules."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from stable_baselines3.common.utils import LinearSchedule


class ArgumentError(ValueError, AssertionError):
    """A wrong argument. It is also an ``AssertionError``, which is what PPO raises for some of them."""


@dataclass(frozen=True)
class Rule:
    """``read`` returns the value in its proper type, or raises ``ValueError``. ``allowed`` is for the message."""

    allowed: str
    read: Callable[[Any], Any]

    def __call__(self, name: str, value: Any) -> Any:
        try:
            return self.read(from_text(value))
        except ValueError, TypeError:
            raise ArgumentError(f"`{name}` must be {self.allowed}, not {value!r}") from None


def from_text(value: Any) -> Any:
    """The number, truth value or None that a string spells, if it spells one. Anything else is returned as it is."""
    if not isinstance(value, str):
        return value
    words = {"none": None, "null": None, "true": True, "false": False}
    for kind in (int, float):
        with suppress(ValueError):
            return kind(value)
    return words.get(value.strip().lower(), value)


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError


def number(low: float = -math.inf, high: float = math.inf, exclusive: bool = False) -> Rule:
    def read(value: Any) -> float:
        _require(isinstance(value, Real) and not isinstance(value, bool))
        _require(low <= value <= high and not (exclusive and value == low))
        return float(value)

    if math.isfinite(high):
        return Rule(f"a number from {low:g} to {high:g}", read)
    return Rule("a number" if low == -math.inf else f"a number {'above' if exclusive else 'of at least'} {low:g}", read)


def integer(low: int) -> Rule:
    def read(value: Any) -> int:
        _require(number(low).read(value).is_integer())
        return int(value)

    return Rule(f"a whole number of at least {low}", read)


def flag() -> Rule:
    def read(value: Any) -> bool:
        _require(isinstance(value, bool | np.bool_) or value in (0, 1))
        return bool(value)

    return Rule("True or False", read)


def choice(*names: str) -> Rule:
    def read(value: Any) -> str:
        _require(isinstance(value, str) and value.lower() in names)
        return value.lower()

    return Rule("one of " + ", ".join(map(repr, names)), read)


def optional(rule: Rule) -> Rule:
    return Rule(f"None or {rule.allowed}", lambda value: None if value is None else rule.read(value))


def schedule(rule: Rule) -> Rule:
    """A constant, a function of the progress that remains, or the Zoo's ``lin_<start>``, which falls to zero."""

    def read(value: Any) -> Any:
        if isinstance(value, str) and value.startswith("lin_"):
            return LinearSchedule(rule.read(float(value.removeprefix("lin_"))), 0.0, 1.0)
        if callable(value):
            rule.read(float(value(1.0)))
            return value
        return rule.read(value)

    return Rule(f"{rule.allowed}, or a schedule of such numbers (a function, or 'lin_<start>')", read)


def check(values: Mapping[str, Any], rules: Mapping[str, Rule]) -> dict[str, Any]:
    """The checked values of the names that have a rule."""
    return {name: rule(name, values[name]) for name, rule in rules.items() if name in values}
