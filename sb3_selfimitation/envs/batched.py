"""A VecEnv that steps all its MuJoCo simulations in one call, on a thread pool."""

import os
import time
from typing import Any, cast

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped, make_vec_env
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_selfimitation.arguments import choice, integer
from sb3_selfimitation.envs.mujoco_tasks import TASKS
from sb3_selfimitation.envs.registry import MUJOCO_IDS, info_keywords
from sb3_selfimitation.envs.wrappers import mask_generator


def can_batch(env_id: str, env_kwargs: dict[str, Any]) -> bool:
    """Whether ``BatchedMujoco`` reproduces this env."""
    known = set(env_kwargs) <= {"mask_prob", "threshold", "max_episode_steps", "render_mode"}
    return env_id in MUJOCO_IDS and known and env_kwargs.get("render_mode") in (None, "rgb_array")


def make_mujoco_vec_env(
    env_id: str,
    n_envs: int = 1,
    seed: int | None = None,
    monitor_dir: str | os.PathLike | None = None,
    env_kwargs: dict[str, Any] | None = None,
    n_threads: int = 0,
) -> VecEnv:
    """Like SB3's ``make_vec_env``, but faster, for eight MuJoCo tasks and our forms of them.

    :param env_id: ``<Task>-v5``, ``Episodic<Task>-v5``, ``Noisy<Task>-v5`` or ``Sparse<Task>-v5``
    :param n_envs: The number of simulations
    :param seed: Simulation ``i`` gets ``seed + i``
    :param monitor_dir: Where to write a Monitor file
    :param env_kwargs: For ``gym.make``. Any that change the task itself get Gymnasium's own env in a DummyVecEnv.
    :param n_threads: 0 uses all the cores that this process may run on
    """
    if env_id not in MUJOCO_IDS:
        raise ValueError(f"`env_id` must be {choice(*MUJOCO_IDS).allowed}, not {env_id!r}. Use SB3's make_vec_env for it.")
    n_envs, n_threads, env_kwargs = integer(1)("n_envs", n_envs), integer(0)("n_threads", n_threads), env_kwargs or {}
    folder = None if monitor_dir is None else os.fspath(monitor_dir)
    if not can_batch(env_id, env_kwargs):
        monitor_kwargs = {"info_keywords": info_keywords(env_id)}
        return make_vec_env(env_id, n_envs, seed, monitor_dir=folder, env_kwargs=env_kwargs, monitor_kwargs=monitor_kwargs)
    env = BatchedMujoco(env_id, n_envs, env_kwargs, folder, n_threads)
    env.seed(seed)
    return env


