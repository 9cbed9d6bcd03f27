"""Speed and memory beside the stock algorithms, written into docs/speed.md. Use a quiet machine.

python -m benchmarks.speed [word]

With a word, it only prints the rows of the first table whose names contain it. "ranks" writes that table alone.
"""

import argparse
import json
import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from time import perf_counter
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation
from sb3_contrib import MaskablePPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from benchmarks.report import DOCS, fill_tables, markdown
from benchmarks.run import ROOT, current_commit
from sb3_selfimitation import SIPPO, MaskableSIPPO, SVGDEnsemble
from sb3_selfimitation.envs import EpisodicReward, make_mujoco_vec_env

SEED = 100
ROUNDS = 2  # timed, at each thread count
WIDE = {"n_steps": 128, "batch_size": 256, "n_epochs": 5}
HOPPER = "EpisodicHopper-v5"
ZOO_TASK, ZOO_STEPS = "EpisodicHumanoid-v5", 51_200
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")


def episodic(task: str) -> gym.Env:
    return EpisodicReward(gym.make(task))


def hopper_with_levels() -> gym.Env:
    return TransformAction(gym.make(HOPPER), lambda levels: levels / 2 - 1, spaces.MultiDiscrete([5, 5, 5]))


def hopper_with_bits() -> gym.Env:
    return TransformAction(gym.make(HOPPER), lambda bits: 2 * bits - 1, spaces.MultiBinary(3))


def masked_taxi() -> gym.Env:
    return ActionMasker(episodic("Taxi-v4"), lambda env: env.unwrapped.action_mask(env.unwrapped.s))


def pictured_cart_pole() -> gym.Env:
    def bars(state: np.ndarray) -> np.ndarray:
        return np.repeat(np.arange(84) < 42 + 40 * np.tanh(state)[:, None, None], 84, axis=1) * np.uint8(255)

    return TransformObservation(episodic("CartPole-v1"), bars, spaces.Box(0, 255, (4, 84, 84), np.uint8))


def dummy(task: str | Callable[[], gym.Env], n_envs: int = 1, normalize: bool = False) -> Callable[[], VecEnv]:
    make = partial(make_vec_env, task, n_envs, SEED)
    return (lambda: VecNormalize(make())) if normalize else make


def batched(task: str) -> Callable[[], VecEnv]:
    return lambda: VecNormalize(make_mujoco_vec_env(task, 16, seed=SEED))


@dataclass
class Case:
    """Both sides get the same env and arguments.

    :param steps: Of the warm-up and of each round, which is at least one rollout
    """

    env: Callable[[], VecEnv]
    arguments: dict[str, Any] = field(default_factory=dict)
    steps: int = 2048
    stock: Callable = PPO
    ours: Callable = SIPPO
    callback: Callable | None = None


CASES = {
    "SB3's defaults, CartPole": Case(dummy(partial(episodic, "CartPole-v1"))),
    "SB3's defaults, Hopper": Case(dummy(HOPPER, normalize=True)),
    "A callback of your own, Hopper": Case(dummy(HOPPER, normalize=True), callback=lambda _locals, _globals: True),
    "gSDE, Hopper": Case(dummy(HOPPER, normalize=True), {"use_sde": True, "sde_sample_freq": 4}),
    "MultiDiscrete, Hopper": Case(dummy(hopper_with_levels, normalize=True)),
    "MultiBinary, Hopper": Case(dummy(hopper_with_bits, normalize=True)),
    "Action masks, Taxi": Case(dummy(masked_taxi), stock=MaskablePPO, ours=MaskableSIPPO),
    "16 envs, LunarLander": Case(dummy(partial(episodic, "LunarLander-v3"), 16), WIDE, 8192),
    "16 batched envs, Walker2d": Case(batched("EpisodicWalker2d-v5"), WIDE, 8192),
    "16 batched envs, HalfCheetah": Case(batched("EpisodicHalfCheetah-v5"), WIDE, 8192),
    "CnnPolicy, 8 envs": Case(dummy(pictured_cart_pole, 8), WIDE | {"policy": "CnnPolicy", "n_epochs": 4}, 1024),
    "8 agents, 8 envs of CartPole": Case(dummy(partial(episodic, "CartPole-v1"), 8), {"n_steps": 256}, ours=SVGDEnsemble),
}


