"""Reward streams: a reward per step, a critic, an advantage by GAE, and a weight in the mix."""

import numpy as np

from sb3_selfimitation.engine.mlp import Perceptron
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.functional.advantages import gae
from sb3_selfimitation.saving.state import Stateful

GAMMA, GAE_LAMBDA = 0.99, 0.95
SCALE_MEMORY = 256  # steps: any usual PPO rollout sets its own scale, and A2C's few steps are averaged
_AGREEMENT_MEMORY = 4096  # steps
_ENDINGS_MEMORY = 100
_CRITIC_BATCH, _CRITIC_EPOCHS = 256, 4


class AdvantageScale(Stateful):
    """The running size of a stream's advantages, which makes streams comparable."""

    saved = ("moments",)

    def __init__(self) -> None:
        self.moments = Moments(1, SCALE_MEMORY)

    def __call__(self, advantages: np.ndarray) -> float:
        self.moments.update(advantages)
        return float(np.sqrt(self.moments.variance[0])) + 1e-8


class Stream(Stateful):
    """The critic of a reward that we make up.

    A reward that is mostly positive pays the agent to put off the episode's end, and a negative one pays it to die.
    So rewards are centred on the policy's own mean, which makes ending worth as much as going on as usual.

    :param centered: If False, rewards are taken as they are
    """

    saved = ("critic", "reward_moments", "scale", "products", "endings")

    def __init__(self, n_state_features: int, rng: np.random.Generator, centered: bool = True):
        self.critic = Perceptron(n_state_features, 1, rng)
        self.reward_moments, self.scale = Moments(1, 8 * SCALE_MEMORY), AdvantageScale()
        self._rng, self._centered = rng, centered
        self.products = Moments(1, _AGREEMENT_MEMORY)
        self.endings = Moments(2, _ENDINGS_MEMORY)  # the last rewards of episodes, and what the critic missed of them

    def compare(self, advantages: np.ndarray, env_advantages: np.ndarray) -> None:
        own, env = (array - array.mean() for array in (advantages, env_advantages))
        self.products.update(own * env / (own.std() * env.std() + 1e-30))

    @property
    def agreement(self) -> float:
        """The correlation of its advantages with the env's."""
        return float(self.products.mean[0])

    @property
    def foresight(self) -> float:
        """The share of the variance in episodes' last rewards that the critic sees coming."""
        paid, missed = self.endings.variance.tolist()
        return 1 - missed / paid if paid else 0.0

    def advantages(self, rewards: np.ndarray, states: np.ndarray, next_states: np.ndarray, rollout: Rollout) -> np.ndarray:
        """Advantages of unit scale. It also trains the critic. States are standardised."""
        if self._centered:
            self.reward_moments.update(rewards)
            rewards = (rewards - self.reward_moments.mean) / self.reward_moments.std
        rewards = rewards * (3 * (1 - GAMMA))  # values of about unit size
        values = self.critic(states)[..., 0]
        bootstraps = GAMMA * self.critic(next_states)[..., 0] * ~rollout.terminated
        advantages = gae(rewards, values, bootstraps, rollout.dones, GAMMA * GAE_LAMBDA)
        if rollout.dones.any():
            self.endings.update(np.stack([rewards, rewards - values], axis=-1)[rollout.dones])

        inputs, targets = states.reshape(values.size, -1), (values + advantages).reshape(-1, 1)
        for _ in range(_CRITIC_EPOCHS):
            for rows in np.array_split(self._rng.permutation(values.size), -(-values.size // _CRITIC_BATCH)):
                self.critic.descend(self.critic(inputs[rows]) - targets[rows])
        return advantages / self.scale(advantages)
