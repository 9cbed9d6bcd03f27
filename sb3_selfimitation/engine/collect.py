"""Rollout collection. Each agent acts in its own run of adjacent envs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_selfimitation.engine.general import GeneralNetworks
from sb3_selfimitation.engine.stacked import StackedNetworks
from sb3_selfimitation.functional.advantages import gae
from sb3_selfimitation.functional.observations import Observations, map_obs, put, take

_EVALUATION_CHUNK = 1024  # rows per agent and pass, to bound the memory of the activations


class StepLocals(dict):
    """The callbacks' ``locals``. Entries that the fast path does not compute at each step are computed when read."""

    def __missing__(self, key: str) -> Any:
        return dict.get(self, "_on_demand", {})[key]()

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in dict.get(self, "_on_demand", ())

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (that would recurse)


class Collector:
    """Fills a rollout buffer as ``OnPolicyAlgorithm.collect_rollouts`` does.

    Stacked networks only act at each step; their values and log-probabilities are computed once, at the end.

    :param rngs: Each agent's generator, for the actions of stacked networks
    :param steps_per_call: How far one step of the env advances ``model.num_timesteps``
    """

    def __init__(
        self,
        model: OnPolicyAlgorithm,
        networks: StackedNetworks | GeneralNetworks,
        rngs: Sequence[np.random.Generator],
        buffer: RolloutBuffer,
        steps_per_call: int,
    ):
        self._model, self._networks, self._rngs, self._buffer = model, networks, rngs, buffer
        self._steps_per_call = steps_per_call
        self._n_agents = len(networks.policies)
        self._envs_each = buffer.n_envs // self._n_agents

    def _by_agent(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(self._n_agents, self._envs_each, *array.shape[1:])

    def _tensor(self, array: np.ndarray) -> th.Tensor:
        return th.as_tensor(array, device=self._model.device)

    def _executed(self, actions: np.ndarray) -> np.ndarray:
        space, policy = self._model.action_space, self._networks.policies[0]
        if not isinstance(space, spaces.Box):
            return actions
        return (
            policy.unscale_action(actions) if policy.squash_output else np.minimum(np.maximum(actions, space.low), space.high)
        )

    def _on_demand(self, step: dict[str, Any]) -> dict[str, Callable[[], Any]]:
        def evaluate() -> tuple[np.ndarray, ...]:
            actions = step["actions"].reshape(self._n_agents, self._envs_each, -1)
            return self._networks.evaluate(map_obs(self._by_agent, step["obs"]), actions)

        return {
            "obs_tensor": lambda: obs_as_tensor(step["obs"], self._model.device),
            "values": lambda: self._tensor(evaluate()[0].reshape(-1, 1)),
            "log_probs": lambda: self._tensor(evaluate()[1].ravel()),
        }

    def _time_limit_values(self, new_obs: Observations, dones: np.ndarray, infos: list[dict]) -> np.ndarray | None:
        """The value of the last observation of each episode that was cut off, and zero for other envs."""
        cut_off = [
            index
            for index in np.flatnonzero(dones)
            if infos[index].get("TimeLimit.truncated", False) and infos[index].get("terminal_observation") is not None
        ]
        if not cut_off:
            return None
        final_obs = map_obs(np.copy, new_obs)
        for index in cut_off:
            put(final_obs, index, infos[index]["terminal_observation"])
        values = np.zeros(len(dones), np.float32)
        values[cut_off] = self._networks.values(map_obs(self._by_agent, final_obs)).ravel()[cut_off]
        return values

    def collect(self, env: VecEnv, callback: BaseCallback, n_rollout_steps: int) -> bool:
        """Return False if a callback asked to stop. The caller calls ``on_rollout_start`` and ``on_rollout_end``."""
        model, networks, buffer = self._model, self._networks, self._buffer
        step: dict[str, Any] = {"self": model, "env": env, "callback": callback, "rollout_buffer": buffer}
        step["n_rollout_steps"] = n_rollout_steps
        if isinstance(networks, StackedNetworks):
            noise = networks.draw_noise(self._rngs, n_rollout_steps, self._envs_each)
            step["_on_demand"] = self._on_demand(step)
            for stale in step["_on_demand"]:
                callback.locals.pop(stale, None)
        action_shape = (env.num_envs, *(model.action_space.shape or ()))

        for n_steps in range(n_rollout_steps):
            obs: Observations = model._last_obs
            if isinstance(networks, StackedNetworks):
                actions = networks.act(map_obs(self._by_agent, obs), noise[n_steps]).reshape(action_shape)
            else:
                if model.use_sde and (n_steps == 0 or (model.sde_sample_freq > 0 and n_steps % model.sde_sample_freq == 0)):
                    for policy in networks.policies:
                        policy.reset_noise(self._envs_each)
                sampled, step["values"], step["log_probs"] = networks.act(map_obs(self._by_agent, obs))
                actions, step["obs_tensor"] = sampled.cpu().numpy(), obs_as_tensor(obs, model.device)
            clipped_actions = self._executed(actions)
            new_obs: Observations
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            model.num_timesteps += self._steps_per_call

            step.update(n_steps=n_steps, obs=obs, actions=actions, clipped_actions=clipped_actions)
            step.update(new_obs=new_obs, rewards=rewards, dones=dones, infos=infos)
            callback.update_locals(step)
            if not callback.on_step():
                model._last_obs, model._last_episode_starts = new_obs, dones
                return False

            model._update_info_buffer(infos, dones)
            if np.count_nonzero(dones) and (final_values := self._time_limit_values(new_obs, dones, infos)) is not None:
                rewards = rewards + model.gamma * final_values
            starts: Any = model._last_episode_starts
            if isinstance(networks, StackedNetworks):
                put(buffer.observations, n_steps, obs)
                buffer.actions[n_steps] = actions.reshape(env.num_envs, -1)
                buffer.rewards[n_steps], buffer.episode_starts[n_steps] = rewards, starts
                buffer.pos += 1
            else:
                buffer.add(obs, actions.reshape(env.num_envs, -1), rewards, starts, step["values"], step["log_probs"])
            model._last_obs, model._last_episode_starts = new_obs, dones

        last_values = networks.values(map_obs(self._by_agent, new_obs)).ravel()
        if isinstance(networks, StackedNetworks):
            self._complete(last_values, dones)
        else:
            buffer.compute_returns_and_advantage(self._tensor(last_values), dones)
        callback.update_locals({"values": self._tensor(last_values[:, None]), "n_steps": n_rollout_steps})
        return True

    def _complete(self, last_values: np.ndarray, last_dones: np.ndarray) -> None:
        """Compute what ``buffer.add`` and ``buffer.compute_returns_and_advantage`` would have."""
        buffer, n_agents, envs_each = self._buffer, self._n_agents, self._envs_each

        def by_agent(array: np.ndarray) -> np.ndarray:
            return (
                array.reshape(len(array), n_agents, envs_each, -1).swapaxes(0, 1).reshape(n_agents, len(array) * envs_each, -1)
            )

        chunk = max(1, _EVALUATION_CHUNK // envs_each)
        for start in range(0, buffer.buffer_size, chunk):
            steps = slice(start, start + chunk)
            observations = map_obs(by_agent, take(buffer.observations, steps))
            values, log_probs, _ = self._networks.evaluate(observations, by_agent(buffer.actions[steps]))
            for target, result in ((buffer.values, values), (buffer.log_probs, log_probs)):
                target[steps] = result.reshape(n_agents, -1, envs_each).swapaxes(0, 1).reshape(-1, buffer.n_envs)
        dones = np.vstack([buffer.episode_starts[1:], last_dones]).astype(bool)
        bootstraps = buffer.gamma * np.vstack([buffer.values[1:], last_values]) * ~dones
        buffer.advantages[:] = gae(buffer.rewards, buffer.values, bootstraps, dones, buffer.gamma * buffer.gae_lambda)
        buffer.returns = buffer.advantages + buffer.values
        buffer.full = True