class Stopwatch:
    """Takes the place of a method, and adds up the time that its calls take."""

    def __init__(self, owner: Any, name: str):
        self._method, self.seconds = getattr(owner, name), 0.0
        setattr(owner, name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        start = perf_counter()
        result = self._method(*args, **kwargs)
        self.seconds += perf_counter() - start
        return result


class Side:
    def __init__(self, algorithm: Callable, case: Case):
        env, self._case = case.env(), case
        self._model = algorithm(env=env, seed=SEED, device="cpu", **{"policy": "MlpPolicy"} | case.arguments)
        self._watches = [Stopwatch(self._model, "learn"), Stopwatch(env, "step")]
        if simulations := getattr(env.unwrapped, "_sims", None):
            self._watches.append(Stopwatch(simulations, "step"))

    def round(self, threads: int) -> np.ndarray:
        """Seconds per step: in all, in the env, and in any batched physics."""
        th.set_num_threads(threads)
        steps, seconds = self._model.num_timesteps, np.array([watch.seconds for watch in self._watches])
        self._model.learn(self._case.steps, self._case.callback, reset_num_timesteps=False)
        return ([watch.seconds for watch in self._watches] - seconds) / (self._model.num_timesteps - steps)


def speed_row(name: str, case: Case) -> list[str]:
    """The sides take turns, so that a drift in the machine's speed reaches both. Each gets its best thread count."""
    sides, counts = [Side(case.stock, case), Side(case.ours, case)], sorted({1, os.cpu_count() or 1})
    for side in sides:
        side.round(1)
    rounds = np.mean([[[side.round(threads) for side in sides] for threads in counts] for _ in range(ROUNDS)], axis=0)
    stock, ours = (min(by_threads, key=lambda seconds: seconds[0]) for by_threads in rounds.swapaxes(0, 1))
    outside = f"{1e6 * (stock[0] - stock[1]):,.0f} / {1e6 * (ours[0] - ours[1]):,.0f}"
    physics = f"{ours[2] / ours[0]:.0%}" if len(ours) > 2 else ""
    return [name, "yes", *rates(1 / stock[0], 1 / ours[0]), outside, physics]


def rates(stock: float, ours: float) -> list[str]:
    return [f"{stock:,.0f}", f"{ours:,.0f}", f"{ours / stock:.2f}"]


def python(*arguments: str) -> str:
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def zoo_rate(algorithm: str) -> float:
    """The command as users type it, evaluations included, by its own log of steps per second."""
    with tempfile.TemporaryDirectory() as logs:
        command = f"-m rl_zoo3.train --algo {algorithm} --env {ZOO_TASK} -n {ZOO_STEPS} --seed {SEED}".split()
        output = python(*command, "--conf-file", "hyperparams/si_ppo.yml", "-f", logs)
    return float(re.findall(r"fps +\| (\d+)", output)[-1])


def zoo_row() -> list[str]:
    return ["The Zoo's command, Humanoid", "no: only ours is batched", *rates(zoo_rate("ppo"), zoo_rate("si_ppo")), "", ""]


def peak_megabytes(algorithm: str, kind: str) -> float:
    """Of one rollout of 16,384 steps and its update, with 5,000 inputs that show where the cart is."""

    def make() -> gym.Env:
        def place(state: np.ndarray) -> int:
            return int(2500 + 900 * state[0])

        if kind == "Discrete":
            return TransformObservation(episodic("CartPole-v1"), place, spaces.Discrete(5000))
        space = spaces.Box(-1, 1, (5000,))
        return TransformObservation(episodic("CartPole-v1"), lambda state: np.sign(np.arange(5000) - place(state)), space)

    {"PPO": PPO, "SIPPO": SIPPO}[algorithm](
        "MlpPolicy", dummy(make, 16)(), seed=SEED, n_steps=1024, batch_size=256, n_epochs=1
    ).learn(1)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def ensemble_rate(n_agents: str, n_steps: str) -> float:
    model = SVGDEnsemble("MlpPolicy", "DeceptiveMaze-v0", n_agents=int(n_agents), n_steps=256, seed=SEED).learn(1)
    steps, start = model.num_timesteps, perf_counter()
    return (model.learn(int(n_steps), reset_num_timesteps=False).num_timesteps - steps) / (perf_counter() - start)


def in_new_process(function: Callable[..., float], *arguments: str, launcher: tuple[str, ...] = ()) -> float:
    return json.loads(python(*launcher, "-m", "benchmarks.speed", "--call", function.__name__, *arguments).splitlines()[-1])


def memory_row(kind: str) -> list[str]:
    return [f"`{kind}(5000)`", "yes", *rates(*(in_new_process(peak_megabytes, name, kind) for name in ("PPO", "SIPPO")))]


def ranks_row(n_agents: int, n_steps: int) -> list[str]:
    each = (in_new_process(ensemble_rate, str(n_agents), str(n_steps), launcher=launcher) for launcher in ((), TORCHRUN))
    return [str(n_agents), f"{n_steps:,}", *rates(*each)]


def ranks_table() -> str:
    """The short run is one team throughout. The long ones explore too."""
    rows = (partial(ranks_row, *size) for size in ((8, 250_000), (64, 250_000), (64, 1_000_000)))
    return table(["Agents", "Steps", "1 rank, steps/s", "2 ranks", "Ratio"], *rows)


def table(header: list[str], *makers: Callable[[], list[str]]) -> str:
    rows = []
    for make in makers:
        rows.append(make())
        print(" | ".join(rows[-1]), flush=True)
    return markdown([header, *rows])


def setting() -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "stable-baselines3", "mujoco"))
    machine = f"{os.cpu_count()} cores ({platform.machine()}, {th.backends.cpu.get_cpu_capability()})"
    return f"Measured at commit {current_commit()} on {machine}, with Python {platform.python_version()}, {packages}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="")
    parser.add_argument("--call", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        th.set_num_threads(1)
        result = globals()[options.call[0]](*options.call[1:])
        if os.environ.get("RANK", "0") == "0":
            print(result)
        return
    if options.word == "ranks":
        fill_tables(DOCS / "speed.md", {"ranks": f"{ranks_table()}\n\n{setting()}"})
        return
    header = ["Case", "Same env", "Stock, steps/s", "Ours", "Ratio", "µs per step outside the env", "Our time in physics"]
    cases = [partial(speed_row, name, case) for name, case in CASES.items() if options.word in name]
    if options.word:
        table(header, *cases)
        return
    tables = {"setting": setting()}
    # Memory comes first, because a new process starts with its parent's peak.
    memory_header = ["Observations", "Same env", "PPO, MB", "SIPPO", "Ratio"]
    tables["memory"] = table(memory_header, *(partial(memory_row, kind) for kind in ("Discrete", "Box")))
    tables["speed"] = table(header, *cases, zoo_row)
    tables["ranks"] = ranks_table()
    fill_tables(DOCS / "speed.md", tables)


if __name__ == "__main__":
    main()
