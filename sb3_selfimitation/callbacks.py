"""Self-imitation as a callback, for any SB3 algorithm."""

import sys
from abc import abstractmethod
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import FloatSchedule

from sb3_selfimitation import arguments
from sb3_selfimitation.adapters.rollout import has_own_advantages
from sb3_selfimitation.agent import DEFAULT_IMITATION_COEF, RULES, Agent
from sb3_selfimitation.credit.explain import NO_PAYOUT_YET, explain
from sb3_selfimitation.credit.redistribution import Redistribution
from sb3_selfimitation.engine.threads import blas_threads
from sb3_selfimitation.experience.episodes import Episode
from sb3_selfimitation.experience.features import Encoder, Layout
from sb3_selfimitation.experience.recorder import Recorder
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.imitation.demonstrations import as_episode
from sb3_selfimitation.imitation.reading import Demonstration, copied, fitted, size_of
from sb3_selfimitation.off_policy import OffPolicyHooks
from sb3_selfimitation.saving.files import Location, append_state, atomic_write, read_state


def current_value(schedule: float | Schedule, model: BaseAlgorithm) -> float:
    """The value of a constant or a schedule, at the model's step."""
    return FloatSchedule(schedule)(max(0.0, 1 - model.num_timesteps / max(model._total_timesteps, 1)))


class MixingCallback(BaseCallback):
    """Records each rollout, and writes each agent's mixed advantages into its columns of the rollout buffer."""

    model: OnPolicyAlgorithm

    def __init__(self) -> None:
        super().__init__()
        self._recorder: Recorder | None = None
        self._stale_starts: np.ndarray | None = None
        self._innermost_env: Any = None
        self._mark: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """The variables of the last ``learn`` include modules, which cannot be copied."""
        return vars(self) | {"locals": {}, "globals": {}, "_innermost_env": None}

    @abstractmethod
    def _agents(self) -> list[Agent]:
        """They share the envs evenly, in order."""

    @abstractmethod
    def _imitation_coefs(self) -> list[float]:
        """The current one of each agent."""

    def _envs_by_agent(self) -> dict[int, slice | np.ndarray]:
        """The agents that learn, by index, and the envs that each learns from."""
        return {0: slice(None)}

    def _after_mixing(self, rollouts: list[Rollout]) -> None:
        pass

    def _reset_mark(self) -> Any:
        """SB3's VecEnvs replace this list in ``reset``, so it shows an evaluation on the training env."""
        return getattr(self._innermost_env, "_seeds", None)

    def _teach(self, ending: bool) -> None:
        agents, coefs, n_envs = self._agents(), self._imitation_coefs(), self.model.n_envs
        for index, envs in self._envs_by_agent().items():
            agent, n_shares = agents[index], n_envs // len(np.arange(n_envs)[envs])
            agent.tutor.between_rollouts(self.model, agent.policy, n_shares, bool(coefs[index]), ending)

    def _on_training_end(self) -> None:
        self._teach(ending=True)

    def _on_rollout_start(self) -> None:
        self._teach(ending=False)
        model, cut_short = self.model, self._recorder is not None
        self._innermost_env, self._recorder = self.training_env.unwrapped, None
        was_reset = self._mark is not self._reset_mark()
        if (was_reset or cut_short) and model._last_episode_starts is self._stale_starts:  # the model knows nothing of it
            model._last_episode_starts = np.zeros(model.n_envs, bool)
        self._recorder, self._mark = Recorder(model), self._reset_mark()
        if was_reset or cut_short:
            self._recorder.mark_gap()

    def _on_step(self) -> bool:
        assert self._recorder is not None
        step = self.locals
        if self._mark is not (mark := self._reset_mark()):
            self._recorder.mark_gap()
            self._mark = mark
        self._recorder.record(step["new_obs"], step["rewards"], step["dones"], step["infos"])
        self._stale_starts = self.model._last_episode_starts
        return True

    def _on_rollout_end(self) -> None:
        assert self._recorder is not None
        model, buffer, agents = self.model, self.model.rollout_buffer, self._agents()
        whole = self._recorder.finish(agents[0].encoder, [agent.policy for agent in agents])
        self._stale_starts, hands_off = model._last_episode_starts, has_own_advantages(buffer, whole)
        rollouts, metrics, coefs = [], [], self._imitation_coefs()
        with blas_threads():
            for index, envs in self._envs_by_agent().items():
                rollouts.append(whole.columns(envs))
                targets, own_metrics = agents[index].process(rollouts[-1], coefs[index], hands_off)
                if targets.advantages is not None:
                    buffer.advantages[:, envs] = targets.advantages
                if targets.returns is not None:
                    buffer.returns[:, envs] = targets.returns
                metrics.append(own_metrics)
            self._after_mixing(rollouts)
        self._recorder = None
        for name in set().union(*metrics):
            self.logger.record(f"self_imitation/{name}", float(np.mean([each[name] for each in metrics if name in each])))


