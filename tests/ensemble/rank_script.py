"""Run by test_exchange.py, alone and under torchrun."""

import atexit
import os
import sys
import time
import weakref
from datetime import timedelta
from pathlib import Path

import gymnasium as gym
import torch.distributed as dist
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_selfimitation import SVGDEnsemble

name, rank = sys.argv[1], int(os.environ.get("RANK", 0))
SMALL = {"n_agents": 4, "n_steps": 64, "batch_size": 32, "n_epochs": 2, "seed": 0}
used_groups, all_gather = weakref.WeakSet(), dist.all_gather


def watched_all_gather(outputs, tensor, group=None):
    used_groups.add(group or dist.group.WORLD)
    all_gather(outputs, tensor, group)


@atexit.register  # first, so that it runs last
def fail_if_a_used_group_is_alive():
    """Its threads would abort the process, but only now and then."""
    if used_groups:
        os._exit(3)


dist.all_gather = watched_all_gather

if name == "dies":
    model = SVGDEnsemble("MlpPolicy", "CartPole-v1", **SMALL).learn(256)
    if rank == 1:
        os._exit(0)  # a clean exit, so that it is the peer that notices, and not torchrun
    model.learn(10**9)
elif name == "hangs":
    dist.init_process_group("gloo")
    dist.barrier()  # so that a slow start does not use up the short timeout
    dist.group.WORLD.set_timeout(timedelta(seconds=3))
    if rank == 1:
        time.sleep(1000)
    SVGDEnsemble("MlpPolicy", "CartPole-v1", **SMALL).learn(256)
else:
    for kernel in ("js", "rbf"):
        model = SVGDEnsemble("MlpPolicy", "CartPole-v1", kernel=kernel, explore=False, **SMALL)
        model.learn(1024, CheckpointCallback(200, f"{name}_rank_{rank}", kernel)).save(f"{name}_rank_{rank}/{kernel}")
    env = VecNormalize(make_vec_env("CartPole-v1", 4))
    SVGDEnsemble("MlpPolicy", env, **SMALL).learn(1024, lambda step, _: step["self"].num_timesteps < 900)
    env.save(f"{name}_statistics_{rank}.pkl")
    for seed in (None, rank):
        model = SVGDEnsemble("MlpPolicy", "CartPole-v1", **SMALL | {"seed": seed})
        model.learn(0)
        assert len({agent.policy.parameters_to_vector().tobytes() for agent in model.agents}) == 1
        first = model.agents[0].policy.parameters_to_vector()
        Path(f"{name}_seed_{seed is not None}_{rank}").write_bytes(first.tobytes() + model.learn(512).kernel_matrix.tobytes())
    # The first team is on both ranks. It earns nothing, so by the end most have left it to explore.
    gym.register("Empty-v0", "sb3_selfimitation.envs:DeceptiveMaze", max_episode_steps=150, kwargs={"goals": ()})
    model = SVGDEnsemble("MlpPolicy", "Empty-v0", **SMALL | {"n_steps": 512, "batch_size": 256}).learn(4096)
    assert len({agent.policy.parameters_to_vector().tobytes() for agent in model.agents}) == 1
    model.learn(8192, reset_num_timesteps=False)
    assert model._diversity.exploring.sum() > 1
    Path(f"{name}_teams_{rank}").write_bytes(b"".join(agent.policy.parameters_to_vector().tobytes() for agent in model.agents))
    Path(f"{name}_atlas_{rank}").write_bytes(model._diversity.expedition.atlas.links.tobytes())
