"""One run: a side plays a task from a seed."""

import time
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from benchmarks.suite.task import Task
from benchmarks.tasks import EndAtTimeLimit
from sb3_selfimitation import SIPPO, MaskableSIPPO, SelfImitationCallback

N_CURVE_POINTS, N_RANDOM_STEPS = 10, 20_000
DROP_INS = {PPO: SIPPO, MaskablePPO: MaskableSIPPO}


@dataclass(frozen=True)
class Run:
    task: Task
    side: str
    seed: int
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def identity(self) -> dict[str, Any]:
        """The columns by which a row is known to be this run's."""
        names = {"task": self.task.name, "side": self.side, "arguments": spell(self.arguments)}
        return names | {"seed": self.seed, "steps": self.task.steps}


def spell(arguments: dict[str, Any]) -> str:
    return " ".join(f"{name}={value!r}" for name, value in sorted(arguments.items()))


def true_returns(infos: list[dict]) -> list[float]:
    """Of the episodes that have just ended."""
    return [float(info.get("true_return", info["episode"]["r"])) for info in infos if "episode" in info]


class EpisodeLog(BaseCallback):
    def __init__(self, task: Task):
        super().__init__()
        self.task = task
        self.returns: list[float] = []
        self.ends: list[int] = []
        self.solved_at = np.inf

    def _on_step(self) -> bool:
        for value in true_returns(self.locals["infos"]):
            self.returns.append(value)
            self.ends.append(self.num_timesteps)
            if self.task.success is not None and self.solved_at == np.inf and self._is_solved():
                self.solved_at = self.num_timesteps
        return not (self.task.stop_when_solved and self.solved_at < np.inf)

    def _is_solved(self) -> bool:
        return len(self.returns) >= 100 and np.sum(np.array(self.returns[-100:]) > self.task.success) >= 90

    def figures(self) -> dict[str, Any]:
        task, returns = self.task, np.array(self.returns)
        counts = np.searchsorted(self.ends, np.linspace(0, self.num_timesteps, N_CURVE_POINTS + 1)[1:], side="right")
        curve = [returns[:count][-task.window :].mean() if count else np.nan for count in counts]
        figures = {"return": curve[-1], "curve": " ".join(f"{value:.4g}" for value in curve)}
        if task.success is not None:
            figures["steps_to_90"] = self.solved_at
        if task.regret_episodes:
            figures["regret"] = task.best - returns[: task.regret_episodes].mean()
        return figures


def random_actions(env: VecEnv, rng: np.random.Generator, masked: bool) -> np.ndarray:
    if masked:
        masks = get_action_masks(env)
        return np.argmax(masks * rng.random(masks.shape), axis=1)
    return np.array([env.action_space.sample() for _ in range(env.num_envs)])


def play_at_random(task: Task, seed: int) -> dict[str, Any]:
    env, rng = task.make_envs(task.preset.n_envs, seed), np.random.default_rng(seed)
    env.action_space.seed(seed)
    env.reset()
    returns, steps = [], 0
    while steps < N_RANDOM_STEPS or len(returns) < 2 * env.num_envs:
        actions = random_actions(env, rng, masked=task.preset.algorithm is MaskablePPO)
        returns += true_returns(env.step(actions)[3])
        steps += env.num_envs
    # The first to end are the short ones, and a task may change.
    return {"return": np.mean(returns[len(returns) // 2 :])}


def train(run: Run) -> dict[str, Any]:
    task, preset = run.task, run.task.preset
    env, normalize = task.make_envs(preset.n_envs, run.seed), task.normalize
    algorithm, settings, log = preset.algorithm, deepcopy(preset.settings), EpisodeLog(task)
    callbacks: list[BaseCallback] = [log]
    if run.side == "set-up":
        env = EndAtTimeLimit(env)
        settings |= {"gamma": 1.0} | ({"gae_lambda": 0.99} if issubclass(algorithm, OnPolicyAlgorithm) else {})
        normalize = None if normalize is None else normalize | {"gamma": 1.0, "clip_reward": np.inf}
    elif run.side == "ours" and algorithm in DROP_INS and not preset.by_callback:
        algorithm, settings = DROP_INS[algorithm], settings | run.arguments
    elif run.side == "ours":
        callbacks.append(SelfImitationCallback(**run.arguments))
    env = env if normalize is None else VecNormalize(env, **normalize)
    algorithm(preset.policy, env, seed=run.seed, device="cpu", **settings).learn(task.steps, callbacks)
    return log.figures()


def measure(run: Run) -> dict[str, Any]:
    start = time.process_time()
    figures = play_at_random(run.task, run.seed) if run.side == "random" else train(run)
    return figures | {"cpu_seconds": round(time.process_time() - start, 1)}
