"""CEM and ES behind SB3's API. They use ARS's policies and logs, but each env plays a different candidate."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces
from sb3_contrib.ars import ARS
from sb3_contrib.ars.policies import ARSPolicy
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule

from sb3_selfimitation import arguments
from sb3_selfimitation.baselines.population import Population
from sb3_selfimitation.baselines.search import CrossEntropySearch, EvolutionSearch, Search
from sb3_selfimitation.callbacks import current_value
from sb3_selfimitation.engine.threads import blas_threads
from sb3_selfimitation.saving.algorithm import SafeSaving
from sb3_selfimitation.seeding import Purpose, generator


class ParameterSearch(SafeSaving):
    """Scores each candidate of a generation by the return of one episode.

    :param policy: ``"MlpPolicy"`` or ``"LinearPolicy"``. Both are deterministic.
    :param pop_size: Candidates per generation
    :param delta_std: The standard deviation of the noise on the parameters. It can be a schedule.
    :param kwargs: SB3's ``policy_kwargs``, ``stats_window_size``, ``tensorboard_log``, ``verbose``, ``seed`` and ``device``
    """

    policy: ARSPolicy
    policy_aliases = ARS.policy_aliases
    dump_logs: Any = ARS.dump_logs
    _rules: ClassVar[dict[str, arguments.Rule]] = {
        "pop_size": arguments.integer(2),
        "learning_rate": arguments.schedule(arguments.number(0)),
        "delta_std": arguments.schedule(arguments.number(0, exclusive=True)),
    }

    def __init__(
        self,
        policy: str | type[ARSPolicy],
        env: GymEnv | str,
        pop_size: int,
        learning_rate: float | Schedule,
        delta_std: float | Schedule,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        self._refuse_unknown(kwargs)
        supported = (spaces.Box, spaces.Discrete)
        super().__init__(policy, env, learning_rate, support_multi_env=True, supported_action_spaces=supported, **kwargs)
        self.pop_size, self.delta_std = pop_size, delta_std
        if _init_setup_model:
            self._setup_model()

    @abstractmethod
    def _make_search(self, n_parameters: int, rng: np.random.Generator) -> Search: ...

    def _setup_model(self) -> None:
        vars(self).update(arguments.check(vars(self), self._rules))
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self.policy = self.policy_class(self.observation_space, self.action_space, **self.policy_kwargs).to(self.device)  # type: ignore[assignment]
        for parameter in [layer for layer in self.policy.action_net if hasattr(layer, "weight")][-1].parameters():
            parameter.data.zero_()  # start from the neutral action, but keep the hidden layers' random features
        self._search = self._make_search(len(self.policy.parameters_to_vector()), generator(self.seed, Purpose.SEARCH))

    def _score(self, candidates: np.ndarray, callback: BaseCallback) -> np.ndarray | None:
        """An env whose episode ends takes the next candidate. Returns None if a callback stops training."""
        env, normalizer = self.env, self._vec_normalize_env
        assert env is not None
        scores, waiting = np.zeros(len(candidates)), list(range(len(candidates)))
        playing, population = np.full(env.num_envs, -1), Population(self.policy, env.num_envs)
        new_obs, dones = env.reset(), np.ones(env.num_envs, bool)
        while True:
            for index in np.flatnonzero(dones):
                playing[index] = waiting.pop(0) if waiting else -1
                if playing[index] >= 0:
                    population.assign(int(index), candidates[playing[index]])
            if (playing < 0).all():
                return scores
            actions = population.act(new_obs)
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += env.num_envs
            paid, scored = rewards if normalizer is None else normalizer.get_original_reward(), playing >= 0
            if not np.isfinite(paid).all():
                raise ValueError(
                    f"Env {np.isfinite(paid).argmin()} returned a NaN or infinite reward at step {self.num_timesteps}"
                )
            scores[playing[scored]] += paid[scored]
            callback.update_locals(
                {"new_obs": new_obs, "actions": actions, "rewards": rewards, "dones": dones, "infos": infos}
            )
            if not callback.on_step():
                return None
            self._update_info_buffer([info for info, counts in zip(infos, scored, strict=True) if counts], dones[scored])

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        name = tb_log_name or type(self).__name__
        total_timesteps, callback = self._setup_learn(total_timesteps, callback, reset_num_timesteps, name, progress_bar)
        callback.on_training_start(locals(), globals())
        while self.num_timesteps < total_timesteps:
            std, learning_rate = current_value(self.delta_std, self), current_value(self.learning_rate, self)
            self._search.mean[:] = self.policy.parameters_to_vector()
            candidates = self._search.ask(self.pop_size, std)
            callback.on_rollout_start()
            with blas_threads():
                scores = self._score(candidates, callback)
            if scores is None:
                break
            callback.on_rollout_end()
            self._search.tell(candidates, scores, learning_rate)
            self.policy.load_from_vector(self._search.mean.copy())
            self._n_updates += 1
            for key, value in {"delta_std": std, "learning_rate": learning_rate, "iterations": self._n_updates}.items():
                self.logger.record(f"train/{key}", value)
            self.logger.record("rollout/return_std", float(scores.std()))
            if log_interval is not None and self._n_updates % log_interval == 0:
                self.dump_logs()
        callback.on_training_end()
        return self

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_search"]

    def _extra_state(self) -> dict[str, Any]:
        return self._search.state_dict()

    def _load_extra_state(self, state: dict[str, Any]) -> None:
        self._search.load_state_dict(state)


class CEM(ParameterSearch):
    """The cross-entropy method. See ``ParameterSearch`` for the other arguments.

    :param learning_rate: How far the Gaussian moves toward the one fitted to the elite, from 0 to 1
    :param elite_fraction: The share of the candidates that it is fitted to
    """

    file_kind = "CEM"
    _rules: ClassVar[dict[str, arguments.Rule]] = ParameterSearch._rules | {
        "learning_rate": arguments.schedule(arguments.number(0, 1)),
        "elite_fraction": arguments.number(0, 1),
    }

    def __init__(
        self,
        policy: str | type[ARSPolicy],
        env: GymEnv | str,
        pop_size: int = 32,
        learning_rate: float | Schedule = 1.0,
        delta_std: float | Schedule = 0.03,
        elite_fraction: float = 0.2,
        **kwargs: Any,
    ):
        self.elite_fraction = elite_fraction
        super().__init__(policy, env, pop_size, learning_rate, delta_std, **kwargs)

    def _make_search(self, n_parameters: int, rng: np.random.Generator) -> Search:
        return CrossEntropySearch(n_parameters, rng, self.elite_fraction)


class ES(ParameterSearch):
    """Evolution strategies with mirrored noise and rank shaping. See ``ParameterSearch`` for the other arguments.

    :param pop_size: An even number
    :param learning_rate: Adam's step size
    """

    file_kind = "ES"

    def __init__(
        self,
        policy: str | type[ARSPolicy],
        env: GymEnv | str,
        pop_size: int = 32,
        learning_rate: float | Schedule = 0.03,
        delta_std: float | Schedule = 0.1,
        **kwargs: Any,
    ):
        super().__init__(policy, env, pop_size, learning_rate, delta_std, **kwargs)

    def _make_search(self, n_parameters: int, rng: np.random.Generator) -> Search:
        if self.pop_size % 2:
            raise arguments.ArgumentError(
                f"`pop_size` must be even, since candidates come in mirrored pairs, not {self.pop_size}"
            )
        return EvolutionSearch(n_parameters, rng)
