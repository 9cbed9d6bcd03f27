"""Fit a policy to demonstrations by maximum likelihood, with no trust region."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy

from sb3_selfimitation.engine.general import GeneralNetworks
from sb3_selfimitation.engine.networks import Networks
from sb3_selfimitation.engine.stacked import StackedNetworks
from sb3_selfimitation.engine.stock import can_stack
from sb3_selfimitation.engine.update import Batch, Settings, update
from sb3_selfimitation.experience.normalization import Normalization
from sb3_selfimitation.experience.recorder import is_recurrent
from sb3_selfimitation.functional.masks import MaskLayout
from sb3_selfimitation.imitation.demonstrations import Selection

LEARNING_RATE = 1e-3
BATCH_SIZE = 128
_BATCHES_AT_ONCE = 32
_N_EPOCHS, _LEAST_BATCHES, _MOST_BATCHES = 30, 200, 10_000
# A close fit leaves no noise to improve with. So some discrete actions are drawn at random, too few to spoil most episodes,
_SLIPS_PER_EPISODE, _MOST_SLIPS = 0.5, 0.1
_LOG_STD_DROP = 1.0  # and a Gaussian's log_std ends at most this far below its initial value.
_SQUASHED_LIMIT = 0.99  # a tanh never reaches the bounds


class _Likelihood(Batch):
    def evaluate(self, networks: Networks, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With a ratio that is always 1, PPO's gradient is that of the log-likelihood."""
        values, _, entropies = super().evaluate(networks, rows)
        return values, self.log_probs[rows], entropies


def can_clone(policy: BasePolicy) -> bool:
    return isinstance(policy, ActorCriticPolicy | MaskableActorCriticPolicy) and not is_recurrent(policy)


def is_untrained(policy: Any) -> bool:
    """Whether the actor's last layer is still within the bounds of its initial values."""
    bound = 0.01 if policy.ortho_init else policy.mlp_extractor.latent_dim_pi**-0.5
    return all(weights.requires_grad and weights.abs().max() <= bound for weights in policy.action_net.parameters())


@contextmanager
def _own_optimizer(policy: Any, learning_rate: float) -> Iterator[None]:
    """The algorithm's is tuned to gradients of another size, which these would throw off for thousands of steps."""
    usual, was_training = policy.optimizer, policy.training
    trained = [weights for group in usual.param_groups for weights in group["params"]]
    policy.optimizer = th.optim.Adam(trained, learning_rate, eps=1e-5)
    policy.set_training_mode(True)
    try:
        yield
    finally:
        policy.optimizer = usual
        policy.set_training_mode(was_training)


def _targets(policy: Any, actions: np.ndarray, masks: np.ndarray | None, slip: float, rng: np.random.Generator) -> np.ndarray:
    """The actions as the policy's distribution has them. A share ``slip`` of discrete ones is replaced."""
    space = policy.action_space
    if isinstance(space, spaces.Box):
        scaled = (
            policy.scale_action(actions.reshape(-1, *space.shape)).reshape(actions.shape) if policy.squash_output else None
        )
        return actions if scaled is None else scaled.clip(-_SQUASHED_LIMIT, _SQUASHED_LIMIT)
    layout = MaskLayout(space)
    others = rng.integers(layout.counts, size=actions.shape)
    slips = (rng.random(len(actions)) < slip) & (masks is None or layout.allows(masks, others))
    return np.where(slips[:, None], others, actions)


def _descend(
    policy: Any, shown: Selection, normalization: Normalization, rng: np.random.Generator, n_batches: int, learning_rate: float
) -> None:
    batch_size = min(BATCH_SIZE, shown.n_steps)
    settings = Settings(1, batch_size, 1.0, np.inf)
    with _own_optimizer(policy, learning_rate):
        networks = StackedNetworks([policy]) if can_stack(policy) else GeneralNetworks([policy])
        for done in range(0, n_batches, _BATCHES_AT_ONCE):
            n_samples = batch_size * min(_BATCHES_AT_ONCE, n_batches - done)
            observations, actions, masks = shown.sample(n_samples, rng)
            rows, zeros = np.arange(n_samples)[None], np.zeros(n_samples, np.float32)
            legal = masks if isinstance(policy, MaskableActorCriticPolicy) else None
            actions = _targets(policy, actions, legal, min(_MOST_SLIPS, _SLIPS_PER_EPISODE / shown.mean_length), rng)
            batch = _Likelihood(rows, normalization.to_policy(observations), actions, zeros, zeros, zeros + 1, zeros, legal)
            update(networks, batch, settings, rng.permutation)


def nudge(
    policy: Any, shown: Selection, normalization: Normalization, rng: np.random.Generator, n_batches: int, strength: float
) -> None:
    """A few steps towards the demonstrations, at ``strength`` times the usual size. A Gaussian's noise stays as it is."""
    log_std = policy.log_std.data.clone() if hasattr(policy, "log_std") else None
    _descend(policy, shown, normalization, rng, n_batches, strength * LEARNING_RATE)
    if log_std is not None:
        policy.log_std.data.copy_(log_std)


def clone(policy: Any, shown: Selection, normalization: Normalization, rng: np.random.Generator) -> None:
    """Train the actor until it acts as shown."""
    log_std = policy.log_std.data.clone() if hasattr(policy, "log_std") else None
    n_batches = min(max(_N_EPOCHS * shown.n_steps // BATCH_SIZE, _LEAST_BATCHES), _MOST_BATCHES)
    _descend(policy, shown, normalization, rng, n_batches, LEARNING_RATE)
    if log_std is not None and policy.log_std.requires_grad:
        policy.log_std.data.clamp_(min=log_std.clamp(max=policy.log_std_init - _LOG_STD_DROP), max=log_std)
