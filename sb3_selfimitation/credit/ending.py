"""The last reward of each episode, apart from the others."""

import numpy as np

from sb3_selfimitation.experience.steps import RewardSource, Steps


class Ending(RewardSource):
    """Where all other rewards are noise, a critic of this one alone finds the step that decided it, however early."""

    metric = "ending_reward"

    def observe(self, steps: Steps) -> dict[str, float]:
        return {}

    def rewards(self, steps: Steps) -> np.ndarray:
        return steps.rewards * steps.dones
