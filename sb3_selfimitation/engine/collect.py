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
from sb3_selfimitation.engine.networks import Networks
from sb3_selfimitation.engine.stacked import StackedNetworks
from sb3_selfimitation.engine.stock import is_stock, runs_user_code
from sb3_selfimitation.engine.watch import Watch
from sb3_selfimitation.functional.advantages import gae
from sb3_selfimitation.functional.observations import Observations, map_obs, put, take

_EVALUATION_CHUNK = 256  # rows per agent and pass, to bound the memory of the activations
_ROUNDING = 1e-4  # how far a value or log-probability can depend on the size of the batch that it was computed in


class Collector:
    """Fills a rollout buffer as ``OnPolicyAlgorithm.collect_rollouts`` does.

    Stacked networks only act at each step. Their values and log-probabilities are computed together at the end, unless a
    user's callback or buffer could look at them earlier. If a policy changes, the rest of the rollout goes through torch.

    :param rngs: Each agent's generator, for the actions of stacked networks
    :param steps_per_call: How far one step of the env advances ``model.num_timesteps``
    :param read_masks: Returns the legal actions, a row of booleans per env. It needs maskable policies and buffer.
    """

    def __init__(
        self,
        model: OnPolicyAlgorithm,
        networks: Networks,
        rngs: Sequence[np.random.Generator],
        buffer: RolloutBuffer,
        steps_per_call: int,
        read_masks: Callable[[], np.ndarray] | None = None,
    ):
        self._model, self._networks, self._rngs, self._buffer = model, networks, rngs, buffer
        self._steps_per_call, self._read_masks = steps_per_call, read_masks
        self._n_agents = len(networks.policies)
        self._envs_each = buffer.n_envs // self._n_agents
        self._follows_model = list(networks.policies) == [model.policy]
        self._watch: Watch | None = None
        self._deferring = False

    def _by_agent(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(self._n_agents, self._envs_each, *array.shape[1:])

    def _masks(self, step: dict[str, Any]) -> np.ndarray | None:
        return None if self._read_masks is None else self._by_agent(step["action_masks"])

    def _tensor(self, array: np.ndarray) -> th.Tensor:
        return th.as_tensor(array, device=self._model.device)

    def _executed(self, actions: np.ndarray) -> np.ndarray:
        space, policy = self._model.action_space, self._networks.policies[0]
        if not isinstance(space, spaces.Box):
            return actions
        return (
            policy.unscale_action(actions) if policy.squash_output else np.minimum(np.maximum(actions, space.low), space.high)
        )

    def collect(self, env: VecEnv, callback: BaseCallback, n_rollout_steps: int) -> bool:
        """Return False if a callback asked to stop. The caller calls ``on_rollout_start`` and ``on_rollout_end``."""
        model, buffer = self._model, self._buffer
        self._networks.start_rollout(self._rngs, n_rollout_steps, self._envs_each)
        if isinstance(self._networks, StackedNetworks):
            self._deferring = is_stock(buffer, "add") and not runs_user_code(callback)
            self._watch = Watch(self._networks.policies, thorough=not self._deferring)
        step: dict[str, Any] = {"self": model, "env": env, "callback": callback, "rollout_buffer": buffer}
        step["n_rollout_steps"] = n_rollout_steps
        action_shape = (env.num_envs, *(model.action_space.shape or ()))

        for n_steps in range(n_rollout_steps):
            if model.use_sde and n_steps and model.sde_sample_freq > 0 and n_steps % model.sde_sample_freq == 0:
                self._networks.reset_noise(self._envs_each)
            obs: Observations = model._last_obs
            if self._read_masks is not None:
                step["action_masks"] = self._read_masks()
            inputs = map_obs(self._by_agent, obs), self._masks(step)
            if self._deferring:
                actions = self._networks.act(*inputs)
            else:
                actions, step["values"], step["log_probs"] = self._networks.act_and_evaluate(*inputs)
                step["obs_tensor"] = obs_as_tensor(obs, model.device)
            actions = actions.reshape(action_shape)
            clipped_actions = self._executed(actions)
            new_obs: Observations
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            model.num_timesteps += self._steps_per_call

            step.update(n_steps=n_steps, obs=obs, actions=actions, clipped_actions=clipped_actions)
            step.update(new_obs=new_obs, rewards=rewards, dones=dones, infos=infos)
            callback.update_locals(step)
            if not callback.on_step():
                self._fill_in_estimates()
                model._last_obs, model._last_episode_starts = new_obs, dones
                return False

            self._keep_weights_current(step)
            model._update_info_buffer(infos, dones)
            if np.count_nonzero(dones):
                rewards = self._with_time_limit_values(rewards, new_obs, dones, infos)
            self._add(step, rewards)
            model._last_obs, model._last_episode_starts = new_obs, dones

        self._fill_in_estimates()
        last_values = self._networks.values(map_obs(self._by_agent, new_obs)).reshape(-1, 1)
        self._compute_advantages(last_values, dones)
        callback.update_locals({"values": self._tensor(last_values), "n_steps": n_rollout_steps})
        return True

    def _keep_weights_current(self, step: dict[str, Any]) -> None:
        policies = [self._model.policy] if self._follows_model else self._networks.policies
        if policies[0] is self._networks.policies[0] and not (self._watch and self._watch.changed()):
            return
        if self._deferring:  # the steps so far belong to the old weights
            actions = step["actions"].reshape(self._n_agents, self._envs_each, -1)
            values, log_probs, _ = self._networks.evaluate(map_obs(self._by_agent, step["obs"]), actions, self._masks(step))
            step["values"], step["log_probs"] = self._tensor(values.reshape(-1, 1)), self._tensor(log_probs.ravel())
        self._fill_in_estimates()
        self._networks, self._watch, self._deferring = GeneralNetworks(policies), None, False

    def _with_time_limit_values(
        self, rewards: np.ndarray, new_obs: Observations, dones: np.ndarray, infos: list[dict]
    ) -> np.ndarray:
        """Add the discounted value of the last observation of each episode that was cut off."""
        finals = {
            env: infos[env]["terminal_observation"]
            for env in np.flatnonzero(dones).tolist()
            if infos[env].get("TimeLimit.truncated", False) and infos[env].get("terminal_observation") is not None
        }
        if not finals:
            return rewards
        values = np.zeros(len(dones), np.float32)
        if isinstance(self._networks, StackedNetworks):  # all agents compute at once, so the other envs fill the gaps
            observations = map_obs(np.copy, new_obs)
            for env, final in finals.items():
                put(observations, env, final)
            values[list(finals)] = self._networks.values(map_obs(self._by_agent, observations)).ravel()[list(finals)]
        else:
            for env, final in finals.items():
                policy = self._networks.policies[env // self._envs_each]
                with th.no_grad():
                    values[env] = policy.predict_values(policy.obs_to_tensor(final)[0]).item()
        return rewards + self._model.gamma * values

    def _add(self, step: dict[str, Any], rewards: np.ndarray) -> None:
        buffer, actions = self._buffer, step["actions"]
        obs: Observations = self._model._last_obs
        starts: Any = self._model._last_episode_starts
        masking = {} if self._read_masks is None else {"action_masks": step["action_masks"]}
        if not self._deferring:
            actions = actions[:, None] if actions.ndim == 1 else actions
            buffer.add(obs, actions, rewards, starts, step["values"], step["log_probs"], **masking)
            return
        for name, masks in masking.items():
            put(getattr(buffer, name), buffer.pos, masks)
        put(buffer.observations, buffer.pos, obs)
        buffer.actions[buffer.pos] = actions.reshape(buffer.n_envs, -1)
        buffer.rewards[buffer.pos], buffer.episode_starts[buffer.pos] = rewards, starts
        buffer.pos += 1
        buffer.full = buffer.pos == buffer.buffer_size

    def _fill_in_estimates(self) -> None:
        """Give the stack's steps their values and log-probabilities.

        Those that were computed step by step, and not edited, are replaced too. Then a callback that only looks does
        not change the run, even by rounding.
        """
        buffer, n_agents, envs_each = self._buffer, self._n_agents, self._envs_each
        if not isinstance(self._networks, StackedNetworks) or not is_stock(buffer, "add"):
            return

        def by_agent(array: np.ndarray) -> np.ndarray:
            return (
                array.reshape(len(array), n_agents, envs_each, -1).swapaxes(0, 1).reshape(n_agents, len(array) * envs_each, -1)
            )

        chunk = max(1, _EVALUATION_CHUNK // envs_each)
        for start in range(0, buffer.pos, chunk):
            steps = slice(start, min(start + chunk, buffer.pos))
            observations = map_obs(by_agent, take(buffer.observations, steps))
            masks = None if self._read_masks is None else by_agent(buffer.action_masks[steps]) != 0  # type: ignore[attr-defined]
            values, log_probs, _ = self._networks.evaluate(observations, by_agent(buffer.actions[steps]), masks)
            for target, result in ((buffer.values[steps], values), (buffer.log_probs[steps], log_probs)):
                result = result.reshape(n_agents, -1, envs_each).swapaxes(0, 1).reshape(-1, buffer.n_envs)
                np.copyto(target, result, where=self._deferring or np.isclose(target, result, _ROUNDING, _ROUNDING))

    def _compute_advantages(self, last_values: np.ndarray, last_dones: np.ndarray) -> None:
        buffer = self._buffer
        if not is_stock(buffer, "add", "compute_returns_and_advantage"):
            buffer.compute_returns_and_advantage(last_values=self._tensor(last_values), dones=last_dones)
            return
        dones = np.vstack([buffer.episode_starts[1:], last_dones]).astype(bool)
        bootstraps = buffer.gamma * np.vstack([buffer.values[1:], last_values.T]) * ~dones
        buffer.advantages[:] = gae(buffer.rewards, buffer.values, bootstraps, dones, buffer.gamma * buffer.gae_lambda)
        buffer.returns = buffer.advantages + buffer.values
