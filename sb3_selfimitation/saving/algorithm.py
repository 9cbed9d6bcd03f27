"""``save`` and ``load`` for our algorithms."""

import difflib
import inspect
import zipfile
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv

from sb3_selfimitation.arguments import ArgumentError
from sb3_selfimitation.saving.bytecode import foreign_attributes, require_again
from sb3_selfimitation.saving.files import Location, append_state, atomic_write, locate, read_state


class SafeSaving(BaseAlgorithm):
    """Saves atomically, with a format version and the state that SB3's zip has no place for."""

    file_kind: ClassVar[str]

    @classmethod
    def _needed_for_setup(cls, state: dict[str, Any]) -> dict[str, Any]:
        """Attributes that decide the shapes of the extra state."""
        return {}

    def _extra_state(self) -> dict[str, Any]:
        return {}

    def _load_extra_state(self, state: dict[str, Any]) -> None:
        pass

    def save(self, path: Location, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save to a zip file. If that fails or is killed, an earlier file at ``path`` stays whole."""
        with atomic_write(path) as file:
            super().save(file, exclude, include)
            append_state(file, self.file_kind, self._extra_state())

    @classmethod
    def _refuse_unknown(cls, names: Iterable[str]) -> None:
        known = {
            name for base in cls.__mro__ for name in inspect.signature(vars(base).get("__init__", lambda: None)).parameters
        }
        for name in set(names) - known:
            hint = "".join(f" Did you mean `{match}`?" for match in difflib.get_close_matches(name, known, n=1))
            raise ArgumentError(f"`{name}` is not an argument of {cls.__name__}.{hint}")

    @classmethod
    def load(
        cls,
        path: Location,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load a saved model, as in SB3. Load only files that you trust: they can run code.

        :param kwargs: Arguments to change
        """
        state = read_state(path, cls.file_kind, kwargs)
        with zipfile.ZipFile(locate(path)) as archive:
            foreign = foreign_attributes(archive)
        cls._refuse_unknown(kwargs.keys() - foreign - {"n_envs", "observation_space", "action_space", "num_timesteps"})
        # SB3 unpickles what `custom_objects` lacks. It makes `lr_schedule` anew, from `learning_rate`.
        custom_objects = {name: kwargs[name] for name in foreign & kwargs.keys()} | (custom_objects or {})
        custom_objects.setdefault("lr_schedule", None)
        require_again(foreign, custom_objects, path)
        kwargs |= {} if state is None else cls._needed_for_setup(state)
        model = super().load(locate(path), env, device, custom_objects, print_system_info, force_reset, **kwargs)
        if state is not None:
            model._load_extra_state(state)
        return model
