"""Callbacks that take a part out of SIPPO, for the Zoo's ``callback`` key."""

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_selfimitation import SIPPO
from sb3_selfimitation.imitation.discriminator import Discriminator


class _Undecided(Discriminator):
    def best_logits(self, inputs: np.ndarray) -> np.ndarray:
        return np.zeros(inputs.shape[:-1], np.float32)

    def fit(self, best: np.ndarray, current: np.ndarray) -> dict[str, float]:
        return {}


class ConstantReward(BaseCallback):
    """Holds D at one half, so that the published imitation reward is log 2 at every step."""

    model: SIPPO

    def _init_callback(self) -> None:
        agent = self.model._agent
        agent.sources["imitation"].discriminator = _Undecided(1, agent.rng)

    def _on_step(self) -> bool:
        return True
