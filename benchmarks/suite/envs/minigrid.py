"""MiniGrid's tasks, mostly in EnvPool's implementation, which is several times as fast."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from sb3_selfimitation.envs.minigrid import OneHotView, one_hot_view


def door_key_features(views: np.ndarray) -> np.ndarray:
    """Each cell says whether it is a wall, door, key or goal, and whether it is locked."""
    cells = np.concatenate([views[..., :1] == (2, 4, 5, 8), views[..., 2:] == 2], axis=-1)
    return cells.reshape(len(views), -1).astype(np.float32)


class MiniGridPool(VecEnv):
    """EnvPool takes its seed once, here. ``seed()`` has no effect."""

    def __init__(self, name: str, n_envs: int, seed: int, encode: Callable[[np.ndarray], np.ndarray], **config: Any):
        import envpool

        self._pool = envpool.make(f"MiniGrid-{name}-v0", "gymnasium", num_envs=n_envs, num_threads=1, seed=seed, **config)
        self._encode, self.render_mode = encode, None
        super().__init__(n_envs, Box(0, 1, encode(np.zeros((1, 7, 7, 3), np.uint8)).shape[1:]), self._pool.action_space)

    def reset(self) -> np.ndarray:
        self.reset_infos = [{} for _ in range(self.num_envs)]
        return self._encode(self._pool.reset()[0]["image"])

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict]]:
        views, rewards, terminated, truncated, _ = self._pool.step(self._actions)
        observations, dones = self._encode(views["image"]), terminated | truncated
        infos: list[dict] = [{} for _ in range(self.num_envs)]
        if len(ended := np.flatnonzero(dones)):
            for index in ended:
                # Only a success pays, and it ends the task even on the last step allowed.
                cut_off = bool(truncated[index] and rewards[index] <= 0)
                infos[index] = {"terminal_observation": observations[index].copy(), "TimeLimit.truncated": cut_off}
            observations[ended] = self._encode(self._pool.reset(ended.astype(np.int32))[0]["image"])
        return observations, rewards, dones, infos

    def close(self) -> None:
        self._pool.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("EnvPool's envs are not Python objects.")

    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list:
        raise NotImplementedError("EnvPool's envs are not Python objects.")

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def minigrid(
    name: str, encode: Callable[[np.ndarray], np.ndarray] = one_hot_view, **config: Any
) -> Callable[[int, int], VecEnv]:
    return lambda n_envs, seed: VecMonitor(MiniGridPool(name, n_envs, seed, encode, **config))


def multi_room(name: str, **config: Any) -> gym.Env:
    """MiniGrid's own. In EnvPool 1.2.5 most of these mazes have no way through, because a room covers an earlier door."""
    return OneHotView(gym.make(f"minigrid:MiniGrid-MultiRoom-{name}-v0", **config))
