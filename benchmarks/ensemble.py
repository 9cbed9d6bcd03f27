"""The ensemble's three jobs: to find a hidden reward, to keep different solutions, and to cost little where nothing is hidden.

python -m benchmarks.ensemble maze:default:100-109 goals:independent:100 HalfCheetah-v5:single:100
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import benchmarks.tasks  # noqa: F401 (registers ids)
from benchmarks.run import RESULTS, append_row, current_commit
from sb3_selfimitation import SIPPO, SVGDEnsemble
from sb3_selfimitation.envs import make_mujoco_vec_env
from sb3_selfimitation.envs.layouts import fewest_steps

N_AGENTS, N_EPISODES = 8, 20
METHODS = {"default": {}, "no-kernel": {"repulsion_coef": 0}, "independent": {"kernel": "independent"}, "single": {}}
MUJOCO = {"n_steps": 128, "n_epochs": 5, "learning_rate": "lin_6e-4"}  # those of SIPPO in the Zoo
SPARSE = {"n_steps": 128, "n_epochs": 5, "learning_rate": 7e-4}
type Row = dict[str, Any]


def make(method: str, env: VecEnv, seed: int, batch_size: int = 64, **settings: Any) -> Any:
    """A single agent gets the envs, the rollout and the minibatch of the whole ensemble."""
    if method == "single":
        return SIPPO("MlpPolicy", env, batch_size=N_AGENTS * batch_size, seed=seed, **{"n_steps": 256} | settings)
    return SVGDEnsemble("MlpPolicy", env, batch_size=batch_size, seed=seed, **settings, **METHODS[method])


def solutions(model: Any) -> list[SIPPO]:
    return getattr(model, "solutions", [model])


def returns(agent: Any, env: VecEnv) -> np.ndarray:
    """Of fresh episodes, with the stochastic policy."""
    return np.array(evaluate_policy(agent, env, env.num_envs, deterministic=False, return_episode_rewards=True)[0])


def envs(task: str, seed: int, **kwargs: Any) -> tuple[VecEnv, VecEnv]:
    """To train in, and to test in."""
    return make_vec_env(task, N_AGENTS, seed, env_kwargs=kwargs), make_vec_env(
        task, N_EPISODES, seed + 10_000, env_kwargs=kwargs
    )


def maze(task: str, method: str, seed: int, least: int = 0, most: int = 1_000_000, goal: float | None = None) -> Row:
    """Tested every 100,000 steps, until it has the ``goal``: by default, three quarters of what the shortest way earns."""
    env, test = envs(task, seed, **({"layout": seed} if task == "RandomMaze-v0" else {}))
    layout = env.get_attr("unwrapped", 0)[0]
    goal = goal or 0.75 * layout.goals[1][3] * (gym.spec(task).max_episode_steps - fewest_steps(layout, 1))
    model, curve = make(method, env, seed), []
    for steps in range(100_000, most + 1, 100_000):
        curve.append(returns(model.learn(steps - model.num_timesteps, reset_num_timesteps=False), test).mean())
        if curve[-1] >= goal and steps >= least:
            break
    notes = f"goal {goal:.4g}; solutions {len(solutions(model))}; curve " + " ".join(f"{y:.4g}" for y in curve)
    return {"steps": steps, "score": curve[-1], "notes": notes}


def goals(discrete: bool, method: str, seed: int, steps: int = 1_000_000) -> Row:
    """The score is the number of goals at which a solution ends."""
    env, test = envs("FourGoals-v0", seed, discrete=discrete)
    model, centres = make(method, env, seed).learn(steps), np.array(env.get_attr("unwrapped", 0)[0].goals)[:, :2]
    ends = [agent.best_episodes[0]["observations"][-1] for agent in solutions(model)]
    means = np.array([returns(agent, test).mean() for agent in getattr(model, "agents", [model])])
    kept = {np.linalg.norm(centres - end, axis=1).argmin() for end in ends}
    return {
        "steps": steps,
        "score": len(kept),
        "notes": f"solutions {len(ends)}; good agents {sum(means >= 0.8 * means.max())}",
    }


def routes(method: str, seed: int, steps: int = 1_000_000) -> Row:
    """The score is the best solution's share of episodes that reach the goal once the shorter route is blocked."""
    model = make(method, envs("TwoRoutes-v0", seed)[0], seed).learn(steps)
    tests = [envs("TwoRoutes-v0", seed, blocked=blocked)[1] for blocked in (False, True)]
    free, blocked = ([returns(agent, test) for agent in solutions(model)] for test in tests)
    notes = "returns before " + " ".join(f"{each.mean():.0f}" for each in free)
    return {"steps": steps, "score": max((each > 0).mean() for each in blocked), "notes": notes}


