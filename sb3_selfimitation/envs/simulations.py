"""The physics of many MuJoCo simulations, as arrays with a row for each."""

import os
from copy import copy
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch


def _usable_cores() -> int:
    """A cluster job or a container may be pinned to a few of the machine's cores."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Simulations:
    """Steps copies of one model on a thread pool.

    :param n_threads: 0 uses all the cores that this process may run on
    :param fields: The derived fields of ``MjData`` to keep in ``derived``
    :param with_contact_forces: Whether to fill ``contact_forces``, which a step does not compute
    """

    def __init__(self, model: Any, n_sims: int, n_threads: int, fields: tuple[str, ...], with_contact_forces: bool):
        self._model, self._with_contact_forces = model, with_contact_forces
        connected = copy(model)
        connected.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND.value  # one robot is always one island
        self._batch = Batch(connected, n_sims, min(n_threads or _usable_cores(), n_sims), persistent=True)
        self._fresh_state, self._scratch = self._batch.state[0].copy(), mujoco.MjData(model)
        self._n_contacts = self._batch.bind("ncon")
        self._models: list[Any] = []  # these two stay empty until a user asks for them
        self._datas: list[Any] = []
        self.qpos, self.qvel, self.ctrl = self._batch.qpos, self._batch.qvel, self._batch.ctrl
        self.derived = {name: self._batch.bind(name) for name in fields}
        self.contact_forces = np.zeros((n_sims, model.nbody, 6))
        self.masses, self.timesteps = np.tile(model.body_mass, (n_sims, 1)), np.full(n_sims, model.opt.timestep)

    def objects(self) -> dict[str, list[Any]]:
        """Each simulation's ``model`` and ``data``. From now on they follow it, and it follows edits to them."""
        if not self._models:
            self._models = [copy(self._model) for _ in self.qpos]
            self._datas = [mujoco.MjData(model) for model in self._models]
            self._write_objects()
        return {"model": self._models, "data": self._datas}

    def read_edits(self) -> None:
        """Take over what the user has written into the objects."""
        if self._models:
            self._batch.set_models(self._models)
            for index, (model, data) in enumerate(zip(self._models, self._datas, strict=True)):
                mujoco.mj_getState(model, data, self._batch.state[index], mujoco.mjtState.mjSTATE_INTEGRATION)
                self.masses[index], self.timesteps[index] = model.body_mass, model.opt.timestep
            self._read_derived()

    def _read_derived(self) -> None:
        self.derived = {name: np.array([getattr(data, name) for data in self._datas]) for name in self.derived}

    def _write_objects(self) -> None:
        if self._datas:
            for index, data in enumerate(self._datas):
                self._batch.get_data(index, data)
                data.cfrc_ext = self.contact_forces[index]
            self._read_derived()

    def restart(self, indices: np.ndarray, qpos: np.ndarray, qvel: np.ndarray) -> None:
        self._batch.state[indices] = self._fresh_state
        self.qpos[indices], self.qvel[indices], self.contact_forces[indices] = qpos, qvel, 0
        if self.derived or self._datas:
            self._batch.forward(indices)
        self._write_objects()

    def step(self, n_substeps: int) -> None:
        self._batch.step(nstep=n_substeps)
        if self._with_contact_forces or self._datas:
            self._compute_contact_forces()
        self._write_objects()

    def _compute_contact_forces(self) -> None:
        """A sensor would get these from the batch, but at the first Runge-Kutta stage, where Gymnasium reads the last."""
        self.contact_forces[:] = 0
        forces = self._scratch.cfrc_ext
        for index, n_contacts in enumerate(self._n_contacts.tolist()):
            if n_contacts or self._models:  # a user's push counts as a contact force
                model = self._models[index] if self._models else self._model
                mujoco.mj_rnePostConstraint(model, self._batch.get_data(index, self._scratch))
                self.contact_forces[index] = forces
