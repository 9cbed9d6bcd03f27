"""SIPPO with 50 demonstrations, against plain behaviour cloning of the same ones.

python -m benchmarks.demonstrations lander-good lander-noisy --seeds 100 101 102
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.envs.box2d.lunar_lander import heuristic
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_selfimitation import SIPPO, SelfImitationCallback

N_DEMONSTRATIONS, ROLLOUT = 50, 2048


class Task(NamedTuple):
    env_id: str
    demonstrator: Callable[[gym.Env, np.ndarray], Any]
    random_share: float = 0.0  # of the demonstrator's actions


def land(env: gym.Env, observation: np.ndarray) -> Any:
    return heuristic(env, observation)


def land_late(env: gym.Env, observation: np.ndarray) -> Any:
    """Thinks that it falls more slowly than it does. No average of its actions is a good pilot."""
    return heuristic(env, observation * [1, 1, 1, 0.45, 1, 1, 1, 1])


TASKS = {
    "lander-good": Task("LunarLander-v3", land),
    "lander-noisy": Task("LunarLander-v3", land, random_share=0.25),
    "lander-late": Task("LunarLander-v3", land_late),
    "continuous-noisy": Task("LunarLanderContinuous-v3", land, random_share=0.25),
}


def record(task: Task, seed: int) -> list[dict[str, np.ndarray]]:
    env, rng, episodes = gym.make(task.env_id), np.random.default_rng(seed), []
    env.action_space.seed(seed)
    for index in range(N_DEMONSTRATIONS):
        observation, steps, done = env.reset(seed=1000 * seed + index)[0], [], False
        while not done:
            action = env.action_space.sample() if rng.random() < task.random_share else task.demonstrator(env, observation)
            following, reward, terminated, truncated, _ = env.step(action)
            steps.append((observation, action, reward))
            observation, done = following, terminated or truncated
        episodes.append(
            dict(zip(("observations", "actions", "rewards"), map(np.array, zip(*steps, strict=True)), strict=True))
        )
    return episodes


def score(model: PPO, task: Task, n_episodes: int) -> float:
    """The deterministic policy's mean return, always from the same starts, which training never sees."""
    envs, normalizer = [gym.make(task.env_id) for _ in range(n_episodes)], model.get_vec_normalize_env()
    running, total = {env: env.reset(seed=10**6 + index)[0] for index, env in enumerate(envs)}, 0.0
    while running:
        observations = np.array(list(running.values()))
        actions = model.predict(normalizer.normalize_obs(observations) if normalizer else observations, deterministic=True)[0]
        for env, action in zip(list(running), actions, strict=True):
            running[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del running[env]
    return total / n_episodes


def make_env(task: Task, seed: int, normalize: bool) -> Any:
    env = make_vec_env(task.env_id, 1, seed)
    return VecNormalize(env) if normalize else env


def behaviour_cloning(task: Task, episodes: list[dict[str, np.ndarray]], seed: int, normalize: bool) -> PPO:
    """The same network, by Adam on the log-likelihood for 30 epochs."""
    model = PPO("MlpPolicy", make_env(task, seed, normalize), seed=seed, device="cpu")
    observations, actions = (np.concatenate([episode[name] for episode in episodes]) for name in ("observations", "actions"))
    if normalizer := model.get_vec_normalize_env():
        normalizer.obs_rms.update(observations)
        observations = normalizer.normalize_obs(observations)
    inputs, targets, optimizer = th.tensor(observations), th.tensor(actions), th.optim.Adam(model.policy.parameters(), 1e-3)
    for _ in range(30):
        for rows in th.randperm(len(inputs)).split(128):
            optimizer.zero_grad()
            (-model.policy.get_distribution(inputs[rows]).log_prob(targets[rows]).mean()).backward()
            optimizer.step()
    return model


def run(name: str, seed: int, options: argparse.Namespace) -> str:
    task = TASKS[name]
    episodes = record(task, seed)
    cells = [f"shown {np.mean([episode['rewards'].sum() for episode in episodes]):.0f}"]
    if not options.no_baseline:
        cells.append(
            f"cloning {score(behaviour_cloning(task, episodes, seed, options.normalize), task, options.episodes):.0f}"
        )
    callback = SelfImitationCallback() if options.callback else None
    model = (PPO if callback else SIPPO)("MlpPolicy", make_env(task, seed, options.normalize), seed=seed, device="cpu")
    if options.start_from:
        start = behaviour_cloning(task, record(TASKS[options.start_from], seed), seed, normalize=False)
        model.policy.load_state_dict(start.policy.state_dict())
        cells.append(f"start {score(model, task, options.episodes):.0f}")
    (callback or model).add_demonstrations(each | {"rewards": None} if options.no_rewards else each for each in episodes)
    for n_rollouts in options.rollouts:
        model.learn(n_rollouts * ROLLOUT - model.num_timesteps, callback, log_interval=None, reset_num_timesteps=False)
        played = np.mean([episode["r"] for episode in model.ep_info_buffer][-20:])
        pull = model.logger.name_to_value["self_imitation/demonstration_pull"]
        cells.append(
            f"{model.num_timesteps}: {score(model, task, options.episodes):.0f} (played {played:.0f}, pull {pull:.2f})"
        )
    return f"{name} seed {seed} | " + " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[103, 104, 105])
    parser.add_argument("--rollouts", type=int, nargs="+", default=[2, 10, 25, 50], help="after which the policy is scored")
    parser.add_argument("--episodes", type=int, default=20, help="for each score")
    parser.add_argument("--normalize", action="store_true", help="train under VecNormalize")
    parser.add_argument("--no-rewards", action="store_true", help="leave them out of the demonstrations")
    parser.add_argument("--no-baseline", action="store_true", help="skip plain behaviour cloning")
    parser.add_argument("--callback", action="store_true", help="stock PPO with SelfImitationCallback, in place of SIPPO")
    parser.add_argument("--start-from", choices=TASKS, help="begin with a clone of these demonstrations, not normalised")
    options = parser.parse_args()
    th.set_num_threads(1)
    for name in options.tasks:
        for seed in options.seeds:
            print(run(name, seed, options), flush=True)


if __name__ == "__main__":
    main()
