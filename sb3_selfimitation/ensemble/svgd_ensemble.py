"""The ensemble as an SB3 algorithm."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_selfimitation import arguments
from sb3_selfimitation.agent import DEFAULT_IMITATION_COEF, Agent
from sb3_selfimitation.callbacks import current_value
from sb3_selfimitation.engine.general import GeneralNetworks
from sb3_selfimitation.engine.networks import Networks
from sb3_selfimitation.engine.stacked import StackedNetworks
from sb3_selfimitation.engine.threads import blas_threads
from sb3_selfimitation.engine.update import Batch, Coupling
from sb3_selfimitation.engine.weights import assign
from sb3_selfimitation.ensemble.coupling import SteinDirection
from sb3_selfimitation.ensemble.crews import Crews
from sb3_selfimitation.ensemble.diversity import Diversity
from sb3_selfimitation.ensemble.exchange import Exchange
from sb3_selfimitation.ensemble.roles import Start
from sb3_selfimitation.ensemble.shared_statistics import SharedStatistics
from sb3_selfimitation.ensemble.sharing import SplitTeam, fingerprints, mirror, shortened_steps
from sb3_selfimitation.envs import make_mujoco_vec_env
from sb3_selfimitation.envs.registry import MUJOCO_IDS
from sb3_selfimitation.experience.episodes import Episode
from sb3_selfimitation.experience.normalization import Normalization
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.functional.losses import approx_kl
from sb3_selfimitation.functional.svgd import js_kernel, rbf_kernel
from sb3_selfimitation.saving.files import Location
from sb3_selfimitation.sippo import SIPPO

RULES = {
    "n_agents": arguments.integer(1),
    "kernel": arguments.choice("js", "rbf", "independent"),
    "temperature": arguments.number(0, exclusive=True),
    "repulsion_coef": arguments.schedule(arguments.number(0)),
    "explore": arguments.optional(arguments.flag()),
}
_AGENT_ARGUMENTS = (*SIPPO._rules, "policy_kwargs", "rollout_buffer_class", "rollout_buffer_kwargs", "device")
_KL_SAMPLES = 1024
_OVERSHOOT_FINE = 0.5
_MIRROR_STEPS = 8192  # of each agent, between two exchanges of its whole state
_RUN_ARGUMENTS = ("stats_window_size", "tensorboard_log", "verbose", "seed", "_init_setup_model")


class ParameterMismatch(RuntimeError, ValueError):
    """SB3's ``load`` passes on a RuntimeError, but takes a plain ValueError for an old DQN file."""