class SelfImitationCallback(MixingCallback):
    """Adds self-imitation and return redistribution to PPO, A2C, TRPO, MaskablePPO or RecurrentPPO.

    On SAC, TD3, DDPG, DQN, TQC, QRDQN or CrossQ it redistributes, and ``imitation_coef``, ``explore`` and ``recipe`` rest.

    :param imitation_coef: The weight of the imitation advantage, from 0 to 1; the environment's has the rest.
        It can be a schedule. It counts as 0 while no stored episode is better than the policy's recent mean.
    :param n_best_episodes: How many episodes to keep
    :param redistribute: Whether to spread delayed rewards over the steps that earned them. Dense rewards stay as they are.
    :param explore: Whether to reward novelty. None does so when the rewards give the policy nothing to go on.
    :param recipe: ``"paper"`` takes the published ranking, discriminator and reward in place of ours
    """

    def __init__(
        self,
        imitation_coef: float | Schedule = DEFAULT_IMITATION_COEF,
        n_best_episodes: int = 10,
        redistribute: bool = True,
        explore: bool | None = None,
        recipe: str = "default",
    ):
        super().__init__()
        self._options = arguments.check(locals(), RULES)
        self.imitation_coef = self._options["imitation_coef"]
        self.agent: Agent | None = None
        self._off_policy = OffPolicyHooks(self._options["redistribute"])
        self._spaces: tuple[Any, Any] | None = None
        self._loaded: dict[str, Any] | None = None
        self._demonstrations: list[list[Demonstration]] = []  # by call, until there is an agent

    def _agents(self) -> list[Agent]:
        assert self.agent is not None
        return [self.agent]

    def _imitation_coefs(self) -> list[float]:
        return [current_value(self.imitation_coef, self.model)]

    def _init_callback(self) -> None:
        model = self.model
        if not isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm):
            raise ValueError(f"SelfImitationCallback needs an on-policy or off-policy algorithm, not {type(model).__name__}")
        if isinstance(getattr(model, "_mixing", None), MixingCallback):
            raise ValueError(f"{type(model).__name__} imitates by itself: give it the arguments, and leave out the callback")
        spaces = model.observation_space, model.action_space
        if self._spaces not in (None, spaces):
            raise ValueError(f"This callback has learned on the spaces {self._spaces}, not on {spaces}: make a new one")
        self._spaces = spaces
        if self.agent is None:
            self.agent = Agent(model.policy, model.seed, self._options, layout=(self._loaded or {}).get("layout"))
            if self._loaded is not None:
                self.agent.load_state_dict(self._loaded)
                self._loaded = None
        self.agent.policy = model.policy
        if self._demonstrations or self.agent.demonstrations.episodes:
            self._refuse_demonstrations_off_policy()
        while self._demonstrations:
            self.add_demonstrations(self._demonstrations.pop(0))

    def _on_rollout_start(self) -> None:
        if isinstance(self.model, OffPolicyAlgorithm):
            self._innermost_env = self.training_env.unwrapped
        else:
            super()._on_rollout_start()

    def _on_step(self) -> bool:
        if not isinstance(self.model, OffPolicyAlgorithm):
            return super()._on_step()
        self._off_policy.on_step(self.model, *self._agents(), self._reset_mark())
        return True

    def _on_rollout_end(self) -> None:
        if isinstance(self.model, OffPolicyAlgorithm):
            self._off_policy.before_updates(self.model, *self._agents())
        else:
            super()._on_rollout_end()

    def _on_training_end(self) -> None:
        if isinstance(self.model, OffPolicyAlgorithm):
            self._off_policy.on_training_end(self.model, *self._agents())
        else:
            super()._on_training_end()

    def credit(self, observations: Any, actions: Any, rewards: Any) -> np.ndarray:
        """See ``SIPPO.credit``."""
        if self._spaces is None:
            raise ValueError(NO_PAYOUT_YET)
        episode = as_episode(observations, actions, rewards, *self._spaces, sys.maxsize)
        if self._loaded is None:
            return explain(self._agents()[0].credit, self._agents()[0].encoder, episode)
        encoder = Encoder(*self._spaces, Layout(*self._loaded["layout"]))  # an agent needs a policy, which comes with `learn`
        credit = Redistribution(encoder, np.random.default_rng(0))
        credit.load_state_dict(self._loaded["credit"])
        return explain(credit, encoder, episode)

    def _refuse_demonstrations_off_policy(self) -> None:
        if isinstance(self.model, OffPolicyAlgorithm):
            raise ValueError(f"Demonstrations need an on-policy algorithm such as PPO or A2C, not {type(self.model).__name__}")

    def add_demonstrations(self, episodes: Iterable[Any]) -> None:
        """See ``SIPPO.add_demonstrations``. Before the first ``learn``, they meet the spaces only when that starts."""
        if self.agent is None or self._spaces is None:
            self._demonstrations.append(copied(episodes, sum(size_of(each) for call in self._demonstrations for each in call)))
        else:
            self._refuse_demonstrations_off_policy()
            checked = fitted(copied(episodes, self.agent.demonstrations.n_bytes), *self._spaces)
            self.agent.demonstrations.add(checked, self.agent.bytes_per_episode(self.model.n_envs))

    def add_demonstration(self, observations: Any, actions: Any, rewards: Any = None, action_masks: Any = None) -> None:
        """See ``SIPPO.add_demonstration``."""
        self.add_demonstrations(
            [{"observations": observations, "actions": actions, "rewards": rewards, "action_masks": action_masks}]
        )

    @property
    def best_episodes(self) -> list[Episode]:
        """Copies of the stored episodes, best first."""
        if self.agent is not None:
            return deepcopy(self.agent.best.episodes)
        return deepcopy(self._loaded["episodes"]["episodes"]) if self._loaded else []

    def save(self, path: Location) -> None:
        """Write the arguments, the best episodes, and the networks with their optimisers. Save the model beside it."""
        state = {
            "arguments": self._options | {"imitation_coef": self.imitation_coef},
            "spaces": self._spaces,
            "agent": self._loaded if self.agent is None else self.agent.state_dict(),
            "demonstrations": self._demonstrations,
            "replay_shares": tuple(self._off_policy.shares),
        }
        with atomic_write(path) as file:
            append_state(file, "SelfImitationCallback", state)

    @classmethod
    def load(cls, path: Location, **kwargs: Any) -> SelfImitationCallback:
        """Restore a saved callback. Load only files that you trust: they can run code.

        :param kwargs: Arguments to change
        """
        state = read_state(path, "SelfImitationCallback", kwargs)
        if state is None:
            raise ValueError(f"{path} was not saved by SelfImitationCallback")
        callback = cls(**state["arguments"] | kwargs)
        callback._spaces, callback._loaded, callback._demonstrations = (
            state["spaces"],
            state["agent"],
            state["demonstrations"],
        )
        callback._off_policy = OffPolicyHooks(callback._options["redistribute"], state["replay_shares"])
        return callback
