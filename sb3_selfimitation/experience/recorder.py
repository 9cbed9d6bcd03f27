"""Record what SB3's rollout buffer leaves out, and stop at the first number that is not finite."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_selfimitation.experience.episodes import compact
from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.normalization import Normalization, running_statistics
from sb3_selfimitation.experience.paid import PaidRewards
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.functional.observations import Observations, arrays_of, map_obs, put, take

# A value that SB3 added to a larger float32 reward than this is lost to rounding.
LARGEST_SEPARABLE_REWARD = 1e4


def first_bad_env(values: Observations) -> int | None:
    """The first row that holds a NaN or an infinity."""
    for array in arrays_of(values):
        # One product screens the whole array. It can overflow, so a hit is checked in full.
        if array.dtype.kind == "f" and not math.isfinite(np.vdot(array, array)):
            bad = np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(1))
            if len(bad):
                return int(bad[0])
    return None


def usable_final(final: Observations, batch: Observations) -> bool:
    """Whether a terminal observation is finite, and like the others. PPO does not read it unless a time limit ended it."""
    if isinstance(batch, dict):
        return isinstance(final, dict) and all(key in final and usable_final(final[key], batch[key]) for key in batch)
    return not isinstance(final, dict) and np.shape(final) == batch.shape[1:] and bool(np.isfinite(final).all())


def is_recurrent(policy: Any) -> bool:
    return hasattr(policy, "lstm_actor")


class Recorder:
    """Follows one rollout of an on-policy model. Make it as the rollout starts."""

    def __init__(self, model: OnPolicyAlgorithm):
        self._model, normalizer = model, model.get_vec_normalize_env()
        self._averaging = normalizer if normalizer is not None and normalizer.norm_obs else None
        self.normalization = Normalization(model.get_env())
        self._starts = np.array(model._last_episode_starts, bool)
        self._step, self._gaps = 0, list[int]()
        self._finals: dict[tuple[int, int], Observations] = {}
        self._cut_off: dict[tuple[int, int], Observations] = {}  # as the policy saw them
        self._statistics = [(moments, moments.copy()) for moments in running_statistics(normalizer)]
        self._latest: Observations = model._last_obs
        self._check_observations(self._latest)

        shape = model.rollout_buffer.rewards.shape
        self._paid, self._given = PaidRewards(normalizer, shape), np.zeros(shape, np.float32)
        self._dones, self._truncated = np.zeros(shape, bool), np.zeros(shape, bool)
        self._raw: Observations = None
        if self.normalization.active:  # else the rollout buffer has them
            self._latest = self.normalization.latest_raw(self._latest)
            self._raw = map_obs(compact, model.rollout_buffer.observations)

    def _check(self, what: str, values: Observations, env: int | None = None) -> None:
        bad = first_bad_env(values)
        if bad is None:
            return
        for moments, earlier in self._statistics:  # VecNormalize has already averaged it in
            vars(moments).update(vars(earlier))
        self._model._last_obs = None
        raise ValueError(
            f"Env {bad if env is None else env} returned a NaN or infinite {what} at step {self._model.num_timesteps}. "
            "Training stopped before it reached any weight or stored episode."
        )

    def _check_observations(self, seen: Observations) -> None:
        if self._averaging is not None:  # first, because VecNormalize spreads one env's NaN to all
            self._check("observation", self._averaging.old_obs)
        self._check("observation", seen)

    def mark_gap(self) -> None:
        """The next step does not follow from the last one that was recorded."""
        self._gaps.append(self._step)

    def record(self, new_obs: Observations, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        step = self._step
        self._check("reward", self._paid.record(step, rewards))
        self._check_observations(new_obs)
        self._given[step] = rewards
        if self._raw is not None:
            put(self._raw, step, self._latest)
        self._latest = self.normalization.latest_raw(new_obs)
        if np.count_nonzero(dones):
            self._dones[step] = dones
            for env in np.flatnonzero(dones).tolist():
                if (final := infos[env].get("terminal_observation")) is not None:
                    self._record_final(env, final, new_obs, infos[env].get("TimeLimit.truncated", False))
        self._step += 1

    def _record_final(self, env: int, final: Observations, new_obs: Observations, truncated: bool) -> None:
        usable = usable_final(final, new_obs)
        if not (usable or truncated):
            return
        batch = map_obs(lambda array: np.array(array)[None], final)
        if not usable:
            self._check("observation", batch, env)
        self._truncated[self._step, env] = truncated
        if usable:
            self._finals[self._step, env] = take(self.normalization.to_raw(batch), 0)
        if usable and truncated:
            self._cut_off[self._step, env] = batch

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

    def _seen_rewards(self, policies: Sequence[Any]) -> np.ndarray:
        """The buffer's rewards, with every edit, but without the values that the algorithm added at time limits."""
        buffer = self._model.rollout_buffer
        seen = np.where(self._truncated, self._given, buffer.rewards)
        for index, policy in enumerate(policies):
            places = [place for place in self._cut_off if place[1] * len(policies) // buffer.n_envs == index]
            if not places or is_recurrent(policy):  # its state is gone, so a later edit counts as a part of the value
                continue
            finals = map_obs(lambda *arrays: np.concatenate(arrays), *(self._cut_off[place] for place in places))
            with th.no_grad():
                values = buffer.gamma * policy.predict_values(policy.obs_to_tensor(finals)[0]).cpu().numpy().ravel()
            at = tuple(zip(*places, strict=True))
            edits = buffer.rewards[at] - values - seen[at]
            seen[at] += edits * (np.abs(edits) > 1e-3 * (1 + np.abs(values)) + 1e-6 * np.abs(seen[at]))
        return seen

    def _bootstraps(self, seen: np.ndarray) -> np.ndarray:
        """Read from the numbers that the algorithm left in its buffer, so that any kind of critic works."""
        buffer = self._model.rollout_buffer
        after_last_step = buffer.returns[-1:] - buffer.rewards[-1:]
        following = np.vstack([buffer.gamma * buffer.values[1:], after_last_step]) * ~self._dones
        bootstraps = following + (buffer.rewards - seen) * self._truncated
        rounded = np.abs(seen) > LARGEST_SEPARABLE_REWARD
        rounded[:-1] &= self._dones[:-1]
        return np.where(rounded & (self._truncated | ~self._dones), buffer.gamma * buffer.values, bootstraps)

    def finish(self, encoder: Encoder, policies: Sequence[Any]) -> Rollout:
        """Call it once the rollout buffer is full and has its advantages.

        :param policies: They share the envs evenly, in order
        """
        buffer = self._model.rollout_buffer
        seen = self._seen_rewards(policies)
        self._check("reward", seen.T)
        starts = np.vstack([self._starts, self._dones[:-1]])
        starts[[gap for gap in self._gaps if gap]] = False
        return Rollout(
            encoder=encoder,
            observations=buffer.observations if self._raw is None else self._raw,
            last_observations=self._latest,
            final_observations=self._finals,
            actions=self._executed_actions(),
            rewards=self._paid.unscaled(seen),
            seen_rewards=seen,
            starts=starts,
            dones=self._dones,
            truncated=self._truncated,
            values=buffer.values,
            bootstraps=self._bootstraps(seen),
            log_probs=buffer.log_probs,
            gamma=buffer.gamma,
            gae_lambda=buffer.gae_lambda,
            action_masks=buffer.action_masks != 0 if hasattr(buffer, "action_masks") else None,
            gaps=tuple(self._gaps),
        )
