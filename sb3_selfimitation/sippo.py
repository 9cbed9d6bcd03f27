"""PPO with self-imitation and return redistribution."""

import inspect
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import explained_variance
from stable_baselines3.common.vec_env import VecEnv

from sb3_selfimitation import arguments
from sb3_selfimitation.agent import DEFAULT_IMITATION_COEF, RULES, Agent, is_plain_ppo
from sb3_selfimitation.callbacks import MixingCallback, current_value
from sb3_selfimitation.credit.explain import explain
from sb3_selfimitation.engine.collect import Collector
from sb3_selfimitation.engine.finite import undone_unless_finite
from sb3_selfimitation.engine.general import GeneralNetworks
from sb3_selfimitation.engine.networks import Networks
from sb3_selfimitation.engine.stacked import StackedNetworks
from sb3_selfimitation.engine.stock import can_stack, makes_own_minibatches
from sb3_selfimitation.engine.threads import HEAVY_WORK, blas_threads
from sb3_selfimitation.engine.update import Batch, Coupling, Settings, shuffler, update
from sb3_selfimitation.experience.episodes import Episode
from sb3_selfimitation.experience.normalization import Normalization
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.functional.conditioning import input_scale
from sb3_selfimitation.functional.observations import take
from sb3_selfimitation.imitation.cloning import clone_best_episodes
from sb3_selfimitation.imitation.demonstrations import as_episode
from sb3_selfimitation.imitation.reading import copied, fitted
from sb3_selfimitation.saving.algorithm import SafeSaving
from sb3_selfimitation.saving.files import Location, atomic_write

_SCALE_SAMPLE = 4096  # about the most steps from which the scale of the inputs is taken
PPO_RULES = {
    "learning_rate": arguments.schedule(arguments.number(0)),
    "n_steps": arguments.integer(1),
    "batch_size": arguments.integer(1),
    "n_epochs": arguments.integer(1),
    "gamma": arguments.number(0, 1),
    "gae_lambda": arguments.number(0, 1),
    "clip_range": arguments.schedule(arguments.number(0)),
    "clip_range_vf": arguments.optional(arguments.schedule(arguments.number(0, exclusive=True))),
    "normalize_advantage": arguments.flag(),
    "ent_coef": arguments.number(),
    "vf_coef": arguments.number(0),
    "max_grad_norm": arguments.number(0),
    "use_sde": arguments.flag(),
    "sde_sample_freq": arguments.integer(-1),
    "target_kl": arguments.optional(arguments.number(0)),
}


class _OwnCallback(MixingCallback):
    model: SIPPO

    def _agents(self) -> list[Agent]:
        return [member._agent for member in self.model._local_agents()]

    def _imitation_coefs(self) -> list[float]:
        return self.model._imitation_coefs()

    def _envs_by_agent(self) -> dict[int, slice | np.ndarray]:
        return self.model._envs_by_agent()

    def _teach(self, ending: bool) -> None:
        super()._teach(ending)
        self.model._after_teaching()

    def _after_mixing(self, rollouts: list[Rollout]) -> None:
        self.model._after_mixing(rollouts)


