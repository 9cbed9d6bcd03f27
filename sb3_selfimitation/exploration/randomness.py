"""How much of its randomness a policy has left."""

import numpy as np
from gymnasium import spaces

from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.saving.state import Stateful

_MOST_SURPRISE = 100


class Randomness(Stateful):
    """The entropy of discrete actions, as a share of the most that it has been. Cloning keeps a Gaussian's noise anyway."""

    saved = ("entropy", "most")

    def __init__(self, action_space: spaces.Space):
        self._discrete = not isinstance(action_space, spaces.Box)
        self.entropy, self.most = Moments(1, memory=256), 0.0

    def update(self, log_probs: np.ndarray) -> None:
        self.entropy.update(-log_probs)
        self.most = max(self.most, float(self.entropy.mean[0]))

    def surprise(self, log_probs: np.ndarray) -> np.ndarray:
        """How many times less likely each discrete action was than in uniform play.

        As a bonus, it pulls an action up just as hard however rare that has become. An entropy bonus lets go of it.
        """
        return np.exp(np.minimum(-log_probs - self.most, np.log(_MOST_SURPRISE))) * self._discrete

    @property
    def share(self) -> float:
        return float(self.entropy.mean[0]) / self.most if self._discrete and self.most > 0 else 1.0
