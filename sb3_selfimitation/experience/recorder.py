"""Record what SB3's rollout buffer leaves out, and stop at the first number that is not finite."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_selfimitation.experience.episodes import compact
from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.normalization import Normalization, running_statistics
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.functional.observations import Observations, arrays_of, map_obs, put, take

# A value that SB3 added to a larger float32 reward than this is lost to rounding.
_LARGEST_SEPARABLE_REWARD = 1e4


def _first_bad_env(values: Observations) -> int | None:
    for array in arrays_of(values):
        # One product screens the whole array. It can overflow, so a hit is checked in full.
        if array.dtype.kind == "f" and not math.isfinite(np.vdot(array, array)):
            bad = np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(1))
            if len(bad):
                return int(bad[0])
    return None


class Recorder:
    """Follows one rollout of an on-policy model. Make it as the rollout starts."""

    def __init__(self, model: OnPolicyAlgorithm):
        self._model, self._normalizer = model, model.get_vec_normalize_env()
        self.normalization = Normalization(model.get_env())
        self._starts = np.array(model._last_episode_starts, bool)
        self._step = 0
        self._finals: dict[tuple[int, int], Observations] = {}
        self._statistics = [(moments, moments.copy()) for moments in running_statistics(self._normalizer)]
        self._latest: Observations = model._last_obs
        self._check("observation", self._latest if self._normalizer is None else self._normalizer.old_obs)

        shape = model.rollout_buffer.rewards.shape
        self._rewards, self._seen_rewards = np.zeros(shape), np.zeros(shape, np.float32)
        self._dones, self._truncated = np.zeros(shape, bool), np.zeros(shape, bool)
        self._raw: Observations = None
        if self.normalization.active:  # else the rollout buffer has them
            self._latest = self.normalization.latest_raw(self._latest)
            self._raw = map_obs(compact, model.rollout_buffer.observations)

    def _check(self, what: str, values: Observations, env: int | None = None) -> None:
        bad = _first_bad_env(values)
        if bad is None:
            return
        for moments, earlier in self._statistics:  # VecNormalize has already averaged it in
            vars(moments).update(vars(earlier))
        self._model._last_obs = None
        raise ValueError(
            f"Env {bad if env is None else env} returned a NaN or infinite {what} at step {self._model.num_timesteps}. "
            "Training stopped before it reached any weight or stored episode."
        )

    def record(self, new_obs: Observations, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        step, normalizer = self._step, self._normalizer
        paid = rewards if normalizer is None else normalizer.old_reward
        self._check("reward", paid)
        self._check("observation", new_obs if normalizer is None else normalizer.old_obs)
        self._rewards[step], self._seen_rewards[step] = paid, rewards
        if self._raw is not None:
            put(self._raw, step, self._latest)
        self._latest = self.normalization.latest_raw(new_obs)
        if np.count_nonzero(dones):
            self._dones[step] = dones
            for env in np.flatnonzero(dones).tolist():
                if (final := infos[env].get("terminal_observation")) is not None:
                    final = map_obs(lambda array: np.array(array)[None], final)
                    self._check("observation", final, env)
                    self._finals[step, env] = take(self.normalization.to_raw(final), 0)
                    self._truncated[step, env] = infos[env].get("TimeLimit.truncated", False)
        self._step += 1

    def _executed_actions(self) -> np.ndarray:
        model, actions = self._model, self._model.rollout_buffer.actions
        space = model.action_space
        if not isinstance(space, spaces.Box):
            return actions
        shaped = actions.reshape(*actions.shape[:2], *space.shape)
        executed = (
            model.policy.unscale_action(shaped) if model.policy.squash_output else np.clip(shaped, space.low, space.high)
        )
        return executed.reshape(actions.shape)

    def _bootstraps(self) -> np.ndarray:
        """Read from the numbers that the algorithm left in its buffer, so that any kind of critic works."""
        buffer = self._model.rollout_buffer
        after_last_step = buffer.returns[-1:] - buffer.rewards[-1:]
        following = np.vstack([buffer.gamma * buffer.values[1:], after_last_step]) * ~self._dones
        bootstraps = following + (buffer.rewards - self._seen_rewards) * self._truncated
        rounded = np.abs(self._seen_rewards) > _LARGEST_SEPARABLE_REWARD
        rounded[:-1] &= self._dones[:-1]
        return np.where(rounded & (self._truncated | ~self._dones), buffer.gamma * buffer.values, bootstraps)

    def finish(self, encoder: Encoder) -> Rollout:
        """Call it once the rollout buffer is full and has its advantages."""
        buffer = self._model.rollout_buffer
        return Rollout(
            encoder=encoder,
            observations=buffer.observations if self._raw is None else self._raw,
            last_observations=self._latest,
            final_observations=self._finals,
            actions=self._executed_actions(),
            rewards=self._rewards,
            seen_rewards=self._seen_rewards,
            starts=self._starts,
            dones=self._dones,
            truncated=self._truncated,
            values=buffer.values,
            bootstraps=self._bootstraps(),
            gamma=buffer.gamma,
            gae_lambda=buffer.gae_lambda,
            action_masks=buffer.action_masks != 0 if hasattr(buffer, "action_masks") else None,
        )