class BatchedMujoco(VecEnv):
    """Matches a DummyVecEnv of monitored Gymnasium envs step for step. See ``make_mujoco_vec_env``."""

    def __init__(self, env_id: str, n_envs: int, env_kwargs: dict[str, Any], monitor_dir: str | None, n_threads: int):
        # Imported here, so that users of other simulators do not load MuJoCo and its OpenGL bindings.
        from sb3_selfimitation.envs.simulations import Simulations

        self._template = gym.make(env_id, **{"render_mode": "rgb_array", **env_kwargs})
        self._base = cast(Any, self._template.unwrapped)
        super().__init__(n_envs, self._template.observation_space, self._template.action_space)
        self.metadata, self.spec = self._template.metadata, self._template.spec
        assert self.spec is not None
        self._time_limit = self.spec.max_episode_steps or np.inf
        self._form, task_name = MUJOCO_IDS[env_id]
        task = TASKS[task_name]
        self._sims = Simulations(self._base.model, n_envs, n_threads, task.fields, task.needs_contact_forces)
        self._task = task(self._sims, show_position=self._form == "Sparse")
        self._settings = {
            name: self._template.get_wrapper_attr(name) for name in self.spec.kwargs.keys() & {"mask_prob", "threshold"}
        }

        self._rngs = [np.random.default_rng() for _ in range(n_envs)]
        self._mask_rngs = [mask_generator(None) for _ in range(n_envs)]
        self._lengths = np.zeros(n_envs, int)
        self._totals = np.zeros((3, n_envs))
        self._paid_return, self._true_return, self._forward_return = self._totals
        self._keywords, self._start_time = info_keywords(env_id), time.time()
        self._writer = None
        if monitor_dir is not None:
            header: dict[str, float | str] = {"t_start": self._start_time, "env_id": env_id}
            self._writer = ResultsWriter(os.path.join(monitor_dir, f"0.{Monitor.EXT}"), header, self._keywords)

    def _start_state(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The draws are in Gymnasium's order."""
        qpos, qvel, noise = self._base.init_qpos, self._base.init_qvel, self._task.reset_noise
        qpos = qpos + rng.uniform(-noise, noise, len(qpos))
        if self._task.gaussian_reset_speed:
            return qpos, qvel + noise * rng.standard_normal(len(qvel))
        return qpos, qvel + rng.uniform(-noise, noise, len(qvel))

    def _restart(self, indices: np.ndarray) -> None:
        qpos, qvel = zip(*(self._start_state(self._rngs[index]) for index in indices.tolist()), strict=True)
        self._sims.restart(indices, np.array(qpos), np.array(qvel))
        self._totals[:, indices] = self._lengths[indices] = 0

    def reset(self) -> np.ndarray:
        for index, seed in enumerate(self._seeds):
            if seed is not None:
                self._rngs[index], self._mask_rngs[index] = np.random.default_rng(seed), mask_generator(seed)
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = [{} for _ in range(self.num_envs)]
        self._sims.read_edits()
        self._restart(np.arange(self.num_envs))
        return self._task.observe()

    def step_async(self, actions: np.ndarray) -> None:
        if np.shape(actions) != self._task.ctrl.shape:
            raise ValueError(f"`actions` must have shape {self._task.ctrl.shape}, not {np.shape(actions)}")
        self._sims.read_edits()
        self._task.ctrl[:] = actions

    def step_wait(self) -> VecEnvStepReturn:
        task = self._task
        before = task.position()
        self._sims.step(self._base.frame_skip)
        forward = (task.position() - before) * (task.forward_weight / self._base.frame_skip) / self._sims.timesteps
        if self._form == "Sparse":
            forward *= task.qpos[:, 0] > self._settings["threshold"]
            self._forward_return += forward
        rewards, terminated = task.outcome()
        rewards += forward
        self._lengths += 1
        dones = terminated | (self._lengths >= self._time_limit)

        self._true_return += rewards
        if self._form == "Episodic":
            rewards = self._true_return * dones
        elif self._form == "Noisy":
            rewards *= np.array([rng.random() for rng in self._mask_rngs]) >= self._settings["mask_prob"]
        self._paid_return += rewards

        observations = task.observe()
        infos: list[dict[str, Any]] = [{"x_position": x, "TimeLimit.truncated": False} for x in task.qpos[:, 0].tolist()]
        if np.count_nonzero(dones):
            ended = np.flatnonzero(dones)
            for index in ended.tolist():
                infos[index] |= {"TimeLimit.truncated": not terminated[index], "terminal_observation": observations[index]}
                infos[index] |= self._summary(index)
            self._restart(ended)
            observations = task.observe()
        return observations, rewards.astype(np.float32), dones, infos

    def _summary(self, index: int) -> dict[str, Any]:
        totals = {"true_return": self._true_return, "forward_return": self._forward_return}
        extras = {name: float(totals[name][index]) for name in self._keywords}
        episode = {"r": round(float(self._paid_return[index]), 6), "l": int(self._lengths[index]), **extras}
        episode["t"] = round(time.time() - self._start_time, 6)
        if self._writer is not None:
            self._writer.write_row(episode)
        return {"episode": episode, **extras}

    def get_images(self) -> list[Any]:
        images = []
        for qpos, qvel in zip(self._task.qpos, self._task.qvel, strict=True):
            self._base.set_state(qpos, qvel)
            images.append(self._base.render())
        return images

    def close(self) -> None:
        self._template.close()
        if self._writer is not None:
            self._writer.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        values = self._attribute(attr_name)
        return [values[index] for index in self._get_indices(indices)]

    def _attribute(self, name: str) -> list[Any]:
        if name in ("model", "data"):
            return self._sims.objects()[name]
        if name == "np_random":
            return self._rngs
        if name == "_elapsed_steps":
            return self._lengths.tolist()
        if name == "dt":
            self._sims.read_edits()
            return (self._sims.timesteps * self._base.frame_skip).tolist()
        value = self._template.get_wrapper_attr(name)
        if isinstance(value, gym.Env) or callable(value):  # they would act on the template, which nothing simulates
            raise AttributeError(f"Batched simulations have no env objects to take `{name}` from. Use SB3's make_vec_env.")
        return [value] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError(f"Batched simulations have no env objects to set `{attr_name}` on. Use SB3's make_vec_env.")

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        raise NotImplementedError(
            f"Batched simulations have no env objects to call `{method_name}` on. Use SB3's make_vec_env."
        )

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor or is_wrapped(self._template, wrapper_class) for _ in self._get_indices(indices)]
