"""A rollout as the env produced it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.steps import Steps
from sb3_selfimitation.functional.observations import Observations, map_obs, take


@dataclass
class Rollout:
    """Arrays are ``(steps, envs, ...)``. Observations are raw, and actions are the executed ones.

    :param last_observations: Those after the last step, ``(envs, ...)``
    :param final_observations: The last observation of each episode that ended, by step and env
    :param rewards: As the env paid them
    :param seen_rewards: As the algorithm got them, after any VecNormalize
    :param starts: Which envs began a new episode with the first step, ``(envs,)``
    :param values: From the policy's own critic
    :param bootstraps: The discounted value of what follows each step, from the same critic
    """

    encoder: Encoder
    observations: Observations
    last_observations: Observations
    final_observations: dict[tuple[int, int], Observations]
    actions: np.ndarray
    rewards: np.ndarray
    seen_rewards: np.ndarray
    starts: np.ndarray
    dones: np.ndarray
    truncated: np.ndarray
    values: np.ndarray
    bootstraps: np.ndarray
    gamma: float
    gae_lambda: float
    action_masks: np.ndarray | None = None

    @property
    def terminated(self) -> np.ndarray:
        return self.dones & ~self.truncated

    @cached_property
    def steps(self) -> Steps:
        n_steps, n_envs = self.dones.shape
        states = self.encoder.states(self.observations, n_steps, n_envs)
        next_states = np.concatenate([states[1:], self.encoder.states(self.last_observations, 1, n_envs)])
        next_states[self.dones] = states[self.dones]  # for envs that do not report their final observation
        if finals := self.final_observations:
            stacked = map_obs(lambda *arrays: np.stack(arrays), *finals.values())
            next_states[tuple(zip(*finals, strict=True))] = self.encoder.states(stacked, len(finals))
        starts = np.vstack([self.starts, self.dones[:-1]])
        return Steps(
            states, self.encoder.actions(self.actions), next_states, self.rewards, starts, self.dones, self.terminated
        )

    def columns(self, envs: slice) -> "Rollout":
        """The part that one agent played."""
        by_step = ("observations", "actions", "rewards", "seen_rewards", "dones", "truncated", "values", "bootstraps")
        finals = self.final_observations.items()
        return Rollout(
            encoder=self.encoder,
            last_observations=take(self.last_observations, envs),
            final_observations={(step, env - envs.start): obs for (step, env), obs in finals if envs.start <= env < envs.stop},
            starts=self.starts[envs],
            gamma=self.gamma,
            gae_lambda=self.gae_lambda,
            action_masks=None if self.action_masks is None else self.action_masks[:, envs],
            **{name: take(getattr(self, name), np.s_[:, envs]) for name in by_step},
        )
