"""Steps per second of our algorithms beside their peers, each at its best thread count. Use a quiet machine.

python -m benchmarks.speed [setting ...]

Each measurement has its own process and leaves out a warm-up. SBX and EnvPool take part if they are installed.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecNormalize

from benchmarks.run import RESULTS, ROOT, current_commit
from sb3_selfimitation import SIPPO, SelfImitationCallback, SVGDEnsemble
from sb3_selfimitation.envs import EpisodicReward, make_mujoco_vec_env

WIDE = {"n_steps": 128, "batch_size": 256, "n_epochs": 5}
LARGE = WIDE | {"policy_kwargs": {"net_arch": [256, 256]}}
SECONDS = 1.0  # the least that is timed
Work = Callable[[], int]  # does some, and returns the number of steps


class Pictured(gym.ObservationWrapper):
    """CartPole's state as bars in an 84x84 image, or in a Dict."""

    def __init__(self, as_dict: bool):
        super().__init__(EpisodicReward(gym.make("CartPole-v1")))
        half = gym.spaces.Box(-np.inf, np.inf, (2,))
        self.observation_space = (
            gym.spaces.Dict(cart=half, pole=half) if as_dict else gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
        )

    def observation(self, state: np.ndarray) -> np.ndarray | dict:
        if isinstance(self.observation_space, gym.spaces.Dict):
            return {"cart": state[:2], "pole": state[2:]}
        return np.repeat(np.arange(84) < 42 + 40 * np.tanh(state)[:, None, None], 84, axis=1) * np.uint8(255)


def dummy(task: str, n_envs: int = 1, **kwargs: object) -> VecEnv:
    return VecNormalize(make_vec_env(task, n_envs, seed=0, **kwargs))


def batched(task: str, n_envs: int) -> VecEnv:
    return VecNormalize(make_mujoco_vec_env(task, n_envs, seed=0)) if task.endswith("v5") else dummy(task, n_envs)


def training(
    algorithm: Callable, env: VecEnv, policy: str = "MlpPolicy", callback: object = None, steps: int = 1, **kwargs: object
) -> Work:
    model = algorithm(policy, env, seed=0, device="cpu", **kwargs)

    def work() -> int:
        before = model.num_timesteps
        return model.learn(steps, callback, reset_num_timesteps=False).num_timesteps - before

    work.model = model
    return work


def sbx(env: VecEnv, **kwargs: object) -> Work:
    import sbx

    return training(sbx.PPO, env, **kwargs)


def stepping(step: Callable, task: str) -> Work:
    space = gym.make(task).action_space
    actions = np.array([[space.sample() for _ in range(16)] for _ in range(64)])
    return lambda: 16 * len([step(action) for action in actions])


def physics(task: str) -> Work:
    """Only the time inside MuJoCo counts, on the states that random play visits."""
    env = make_mujoco_vec_env(task, 16, seed=0)
    env.reset()
    simulate, play = env._simulate, stepping(env.step, task)

    def timed() -> None:
        start = time.perf_counter()
        simulate()
        play.seconds += time.perf_counter() - start

    env._simulate, play.seconds = timed, 0.0
    return play


def envpool(task: str) -> Work:
    import envpool

    env = envpool.make_gymnasium(task, num_envs=16)
    env.reset()
    return stepping(env.step, task)


def contenders(setting: str, task: str) -> dict[str, Callable[[], Work]]:
    """The first is what the others are compared with."""
    if setting == "defaults":
        ours = {"PPO": lambda: training(PPO, dummy(task)), "SIPPO": lambda: training(SIPPO, dummy(task))}
        ours["callback on PPO"] = lambda: training(PPO, dummy(task), callback=SelfImitationCallback())
        return ours | ({"SBX": lambda: sbx(dummy(task))} if find_spec("sbx") else {})
    if setting in ("wide", "large"):
        kwargs = WIDE if setting == "wide" else LARGE
        subprocesses = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
        ours = {
            "PPO": lambda: training(PPO, dummy(task, 16), **kwargs),
            "PPO, subprocesses": lambda: training(PPO, dummy(task, 16, **subprocesses), **kwargs),
            "SIPPO": lambda: training(SIPPO, batched(task, 16), **kwargs),
        }
        if setting == "wide" and task.endswith("v5"):
            ours["physics only"] = partial(physics, task)
            ours |= {"EnvPool, no learner": partial(envpool, task.removeprefix("Episodic"))} if find_spec("envpool") else {}
        return ours
    if setting == "general":
        env, kwargs = partial(make_vec_env, partial(Pictured, task == "MultiInputPolicy"), 8, 0), WIDE | {"n_epochs": 4}
        return {
            "PPO": lambda: training(PPO, env(), task, **kwargs),
            "SIPPO": lambda: training(SIPPO, env(), task, **kwargs),
            "callback on PPO": lambda: training(PPO, env(), task, SelfImitationCallback(), **kwargs),
        }
    if setting == "memory":
        return {
            "PPO": lambda: training(PPO, dummy(task, 16), steps=8000, **WIDE),
            "SIPPO": lambda: training(SIPPO, dummy(task, 16), steps=8000, **WIDE),
            "SIPPO, 10 times as long": lambda: training(SIPPO, dummy(task, 16), steps=80_000, **WIDE),
        }
    if setting == "ranks":
        cases = [(n, ranks) for n in (8, 64) for ranks in ("1 rank", "2 ranks")]
        return {f"{n} agents, {ranks}": partial(training, SVGDEnsemble, task, n_agents=n) for n, ranks in cases}
    ensembles = {f"{n} agents": lambda n=n: training(SVGDEnsemble, batched(task, n), n_agents=n) for n in (8, 64)}
    return {"PPO": lambda: training(PPO, dummy(task))} | ensembles