class SVGDEnsemble(SIPPO):
    """SIPPO agents that learn as one while that pays, explore when it does not, and keep every good thing that they find.

    It takes every argument of SIPPO. ``n_steps`` and ``batch_size`` are per agent, and ``total_timesteps`` counts
    the steps of all agents. ``predict`` and ``policy`` are the best agent's.

    :param env: A VecEnv, whose envs are split evenly among the agents, or an id, of which each agent gets one env
    :param n_steps: None shares PPO's 2048 among the agents, but gives each at least 256
    :param n_agents: The number of agents. Under ``torchrun`` they are split among the ranks.
    :param kernel: How similarity is measured: ``"js"`` on the states visited, ``"rbf"`` on parameters, or ``"independent"``
    :param temperature: T in the JS kernel, ``exp(-JS / T)``
    :param repulsion_coef: The weight of repulsion. It can be a schedule.
    :param explore: If True, agents work in teams or explore, and only explorers are repelled. False is the published
        rule, in which all agents share gradients and are repelled alike. None means True for the JS kernel only.
    """

    file_kind = "SVGDEnsemble"
    _rules: ClassVar[dict[str, arguments.Rule]] = SIPPO._rules | RULES

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 3e-4,
        n_steps: int | None = None,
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
        n_agents: int = 8,
        kernel: str = "js",
        temperature: float = 0.05,
        repulsion_coef: float | Schedule = 1.0,
        **unknown: Any,
    ):
        given = locals()
        inherited = {name: given[name] for name in (*_AGENT_ARGUMENTS, *_RUN_ARGUMENTS)}
        self.n_agents = RULES["n_agents"]("n_agents", n_agents)
        if n_steps is None:
            inherited["n_steps"] = max(256, 2048 // self.n_agents // 64 * 64)
        self.kernel, self.temperature, self.repulsion_coef = kernel, temperature, repulsion_coef
        self._exchange = Exchange()
        if isinstance(env, str):
            env = (make_mujoco_vec_env if env in MUJOCO_IDS else make_vec_env)(env, self._n_local)
        if env is not None and _init_setup_model:  # load() takes any env; learn() checks it
            self._check_split(env.num_envs if isinstance(env, VecEnv) else 1)
        super().__init__(policy, env, **inherited, **unknown)

    @property
    def _local(self) -> slice:
        return self._exchange.share_of(self.n_agents)

    @property
    def _n_local(self) -> int:
        return self._local.stop - self._local.start

    @property
    def _has_roles(self) -> bool:
        return self.n_agents > 1 and (self.kernel == "js" if self.explore is None else self.explore)

    def _check_split(self, n_envs: int) -> None:
        if n_envs % self._n_local:
            raise arguments.ArgumentError(
                f"{n_envs} env(s) cannot be split among `n_agents`={self.n_agents}. Pass an env id, or a VecEnv whose n_envs "
                f"is a multiple of {self._n_local}, such as make_vec_env(env_id, n_envs={self._n_local})."
            )

    def _agent_seed(self, seed: int, index: int) -> int:
        return int(np.random.SeedSequence([seed, index]).generate_state(1)[0]) if index else seed

    def _make_agent(self, index: int) -> SIPPO:
        """A SIPPO without an env, set up as SB3's ``load`` sets one up."""
        own = {
            "explore": self.explore if self.n_agents == 1 else False,
            "seed": None if self.seed is None else self._agent_seed(self.seed, index),
            "_init_setup_model": False,
        }
        agent = SIPPO(self.policy_class, None, **{name: getattr(self, name) for name in _AGENT_ARGUMENTS} | own)  # type: ignore[arg-type]
        agent.observation_space, agent.action_space = self.observation_space, self.action_space
        agent.n_envs = max(1, self.n_envs // self._n_local)
        agent._agent_kwargs = {"n_peers": self.n_agents, "rescale": self._has_roles}
        agent._layout = self._layout
        agent._setup_model()
        return agent

    def _setup_agents(self) -> None:
        self.agents = [self._make_agent(index) for index in range(self.n_agents)]
        if (
            self.kernel == "js" or self._has_roles
        ):  # a gradient is of use to another agent only if their neurons play the same parts
            for agent in self.agents[1:]:
                agent.policy.load_state_dict(self.agents[0].policy.state_dict())
        self.policies = th.nn.ModuleList(agent.policy for agent in self.agents)
        self.policy = self.agents[0].policy
        encoder = self.agents[0]._agent.encoder
        self._diversity = Diversity(encoder, self.n_agents, self.kernel == "js", self._has_roles, self.seed or 0)
        self._repulsion = np.full((self.n_steps, self.n_envs), np.nan, np.float32)
        self._since_mirrored, self._crews = 0, Crews(self._diversity.captains, self._local)
        self._seed_rank(self.seed)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None and hasattr(self, "agents"):
            for index, agent in enumerate(self.agents):
                agent._agent.reseed(self._agent_seed(seed, index))
            self._seed_rank(seed)

    def _seed_rank(self, seed: int | None) -> None:
        """Each env gets the seed that it would have in a single process."""
        if seed is not None and self._exchange.rank:
            th.manual_seed(seed + self._exchange.rank)
            if self.env is not None:
                self.env.seed(seed + self._exchange.rank * self.n_envs)

    @property
    def best_agent(self) -> SIPPO:
        """The agent with the best mean return over its recent episodes, of those that are not exploring."""
        return self.agents[self._diversity.ranking()[0][0]]

    @property
    def solutions(self) -> list[SIPPO]:
        """One agent for each distinct behaviour, best first. Each has 80% of the best gain over the first episodes."""
        return [self.agents[index] for index in self._diversity.solutions()]

    @property
    def kernel_matrix(self) -> np.ndarray:
        """The kernel between all agents. For independent ones it is the JS kernel, measured but not used."""
        if self.kernel == "rbf":
            return rbf_kernel(self._networks(self.agents).actor_parameters())[0]
        return js_kernel(self._diversity.divergence, self.temperature)

    def _local_agents(self) -> Sequence[SIPPO]:
        return self.agents[self._local]

    def _imitation_coefs(self) -> list[float]:
        return list(current_value(self.imitation_coef, self) * ~self._diversity.exploring[self._local])

    def _envs_by_agent(self) -> dict[int, slice | np.ndarray]:
        return self._crews.envs(self.n_envs // self._n_local)

    def _cohorts(self) -> list[np.ndarray]:
        return self._crews.cohorts()

    def _follow_learners(self) -> None:
        for learner, *others in self._crews.by_learner.values():
            assign([self.agents[other].policy for other in others], self.agents[learner].policy.state_dict())

    def _after_teaching(self) -> None:
        if self.agents[0]._agent.demonstrations.episodes:
            self._follow_learners()

    def _split_edited_teams(self) -> None:
        own = fingerprints([agent.policy for agent in self.agents], self._local)
        self._diversity.roles.split_unlike(self._exchange.concatenate(own))
        self._regroup()

    def _regroup(self) -> None:
        before, self._crews = self._crews.by_learner, Crews(self._diversity.captains, self._local)
        for learner, crew in self._crews.by_learner.items():
            if crew != before.get(learner):  # its unfinished episodes are in other envs
                self.agents[learner]._agent.interrupt()

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        self._check_split(self.n_envs)
        self._statistics = SharedStatistics(self._vec_normalize_env)
        if self._exchange.n_ranks > 1:
            self._follow_rank_0()
        if self._exchange.rank:  # only rank 0 writes
            self.set_logger(Logger(None, []))
            callback, progress_bar = None, False
        for agent in self.agents:
            if agent.ep_info_buffer is None or reset_num_timesteps:
                agent.ep_info_buffer, agent.ep_success_buffer = (deque(maxlen=self._stats_window_size) for _ in range(2))
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)

    def _follow_rank_0(self) -> None:
        """The ranks may have had different seeds, or none."""
        weights, diversity = self._exchange.broadcast((self.policies.state_dict(), self._diversity.state_dict()))
        self.policies.load_state_dict(weights)
        self._diversity.load_state_dict(diversity)
        self._regroup()

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        super()._update_info_buffer(infos, dones)
        if dones is not None and np.count_nonzero(dones):
            for env in np.flatnonzero(dones).tolist():
                self._local_agents()[env * self._n_local // len(dones)]._update_info_buffer([infos[env]], dones[env, None])

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "SVGDEnsemble",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)
        mirror(self.agents, self._crews.by_learner, self._exchange, whole=True)
        return self

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        if self._has_roles:
            self._split_edited_teams()
        complete = self._collect(env, callback, rollout_buffer, n_rollout_steps, self._exchange.n_ranks)
        if not all(self._exchange.collect(complete)):
            return False
        if self._exchange.n_ranks > 1:
            self._statistics.merge(self._exchange)
        callback.on_rollout_end()
        return True

    def _repel(self, learners: list[Agent], rollouts: list[Rollout]) -> None:
        """Explorers are repelled, or under the published rule all agents. The others' advantages are NaN."""
        diversity, roles = self._diversity, self._diversity.roles
        frontier = diversity.expedition.to_frontier() if diversity.exploring[self._local].any() else None
        coef = current_value(self.repulsion_coef, self)
        self._repulsion = np.full((self.n_steps, self.n_envs), np.nan, np.float32)
        for (index, envs), learner, rollout in zip(self._envs_by_agent().items(), learners, rollouts, strict=True):
            agent = self._local.start + index
            if frontier and diversity.exploring[agent]:
                advantages = diversity.explorer_advantages(agent, learner, rollout, frontier, self.temperature, coef)
                overshoot = learner.overshoot(self.rollout_buffer.actions[:, envs])
                self._repulsion[:, envs] = advantages - _OVERSHOOT_FINE * (overshoot - overshoot.mean())
                reach = np.inf if agent == roles.seeker else diversity.reach[agent]  # it has another aim than to go far
                learner.return_to_furthest(diversity.expedition.rarity, reach)
            elif self._has_roles and roles.is_on_trial(diversity.captains[agent]):
                learner.return_to_find(rollout)
            elif self.kernel == "js" and self.n_agents > 1 and not self._has_roles:
                self._repulsion[:, envs] = diversity.repulsion_advantages(agent, learner, rollout, self.temperature)

    def _repulsion_by_row(self) -> np.ndarray:
        """Laid out as the buffer's advantages are, which ``get`` changes."""
        buffer = self.rollout_buffer
        return (self._repulsion.T if buffer.generator_ready else self._repulsion).reshape(buffer.advantages.shape)

    def _after_mixing(self, rollouts: list[Rollout]) -> None:
        diversity, crews = self._diversity, self._crews.local
        learners = [self.agents[crew[0]]._agent for crew in crews]
        diversity.observe(crews, learners, rollouts, self._exchange)
        self._repel(learners, rollouts)
        self.policy = self.best_agent.policy
        scores, pairs = diversity.scores.means, ~np.eye(self.n_agents, dtype=bool)
        metrics = {f"agent_{index}_return": score for index, score in enumerate(scores) if np.isfinite(score)}
        if metrics:
            agents, means = diversity.ranking()
            metrics |= {"best_return": means[0], "best_agent": agents[0]} if np.isfinite(means[0]) else {}
        if self.n_agents > 1:
            metrics |= {"js_mean": diversity.divergence[pairs].mean(), "kernel_mean": self.kernel_matrix[pairs].mean()}
        if self._has_roles:
            metrics |= {"n_exploring": diversity.roles.exploring.sum(), "n_teams": len(diversity.roles.teams)}
        for name, value in metrics.items():
            self.logger.record(f"ensemble/{name}", float(value))

    def _input_scale(self, networks: StackedNetworks) -> tuple[np.ndarray, np.ndarray] | None:
        space = self.observation_space
        raw_vectors = isinstance(space, spaces.Box) and len(space.shape) == 1 and not Normalization(self.env).active
        return self._diversity.expedition.visited.scale() if self._has_roles and raw_vectors else None

    def _coupling(self, networks: Networks) -> Coupling | None:
        if self.n_agents == 1 or self.kernel == "independent" or self._has_roles:
            return None
        kernel = self.kernel_matrix if self.kernel == "js" else None
        coef = current_value(self.repulsion_coef, self)
        direction = SteinDirection(networks, self._exchange, kernel, coef, self.temperature)
        return Coupling(direction, self._repulsion_by_row().ravel() if self.kernel == "js" else None)

    def train(self) -> None:
        policies = [agent.policy for agent in self.agents]
        split = [SplitTeam(policies, team) for team in self._crews.split_teams()]
        # The first update also rescales the weights for raw inputs, and that is no step to stretch.
        divergences = self._divergences if self._n_updates else lambda: np.zeros(self.n_agents)
        buffer, advantages, repulsion = self.rollout_buffer, self.rollout_buffer.advantages, self._repulsion_by_row()
        if self._has_roles:  # an explorer follows its repulsion alone
            buffer.advantages = np.where(np.isnan(repulsion), advantages, repulsion)
        shares = self._diversity.roles.step_shares(self._diversity.scores) if self._has_roles else np.ones(self.n_agents)
        with shortened_steps({policies[crew[0]]: shares[crew[0]] for crew in self._crews.local}):
            super().train()
        buffer.advantages = advantages
        self._since_mirrored += self.n_steps * self.n_envs // self._n_local
        mirror(self.agents, self._crews.by_learner, self._exchange, whole=self._since_mirrored >= _MIRROR_STEPS)
        self._since_mirrored *= self._since_mirrored < _MIRROR_STEPS
        for team in split:
            team.merge(divergences)
        self._follow_learners()
        if self._has_roles:
            with blas_threads():
                self._change_roles()
        self.policy = self.best_agent.policy
        for agent in self.agents:
            agent.num_timesteps, agent._n_updates = self.num_timesteps // self.n_agents, self._n_updates
        if self._exchange.n_ranks > 1:
            self.logger.record("ensemble/bytes_sent", self._exchange.bytes_sent)
            self._exchange.bytes_sent = 0

    def _divergences(self) -> np.ndarray:
        """The KL divergence of each learner from the policy that played its crew's rollout. It is 0 for other agents."""
        self.policies.train(False)
        batch, own = Batch.from_buffer(self.rollout_buffer, self._n_local), np.zeros(self._n_local)
        for crew in self._crews.local:
            rows = batch.rows[crew - self._local.start].reshape(1, -1)
            rows = rows[:, :: -(-rows.size // _KL_SAMPLES)]
            with np.errstate(over="ignore", invalid="ignore"):
                log_probs = batch.evaluate(GeneralNetworks([self.agents[crew[0]].policy]), rows)[1]
                own[crew[0] - self._local.start] = approx_kl(log_probs - batch.log_probs[rows]).mean(dtype=np.float64)
        return self._exchange.concatenate(own)

    def _change_roles(self) -> None:
        was_exploring, moves = self._diversity.roles.exploring.copy(), self._diversity.reassign()
        for crew in self._crews.local:
            if was_exploring[crew[0]] and self._diversity.roles.finds[crew[0]]:
                self.agents[crew[0]]._agent.mark_find()
        on_other_ranks = {source for agent, source, _ in moves if agent // self._n_local != source // self._n_local}
        mirror(self.agents, on_other_ranks, self._exchange, whole=True)
        for agent, source, start in moves:
            learner, model = self.agents[agent]._agent, self.agents[source]._agent
            if start != Start.EXPLORE:
                learner.become(model)
            if start != Start.JOIN:
                learner.copy_from(model)
            if start == Start.EXPLORE_AFRESH:
                learner.forget_actions()
        for agent in np.flatnonzero(self._diversity.exploring).tolist():
            self.agents[agent]._agent.start_exploring(afresh=not was_exploring[agent])
        self._regroup()

    def credit(self, observations: Any, actions: Any, rewards: Any) -> np.ndarray:
        """That of the best agent. See ``SIPPO.credit``."""
        return self.best_agent.credit(observations, actions, rewards)

    @property
    def best_episodes(self) -> list[Episode]:
        """Those of the best agent."""
        return self.best_agent.best_episodes

    def export_ppo(self, path: Location) -> None:
        """Export the best agent. See ``SIPPO.export_ppo``."""
        if not self._exchange.rank:
            self.best_agent.export_ppo(path)

    def save(self, path: Location, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save all agents in one zip. Under ``torchrun`` only rank 0 writes."""
        if not self._exchange.rank:
            super().save(path, exclude, include)

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto") -> None:
        if exact_match and isinstance(load_path_or_dict, dict):
            n_saved = sum(name.startswith("policies.") and name.endswith(".optimizer") for name in load_path_or_dict)
            if n_saved != self.n_agents:
                raise ParameterMismatch(
                    f"`n_agents` is {self.n_agents}, but the parameters are those of an ensemble of {n_saved}"
                )
        super().set_parameters(load_path_or_dict, exact_match, device)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [f"policies.{index}{part}" for index in range(self.n_agents) for part in ("", ".optimizer")], []

    def _excluded_save_params(self) -> list[str]:
        own = ["agents", "_diversity", "_crews", "_exchange", "_statistics", "_repulsion", "_since_mirrored"]
        return [*super()._excluded_save_params(), *own]

    @classmethod
    def _needed_for_setup(cls, state: dict[str, Any]) -> dict[str, Any]:
        return super()._needed_for_setup(state["agents"][0])

    def _extra_state(self) -> dict[str, Any]:
        return {"agents": [agent._extra_state() for agent in self.agents], "diversity": self._diversity.state_dict()}

    def _load_extra_state(self, state: dict[str, Any]) -> None:
        for agent, saved in zip(self.agents, state["agents"], strict=True):
            agent._load_extra_state(saved)
            agent.num_timesteps = self.num_timesteps // self.n_agents
            if self.use_sde:  # SB3's load resamples only the noise of ``self.policy``
                agent.policy.reset_noise()
        self._diversity.load_state_dict(state["diversity"])
        self._crews = Crews(self._diversity.captains, self._local)
        self.policy = self.best_agent.policy
