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


def _usable_cores() -> int:
    """A cluster job or a container may be pinned to a few of the machine's cores."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
        import mujoco
        from mujoco.batch import Batch

        self._template = gym.make(env_id, **{"render_mode": "rgb_array", **env_kwargs})
        self._base = cast(Any, self._template.unwrapped)
        super().__init__(n_envs, self._template.observation_space, self._template.action_space)
        self.metadata, self.spec = self._template.metadata, self._template.spec
        assert self.spec is not None
        self._time_limit = self.spec.max_episode_steps or np.inf
        self._form, task_name = MUJOCO_IDS[env_id]
        task = TASKS[task_name]
        self._sims = Batch(self._base.model, n_envs, min(n_threads or _usable_cores(), n_envs), task.needs_contact_forces)
        self._task = task(self._sims, show_position=self._form == "Sparse")
        self._scratch, self._compute_contact_forces = mujoco.MjData(self._base.model), mujoco.mj_rnePostConstraint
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

    def _restart(self, indices: np.ndarray) -> None:
        task, base, noise = self._task, self._base, self._task.reset_noise
        self._sims.reset(indices, stage=0)
        for index in indices:  # the draws are in Gymnasium's order
            rng, n_speeds = self._rngs[index], base.model.nv
            task.qpos[index] = base.init_qpos + rng.uniform(-noise, noise, base.model.nq)
            speeds = (
                noise * rng.standard_normal(n_speeds) if task.gaussian_reset_speed else rng.uniform(-noise, noise, n_speeds)
            )
            task.qvel[index] = base.init_qvel + speeds
        if task.fields:
            self._sims.forward(indices)
        task.contact_forces[indices] = self._totals[:, indices] = self._lengths[indices] = 0

    def reset(self) -> np.ndarray:
        for index, seed in enumerate(self._seeds):
            if seed is not None:
                self._rngs[index], self._mask_rngs[index] = np.random.default_rng(seed), mask_generator(seed)
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = [{} for _ in range(self.num_envs)]
        self._restart(np.arange(self.num_envs))
        return self._task.observe()

    def step_async(self, actions: np.ndarray) -> None:
        if np.shape(actions) != self._task.ctrl.shape:
            raise ValueError(f"`actions` must have shape {self._task.ctrl.shape}, not {np.shape(actions)}")
        self._task.ctrl[:] = actions

    def _simulate(self) -> None:
        self._sims.step(nstep=self._base.frame_skip)
        if self._task.needs_contact_forces:  # a step does not compute them
            for index in range(self.num_envs):
                self._compute_contact_forces(self._base.model, self._sims.get_data(index, self._scratch))
                self._task.contact_forces[index] = self._scratch.cfrc_ext

    def step_wait(self) -> VecEnvStepReturn:
        task = self._task
        before = task.position()
        self._simulate()
        forward = (task.position() - before) * (task.forward_weight / self._base.dt)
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
        if attr_name == "data":
            return [self._sims.get_data(index) for index in self._get_indices(indices)]
        return [self._template.get_wrapper_attr(attr_name) for _ in self._get_indices(indices)]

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