TASKS = ["CartPole-v1", "EpisodicHopper-v5", "EpisodicHalfCheetah-v5", "EpisodicHumanoid-v5"]
SETTINGS = {
    "defaults": TASKS,
    "wide": TASKS,
    "large": TASKS[3:],
    "general": ["CnnPolicy", "MultiInputPolicy"],
    "ensemble": TASKS[:2],
    "memory": TASKS[1::2],
    "ranks": ["DeceptiveMaze-v0"],
    "zoo": TASKS,
}


def measure_here(setting: str, task: str, name: str) -> None:
    th.set_num_threads(1)
    work = contenders(setting, task)[name]()
    for _ in range(2 if name == "SBX" else 1):
        work()
    # Ranks must all stop together, and memory is compared at set lengths.
    once, rates = setting in ("ranks", "memory"), {}
    # This is torch's count. Simulators and JAX take all cores.
    for threads in sorted({1, os.cpu_count() or 1} if "PPO" in name and not once else {1}):
        th.set_num_threads(threads)
        steps, start, inner = 0, time.perf_counter(), getattr(work, "seconds", None)
        while not steps or (not once and time.perf_counter() - start < SECONDS):
            steps += work()
        rates[threads] = steps / (time.perf_counter() - start if inner is None else work.seconds - inner)
    best = max(rates, key=rates.__getitem__)
    row = {
        "threads": best,
        "rate": round(rates[best]),
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }
    if setting == "ranks":
        row["sent"] = round(work.model.logger.name_to_value["ensemble/bytes_sent"] / 1e6, 1)
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(row))


def measure(setting: str, task: str, name: str) -> dict[str, float]:
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"] if name.endswith("2 ranks") else []
    command = [sys.executable, *launcher, "-m", "benchmarks.speed", "--one", setting, task, name]
    return json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.splitlines()[-1])


def measure_zoo(_: str, task: str, name: str) -> dict[str, float]:
    """The command as users type it, evaluations included, by its own log of steps per second."""
    command = [sys.executable, "-m", "rl_zoo3.train", "--algo", name, "--env", task, "-n", "51200", "--seed", "0"]
    with tempfile.TemporaryDirectory() as logs:
        command += ["--conf-file", "hyperparams/si_ppo.yml", "-f", logs]
        output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    return {"rate": int(re.findall(r"fps +\| (\d+)", output)[-1])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", default=list(SETTINGS), help=", ".join(SETTINGS))
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    if options.one:
        return measure_here(*options.one)
    path, commit = options.results / "speed.csv", current_commit()
    for setting in options.settings:
        rows = []
        for task in SETTINGS[setting]:
            for name in ("ppo", "si_ppo") if setting == "zoo" else contenders(setting, task):
                result = (measure_zoo if setting == "zoo" else measure)(setting, task, name)
                rows.append({"setting": setting, "task": task, "name": name, "commit": commit} | result)
                ratio = result["rate"] / next(row["rate"] for row in rows if row["task"] == task)
                print(f"{setting:9}{task:24}{name:24}{ratio:6.2f}x  {result}", flush=True)
        earlier = [pd.read_csv(path).query("setting != @setting")] if path.exists() else []
        pd.concat([*earlier, pd.DataFrame(rows)]).to_csv(path, index=False)


if __name__ == "__main__":
    main()
