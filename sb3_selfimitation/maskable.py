"""SIPPO for envs in which only some actions are legal."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_selfimitation.agent import DEFAULT_IMITATION_COEF
from sb3_selfimitation.arguments import ArgumentError
from sb3_selfimitation.functional.masks import MaskLayout
from sb3_selfimitation.sippo import SIPPO


class _MaskedPPO(PPO):
    """PPO with MaskablePPO's parts. That is no subclass of PPO, so SIPPO cannot inherit from it."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = MaskablePPO.policy_aliases
    _setup_model = MaskablePPO._setup_model
    train = MaskablePPO.train


class MaskableSIPPO(SIPPO, _MaskedPPO):
    """SIPPO in the place of sb3-contrib's MaskablePPO: it acts, learns and clones under the env's ``action_masks()``.

    It takes every argument of MaskablePPO, in the same order, and SIPPO's own by name. It loads MaskablePPO's zips, and
    ``export_ppo`` writes them.
    """

    file_kind = "MaskableSIPPO"
    policy: MaskableActorCriticPolicy  # type: ignore[assignment]
    _use_masking = True

    def __init__(
        self,
        policy: str | type[MaskableActorCriticPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 3e-4,
        n_steps: int = 2048,
        batch_size: int | None = 64,
        n_epochs: int = 10,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        clip_range: float | Schedule = 0.2,
        clip_range_vf: float | Schedule | None = None,
        normalize_advantage: bool = True,
        ent_coef: float = 0.0,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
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
        given = {name: value for name, value in locals().items() if name not in ("self", "unknown", "__class__")}
        given |= {"batch_size": n_steps if batch_size is None else batch_size, "_init_setup_model": False}
        super().__init__(**given, **unknown)
        if batch_size is None:
            self.batch_size = self.n_steps * getattr(self, "n_envs", 1)
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        if self.use_sde:
            raise ArgumentError("`use_sde` is for Box actions, which have no masks")
        self._mask_layout = MaskLayout(self.action_space)
        if self.batch_size is None:  # in MaskablePPO's zips
            self.batch_size = self.n_steps * self.n_envs
        super()._setup_model()

    def _mask_reader(self, env: VecEnv) -> Callable[[], np.ndarray] | None:
        if not self._use_masking:
            return None
        if not is_masking_supported(env):
            raise ValueError(
                "Environment does not support action masking. Give it an `action_masks()` method, or ActionMasker."
            )
        return lambda: self._mask_layout.checked(get_action_masks(env), "env", env.num_envs)

    def learn(  # type: ignore[override]
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "MaskableSIPPO",
        reset_num_timesteps: bool = True,
        use_masking: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        self._use_masking = use_masking
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """As in SB3, but only among the actions that ``action_masks`` allows."""
        if action_masks is not None:
            action_masks = self._mask_layout.checked(action_masks, "observation")
        return self.policy.predict(observation, state, episode_start, deterministic, action_masks=action_masks)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_mask_layout", "_use_masking"]
