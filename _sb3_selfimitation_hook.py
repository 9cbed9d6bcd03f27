"""Registers sb3-selfimitation with the RL Zoo, if and when a program imports the Zoo, which has no plugin mechanism.

A start-up file runs ``install`` in every interpreter, so this module imports nothing but ``sys``.
Set SB3_SELFIMITATION_NO_HOOK=1 to turn it off.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The Zoo's modules, and the function of sb3_selfimitation.zoo to call once each has been imported.
_REGISTRATIONS = {"rl_zoo3": "register_algorithms", "rl_zoo3.exp_manager": "register_manager"}


def _register(module_name: str) -> None:
    import os
    import warnings

    if os.environ.get("SB3_SELFIMITATION_NO_HOOK", "0") not in ("", "0"):
        return
    try:
        from sb3_selfimitation import zoo

        getattr(zoo, _REGISTRATIONS[module_name])()
    except Exception as error:  # the Zoo's own algorithms must go on working
        warnings.warn(f"sb3-selfimitation could not register with the RL Zoo: {error!r}", stacklevel=1)


class _Loader:
    def __init__(self, loader: Any):
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module.__name__)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _REGISTRATIONS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)) is not None:
                spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