def mujoco(task: str, method: str, seed: int) -> Row:
    sparse = task.startswith("Sparse")
    noise = {"log_std_init": -1 if "Cheetah" in task else -0.5 if "Walker" in task else 0}
    env = VecNormalize(make_mujoco_vec_env(task, 16, seed, n_threads=1))
    steps = (1_500_000 if "Hopper" in task else 1_000_000) if sparse else 500_000
    model = make(method, env, seed, 64 if sparse else 32, policy_kwargs=noise, **SPARSE if sparse else MUJOCO).learn(steps)
    test = VecNormalize(make_mujoco_vec_env(task, N_EPISODES, seed + 10_000, n_threads=1), training=False)
    test.obs_rms = env.obs_rms
    return {
        "steps": steps,
        "score": returns(model, test).mean(),
        "notes": f"solutions {len(solutions(model))}",
    }


class _Column(KVWriter):
    def __init__(self, name: str, values: list[float]):
        self._name, self._values = name, values

    def write(self, key_values: dict[str, Any], key_excluded: Any, step: int = 0) -> None:
        self._values += [key_values[self._name]] if self._name in key_values else []


def traffic(n_agents: int, method: str, seed: int, steps_each: int) -> Row:
    """Run it with ``torchrun``. The score is the MB that a rank sends for each 2,048 steps of each agent."""
    model, sent = SVGDEnsemble("MlpPolicy", "DeceptiveMaze-v0", n_agents=n_agents, seed=seed, **METHODS[method]), []
    model.set_logger(Logger(None, [_Column("ensemble/bytes_sent", sent)]))
    model.learn(n_agents * steps_each)
    sent = sent or [np.nan]  # only rank 0 logs
    return {"steps": model.num_timesteps, "score": np.mean(sent) / 1e6 * 2048 / model.n_steps, "notes": ""}


TASKS: dict[str, Callable[[str, int], Row]] = {
    "maze": partial(maze, "DeceptiveMaze-v0", least=600_000, most=1_200_000, goal=1500),
    "hook": partial(maze, "HookMaze-v0"),
    "zigzag": partial(maze, "ZigzagMaze-v0"),
    "random-maze": partial(maze, "RandomMaze-v0"),
    "goals": partial(goals, False),
    "discrete-goals": partial(goals, True),
    "routes": routes,
    "traffic-8": partial(traffic, 8, steps_each=32_768),
    "traffic-64": partial(traffic, 64, steps_each=10_240),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help=f"task:method:seeds, of {[*TASKS]} or a MuJoCo id, and {[*METHODS]}")
    runs, commit = parser.parse_args().runs, current_commit()
    th.set_num_threads(1)
    for task, method, seeds in (run.split(":") for run in runs):
        for seed in range(int(seeds.split("-")[0]), int(seeds.split("-")[-1]) + 1):
            start, row = time.process_time(), {"task": task, "method": method, "seed": seed, "commit": commit}
            result = TASKS.get(task, partial(mujoco, task))(method, seed)
            row |= result | {"score": f"{result['score']:.5g}", "cpu_seconds": round(time.process_time() - start)}
            if os.environ.get("RANK", "0") == "0":
                append_row(RESULTS / "ensemble.csv", row)
                print(*row.values(), flush=True)


if __name__ == "__main__":
    main()
