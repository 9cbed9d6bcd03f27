"""Convert between the observations that the policy sees and raw ones, which do not go stale as VecNormalize learns."""

from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize, VecTransposeImage

from sb3_selfimitation.functional.observations import Observations, arrays_of


def _repeat_frames(array: np.ndarray, stack: Any) -> np.ndarray:
    return np.concatenate([array] * stack.n_stack, axis=stack.repeat_axis)


def running_statistics(normalizer: VecNormalize | None) -> list[RunningMeanStd]:
    """All that a VecNormalize learns."""
    if normalizer is None:
        return []
    return [normalizer.ret_rms, *(arrays_of(normalizer.obs_rms) if normalizer.norm_obs else [])]


class Normalization:
    """A view of an env's VecNormalize, through any frame stacking and transposing outside it.

    Without one, or behind another wrapper that changes the space, the policy's observations count as raw.
    """

    def __init__(self, env: VecEnv | None):
        self._outer: list[VecEnvWrapper] = []
        self._normalizer: VecNormalize | None = None
        while isinstance(env, VecEnvWrapper):
            if isinstance(env, VecNormalize):
                self._normalizer = env if env.norm_obs else None
                break
            if isinstance(env, VecFrameStack | VecTransposeImage):
                self._outer.insert(0, env)
            elif env.observation_space != env.venv.observation_space:
                break
            env = env.venv
        self.active = self._normalizer is not None

    def _in_policy_layout(self, array: np.ndarray, key: str | None) -> np.ndarray:
        for wrapper in self._outer:
            if isinstance(wrapper, VecFrameStack):
                stack = wrapper.stacked_obs
                array = _repeat_frames(array, stack if key is None else stack.sub_stacked_observations[key])
            elif (
                isinstance(wrapper, VecTransposeImage)
                and not wrapper.skip
                and (key is None or key in wrapper.image_space_keys)
            ):
                array = wrapper.transpose_image(array)
        return array

    def _convert(self, observations: Observations, to_raw: bool) -> Observations:
        normalizer = self._normalizer
        if normalizer is None:
            return observations

        def convert(array: np.ndarray, moments: Any, key: str | None) -> np.ndarray:
            mean = self._in_policy_layout(moments.mean, key)
            std = self._in_policy_layout(np.sqrt(moments.var + normalizer.epsilon), key)
            result = array * std + mean if to_raw else np.clip((array - mean) / std, -normalizer.clip_obs, normalizer.clip_obs)
            return result.astype(np.float32)

        if isinstance(normalizer.obs_rms, dict):
            return observations | {
                key: convert(observations[key], moments, key) for key, moments in normalizer.obs_rms.items()
            }
        return convert(observations, normalizer.obs_rms, None)

    def to_raw(self, observations: Observations) -> Observations:
        """Undo the normalisation, except its clipping."""
        return self._convert(observations, to_raw=True)

    def to_policy(self, observations: Observations) -> Observations:
        """Normalise by the current statistics."""
        return self._convert(observations, to_raw=False)

    def learn_from(self, raw: Observations) -> None:
        """Add these observations to the statistics, unless those are frozen."""
        normalizer = self._normalizer
        if normalizer is None or not normalizer.training:
            return
        by_key: dict[Any, Any] = normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {None: normalizer.obs_rms}
        for key, moments in by_key.items():
            array, shape = raw if key is None else raw[key], moments.mean.shape
            origins = self._in_policy_layout(np.arange(moments.mean.size).reshape(shape), key).ravel()
            columns = np.empty(moments.mean.size, int)
            columns[origins] = np.arange(len(origins))  # of stacked frames the last one stays, which is the newest
            moments.update(array.reshape(len(array), -1)[:, columns].reshape(-1, *shape).astype(np.float64))

    def latest_raw(self, latest: Observations) -> Observations:
        """The raw form of the observations that the env has just returned: exact, where VecNormalize still has them."""
        if self._normalizer is None or self._outer:
            return self.to_raw(latest)
        return self._normalizer.old_obs