class SIPPO(SafeSaving, PPO):
    """PPO that also learns from its own best episodes, and spreads delayed rewards over the steps that earned them.

    It takes every argument of PPO, in the same order. ``imitation_coef=0, redistribute=False`` is plain PPO.

    :param imitation_coef: The weight of the imitation advantage, from 0 to 1; the environment's has the rest.
        It can be a schedule. It counts as 0 while no stored episode is better than the policy's recent mean.
    :param n_best_episodes: How many episodes to keep
    :param redistribute: Whether to spread delayed rewards. Dense rewards stay as they are.
    :param explore: Whether to reward novelty. None does so when the rewards give the policy nothing to go on.
    :param recipe: ``"paper"`` takes the published ranking, discriminator and reward in place of ours
    """

    file_kind = "SIPPO"
    _rules: ClassVar[dict[str, arguments.Rule]] = PPO_RULES | RULES
    _agent_kwargs: Mapping[str, Any] = {}
    _layout: Sequence[Any] | None = None

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 3e-4,
        n_steps: int = 2048,
        batch_size: int = 64,
        n_epochs: int = 10,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        clip_range: float | Schedule = 0.2,
        clip_range_vf: float | Schedule | None = None,
        normalize_advantage: bool = True,
        ent_coef: float = 0.0,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        target_kl: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        imitation_coef: float | Schedule = DEFAULT_IMITATION_COEF,
        n_best_episodes: int = 10,
        redistribute: bool = True,
        explore: bool | None = None,
        recipe: str = "default",
        **unknown: Any,
    ):
        of_ppo = inspect.signature(PPO).parameters
        given = {name: value for name, value in locals().items() if name in of_ppo}
        self.imitation_coef, self.n_best_episodes, self.redistribute = imitation_coef, n_best_episodes, redistribute
        self.explore, self.recipe = explore, recipe
        self._refuse_unknown(unknown)
        try:
            super().__init__(**given | arguments.check(given, PPO_RULES), **unknown)
        except AssertionError as error:  # how PPO refuses an argument
            raise arguments.ArgumentError(str(error)) from error.__cause__

    def _setup_model(self) -> None:
        # Here, because load() and the Zoo write arguments straight into the instance.
        vars(self).update(arguments.check(vars(self), self._rules))
        if self.batch_size == 1 and self.normalize_advantage:
            raise arguments.ArgumentError("`batch_size` must be at least 2 when `normalize_advantage` is True, not 1")
        super()._setup_model()
        self._mixing = _OwnCallback()
        self._setup_agents()

    def _setup_agents(self) -> None:
        self._agent = Agent(
            self.policy, self.seed, {name: getattr(self, name) for name in RULES}, layout=self._layout, **self._agent_kwargs
        )

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None and hasattr(self, "_agent"):
            self._agent.reseed(seed)

    def _local_agents(self) -> Sequence[SIPPO]:
        """The agents that this process trains."""
        return [self]

    def _work(self) -> int:
        """Multiply-adds in one pass of a minibatch through one agent's networks."""
        return min(self.batch_size, self.n_steps * self.n_envs) * sum(weights.numel() for weights in self.policy.parameters())

    def _networks(self, agents: Sequence[SIPPO] | None = None) -> StackedNetworks | GeneralNetworks:
        policies = [agent.policy for agent in agents or self._local_agents()]
        host_is_faster = self.device.type == "cpu" or self._work() <= HEAVY_WORK
        return StackedNetworks(policies) if host_is_faster and can_stack(*policies) else GeneralNetworks(policies)

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        # Ours comes first, so that it sees a NaN before a checkpoint does, and others see the mixed advantages.
        users = super()._init_callback(callback, progress_bar)
        self._mixing.init_callback(self)
        callbacks = CallbackList([self._mixing, users])
        callbacks.model = self
        return callbacks

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "SIPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)

    def _mask_reader(self, env: VecEnv) -> Callable[[], np.ndarray] | None:
        return None

    def _collect(self, env: VecEnv, callback: BaseCallback, buffer: RolloutBuffer, n_steps: int, n_ranks: int = 1) -> bool:
        assert self._last_obs is not None, "No previous observation was provided"
        agents = self._local_agents()
        for agent in agents:
            agent.policy.set_training_mode(False)
        buffer.reset()
        callback.on_rollout_start()
        rngs = [agent._agent.action_rng for agent in agents]
        collector = Collector(self, self._networks(), rngs, buffer, n_ranks * env.num_envs, self._mask_reader(env))
        with blas_threads():
            return collector.collect(env, callback, n_steps)

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        complete = self._collect(env, callback, rollout_buffer, n_rollout_steps)
        if complete:
            callback.on_rollout_end()
        return complete

    def _input_scale(self, networks: StackedNetworks) -> tuple[np.ndarray, np.ndarray] | None:
        if not self._agent.plan.standardize:
            return None
        batch = Batch.from_buffer(self.rollout_buffer, 1)
        return input_scale(
            networks.inputs(take(batch.observations, batch.rows[:, :: 1 + batch.rows.size // _SCALE_SAMPLE]))[0]
        )

    def _coupling(self, networks: Networks) -> Coupling | None:
        return None

    def _imitation_coefs(self) -> list[float]:
        return [current_value(self.imitation_coef, self)]

    def _after_mixing(self, rollouts: list[Rollout]) -> None:
        pass

    def _envs_by_agent(self) -> dict[int, slice | np.ndarray]:
        return {0: slice(None)}

    def _after_teaching(self) -> None:
        pass

    def _cohorts(self) -> list[np.ndarray]:
        """Indices of local agents, for each stacked update. The first in a row learns from the steps of the whole row."""
        return [np.zeros((1, 1), int)]

    def _permutation(self, agents: Sequence[SIPPO]) -> Callable[[int], np.ndarray]:
        if agents == [self] and is_plain_ppo(vars(self)):
            return np.random.permutation  # plain PPO draws its minibatches as PPO does
        return shuffler([agent._agent.minibatch_rng for agent in agents])

    def train(self) -> None:
        agents, buffer = self._local_agents(), self.rollout_buffer
        own_minibatches = makes_own_minibatches(buffer)
        if own_minibatches and agents != [self]:
            warnings.warn(
                "An ensemble draws each agent's minibatches itself, and does not call the buffer's `get`", stacklevel=2
            )
            own_minibatches = False
        if own_minibatches:
            with undone_unless_finite([self.policy]):
                super().train()
        for agent in agents:
            agent.policy.set_training_mode(True)
        self._update_learning_rate([agent.policy.optimizer for agent in agents])
        settings = Settings(
            n_epochs=self.n_epochs,
            batch_size=self.batch_size,
            clip_range=self.clip_range(self._current_progress_remaining),  # type: ignore[operator]
            max_grad_norm=self.max_grad_norm,
            clip_range_vf=self.clip_range_vf and self.clip_range_vf(self._current_progress_remaining),  # type: ignore[operator]
            normalize_advantage=self.normalize_advantage,
            ent_coef=self.ent_coef,
            vf_coef=self.vf_coef,
            target_kl=self.target_kl,
        )
        for cohort in self._cohorts():
            learners, n_pooled = [agents[index] for index in cohort[:, 0]], cohort.shape[1]
            networks, pooled = self._networks(learners), replace(settings, batch_size=self.batch_size * n_pooled)
            if isinstance(networks, StackedNetworks) and (scale := self._input_scale(networks)):
                networks.standardize_inputs(*scale)
            with blas_threads(self._work() * n_pooled):
                if not own_minibatches:
                    batch = Batch.from_buffer(buffer, len(agents))
                    batch.rows = batch.rows[cohort].reshape(len(cohort), -1)
                    metrics = update(networks, batch, pooled, self._permutation(learners), self._coupling(networks))
                if current_value(self.imitation_coef, self):
                    lessons = [learner._agent.lesson() for learner in learners]
                    n_samples = buffer.buffer_size * buffer.n_envs // len(agents) * n_pooled
                    cloning = clone_best_episodes(networks, lessons, Normalization(self.env), pooled, n_samples)
                    self.logger.record("self_imitation/cloning", cloning)
        if not own_minibatches:
            self._log_update(metrics, settings)

    def _log_update(self, metrics: dict[str, float], settings: Settings) -> None:
        agents, buffer = self._local_agents(), self.rollout_buffer
        self._n_updates += int(metrics.pop("n_epochs"))
        metrics["explained_variance"] = explained_variance(buffer.values.ravel(), buffer.returns.ravel())
        metrics["clip_range"] = float(settings.clip_range)
        if settings.clip_range_vf is not None:
            metrics["clip_range_vf"] = settings.clip_range_vf
        if hasattr(self.policy, "log_std"):
            metrics["std"] = float(np.mean([th.exp(agent.policy.log_std).mean().item() for agent in agents]))
        for name, value in metrics.items():
            self.logger.record(f"train/{name}", value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def add_demonstrations(self, episodes: Iterable[Any]) -> None:
        """Keep these episodes. ``learn`` clones them, and holds the policy to them until its returns no longer need that.

        :param episodes: A Minari dataset, or dicts with the arrays of ``add_demonstration``. If one is bad, none is added.
        """
        members = getattr(self, "agents", [self])
        checked = fitted(copied(episodes, members[0]._agent.demonstrations.n_bytes), self.observation_space, self.action_space)
        for member in members:
            member._agent.demonstrations.add(checked, member._agent.bytes_per_episode(member.n_envs))

    def add_demonstration(self, observations: Any, actions: Any, rewards: Any = None, action_masks: Any = None) -> None:
        """Add one episode. With rewards it is also among the best ones, until ``n_best_episodes`` others are as good.

        :param observations: One per step, not normalised. One more, after the last step, is ignored.
        :param actions: As they were passed to the env
        :param rewards: As the env paid them
        :param action_masks: For MaskableSIPPO, the env's mask before each step. Without them every action counts as legal.
        """
        self.add_demonstrations(
            [{"observations": observations, "actions": actions, "rewards": rewards, "action_masks": action_masks}]
        )

    def credit(self, observations: Any, actions: Any, rewards: Any) -> np.ndarray:
        """What each step of one episode earned, by the reward model. It sums to the episode's return.

        The arguments are those of ``add_demonstration``.
        """
        agent, spaces = self._agent, (self.observation_space, self.action_space)
        return explain(agent.credit, agent.encoder, as_episode(observations, actions, rewards, *spaces, sys.maxsize))

    @property
    def best_episodes(self) -> list[Episode]:
        """Copies of the stored episodes, best first: dicts of raw ``observations``, ``actions``, ``rewards`` and totals."""
        return deepcopy(self._agent.best.episodes)

    def export_ppo(self, path: Location) -> None:
        """Save the policy and PPO's arguments in a zip that stock ``PPO.load`` opens without this package."""
        with atomic_write(path) as file:
            PPO.save(self, file, exclude=[*RULES, "_agent_kwargs"])

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_agent", "_layout", "_mixing"]

    @classmethod
    def _needed_for_setup(cls, state: dict[str, Any]) -> dict[str, Any]:
        return {"_layout": state["layout"]}

    def _extra_state(self) -> dict[str, Any]:
        return self._agent.state_dict()

    def _load_extra_state(self, state: dict[str, Any]) -> None:
        self._agent.load_state_dict(state)
        self._agent.tutor.pause_trial(self.policy)
