"""A rollout as the env produced it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.steps import Steps
from sb3_selfimitation.functional.observations import Observations, map_obs, take

FEATURES_AT_ONCE = 1 << 21  # a larger rollout is taken in parts, to bound memory
_BY_STEP = (
    "observations",
    "actions",
    "rewards",
    "seen_rewards",
    "starts",
    "dones",
    "truncated",
    "values",
    "bootstraps",
    "log_probs",
)


@dataclass
class Rollout:
    """Arrays are ``(steps, envs, ...)``. Observations are raw, and actions are the executed ones.

    :param last_observations: Those after the last step, ``(envs, ...)``
    :param final_observations: The last observation of each episode that ended, by step and env
    :param rewards: What the algorithm would learn from, less VecNormalize's scaling and clipping
    :param seen_rewards: The same with them
    :param starts: Which steps are known to begin an episode
    :param values: From the policy's own critic
    :param bootstraps: The discounted value of what follows each step, from the same critic
    :param gaps: The steps before which the envs were reset or went unrecorded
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
    log_probs: np.ndarray
    gamma: float
    gae_lambda: float
    action_masks: np.ndarray | None = None
    gaps: tuple[int, ...] = ()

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
        actions = self.encoder.actions(self.actions)
        return Steps(states, actions, next_states, self.rewards, self.starts, self.dones, self.terminated)

    def _window(self, steps: slice, envs: slice | np.ndarray) -> Rollout:
        column = {env: index for index, env in enumerate(np.arange(self.dones.shape[1])[envs].tolist())}
        last = self.last_observations if steps.stop == len(self.dones) else take(self.observations, steps.stop)
        return replace(
            self,
            last_observations=take(last, envs),
            final_observations={
                (step - steps.start, column[env]): final
                for (step, env), final in self.final_observations.items()
                if steps.start <= step < steps.stop and env in column
            },
            action_masks=None if self.action_masks is None else self.action_masks[steps, envs],
            gaps=tuple(step - steps.start for step in self.gaps if steps.start <= step < steps.stop),
            **{name: take(getattr(self, name), (steps, envs)) for name in _BY_STEP},
        )

    def columns(self, envs: slice | np.ndarray) -> Rollout:
        """The part that one agent played."""
        return self._window(slice(0, len(self.dones)), envs)

    def parts(self) -> Iterator[Rollout]:
        """Consecutive rollouts whose features are small enough to hold. A gap can only come before a part's first step."""
        n_steps, n_envs = self.dones.shape
        at_once = max(1, FEATURES_AT_ONCE // (n_envs * self.encoder.n_state_features))
        cuts = sorted({*range(0, n_steps, at_once), *self.gaps, n_steps})
        for start, stop in pairwise(cuts):
            yield self if len(cuts) == 2 else self._window(slice(start, stop), slice(0, n_envs))
