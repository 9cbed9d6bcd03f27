"""Keeps a ``SelfImitationCallback`` from YAML beside each model that the Zoo saves, and restores it for ``-i``."""

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback

from sb3_selfimitation import SelfImitationCallback


def _beside(model_path: str) -> Path:
    """The name must not match ``rl_model_*_steps.zip``, by which the Zoo finds checkpoints."""
    return Path(f"{model_path.removesuffix('.zip')}.callback.zip")


class _SaveWithCheckpoints(BaseCallback):
    def __init__(self, callback: SelfImitationCallback, checkpoints: CheckpointCallback):
        super().__init__()
        self._callback, self._checkpoints = callback, checkpoints

    def _on_step(self) -> bool:
        if self._checkpoints.n_calls % self._checkpoints.save_freq == 0:
            self._callback.save(_beside(self._checkpoints._checkpoint_path(extension="zip")))
        return True


class _SaveWithBestModel(BaseCallback):
    def __init__(self, callback: SelfImitationCallback, evaluation: EvalCallback):
        super().__init__()
        self._callback, self._evaluation, self._best = callback, evaluation, -math.inf

    def _on_step(self) -> bool:
        if self._evaluation.best_mean_reward > self._best:
            self._best = self._evaluation.best_mean_reward
            self._callback.save(_beside(f"{self._evaluation.best_model_save_path}/best_model"))
        return True


def _position(manager: Any) -> int | None:
    return next((index for index, each in enumerate(manager.callbacks) if isinstance(each, SelfImitationCallback)), None)


def _restore(manager: Any, index: int) -> None:
    """As for the model, the arguments in the YAML replace the saved ones."""
    path, listed = _beside(manager.trained_agent), manager.specified_callbacks
    if not path.exists():
        warnings.warn(f"There is no {path}, so SelfImitationCallback starts with nothing learned", stacklevel=1)
        return
    print(f"Loading the callback from {path}")
    entry = listed[index] if isinstance(listed, list) else listed
    (kwargs,) = entry.values() if isinstance(entry, dict) else ({},)
    manager.callbacks[index] = type(manager.callbacks[index]).load(path, **kwargs)


def create_callbacks(original: Callable, manager: Any) -> None:
    original(manager)
    if (index := _position(manager)) is None:
        return
    if manager.continue_training:
        _restore(manager, index)
    callback = manager.callbacks[index]
    for other in list(manager.callbacks):
        if isinstance(other, CheckpointCallback):
            manager.callbacks.append(_SaveWithCheckpoints(callback, other))
        elif isinstance(other, EvalCallback) and other.best_model_save_path is not None:
            manager.callbacks.append(_SaveWithBestModel(callback, other))


def save_trained_model(original: Callable, manager: Any, model: Any) -> None:
    original(manager, model)
    if (index := _position(manager)) is not None:
        manager.callbacks[index].save(_beside(f"{manager.save_path}/{manager.env_name}"))
