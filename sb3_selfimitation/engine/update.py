"""PPO's epochs of minibatch steps, for all agents at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_selfimitation.engine.networks import Networks
from sb3_selfimitation.functional.advantages import standardize_minibatches
from sb3_selfimitation.functional.losses import approx_kl, clipped_surrogate, value_error
from sb3_selfimitation.functional.observations import Observations, map_obs, take

_MAX_LOG_RATIO = 20.0  # far outside any clip range; it only keeps the ratio from overflowing


@dataclass
class Batch:
    """Samples of all agents along one axis. ``rows``, ``(agents, samples)``, says which are whose."""

    rows: np.ndarray
    observations: Observations
    actions: np.ndarray
    log_probs: np.ndarray
    values: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    masks: np.ndarray | None = None

    @classmethod
    def from_buffer(cls, buffer: RolloutBuffer, n_agents: int) -> Batch:
        """A view of the buffer, with each agent's rows in the order in which SB3 flattens it."""
        rows: np.ndarray = np.arange(buffer.buffer_size * buffer.n_envs)
        observations = buffer.observations
        if not buffer.generator_ready:  # else buffer.get() has flattened it already
            rows = rows.reshape(buffer.buffer_size, buffer.n_envs).T
            observations = map_obs(lambda array: array.reshape(-1, *array.shape[2:]), observations)
        columns = (buffer.log_probs, buffer.values, buffer.advantages, buffer.returns)
        actions = buffer.actions.reshape(rows.size, -1)
        masks = buffer.action_masks.reshape(rows.size, -1) != 0 if hasattr(buffer, "action_masks") else None
        return cls(rows.reshape(n_agents, -1), observations, actions, *map(np.ravel, columns), masks)  # type: ignore[call-arg]

    def evaluate(self, networks: Networks, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The current values, log-probabilities and entropies of these ``(agents, n)`` rows."""
        masks = None if self.masks is None else self.masks[rows]
        return networks.evaluate(take(self.observations, rows), self.actions[rows], masks)


@dataclass
class Settings:
    """PPO's arguments of the same names, with schedules resolved. ``clip_range`` may be ``(agents, 1)``."""

    n_epochs: int
    batch_size: int
    clip_range: float | np.ndarray
    max_grad_norm: float
    clip_range_vf: float | None = None
    normalize_advantage: bool = False
    ent_coef: float = 0.0
    vf_coef: float = 0.0
    target_kl: float | None = None


@dataclass
class Coupling:
    """What an ensemble puts between the actors' gradients and their optimisers.

    :param direction: Maps the driving gradients, the repulsive ones and the mask of active agents to the gradients to apply
    :param advantages: Those of the repulsion reward, by row of the batch
    """

    direction: Callable[[np.ndarray, np.ndarray | None, np.ndarray], np.ndarray]
    advantages: np.ndarray | None


def shuffler(rngs: Sequence[np.random.Generator]) -> Callable[[int], np.ndarray]:
    """A ``permutation`` that draws from each agent's generator what ``np.random.permutation`` would from the global one."""
    return lambda n_samples: np.stack([np.random.RandomState(rng.bit_generator).permutation(n_samples) for rng in rngs])


def update(
    networks: Networks,
    batch: Batch,
    settings: Settings,
    permutation: Callable[[int], np.ndarray],
    coupling: Coupling | None = None,
    active: np.ndarray | None = None,
) -> dict[str, float]:
    """Train the networks on the batch, and return SB3's ``train/*`` metrics and ``n_epochs``, the number begun.

    :param permutation: Gives an epoch's order of the samples: one for all agents, or a row for each
    :param active: Which agents train. All, by default. An agent drops out when it passes ``target_kl``.
    """
    active = np.ones(len(batch.rows), bool) if active is None else active.copy()
    with networks.training(), np.errstate(over="ignore", invalid="ignore"):  # the networks deal with what is not finite
        epochs = _run_epochs(networks, batch, settings, permutation, coupling, active)
        return _metrics(epochs, settings)


def _run_epochs(
    networks: Networks,
    batch: Batch,
    settings: Settings,
    permutation: Callable[[int], np.ndarray],
    coupling: Coupling | None,
    active: np.ndarray,
) -> list[np.ndarray]:
    """For each epoch, ``(5, minibatches)``: the three losses, the share of clipped samples, and the KL divergence."""
    n_agents, n_samples = batch.rows.shape
    agents = np.flatnonzero(active).tolist()
    starts = np.arange(0, n_samples, settings.batch_size)
    epochs = []
    for _ in range(settings.n_epochs):
        rows = np.take_along_axis(batch.rows, np.atleast_2d(permutation(n_samples)), axis=1)
        old_log_probs, old_values = batch.log_probs[rows], batch.values[rows]
        returns, advantages = batch.returns[rows], batch.advantages[rows]
        if settings.normalize_advantage:
            advantages = standardize_minibatches(advantages, settings.batch_size)
        # Kept by sample, and averaged once an epoch: a mean per minibatch would cost as much as a layer.
        log_ratios, policy_losses, value_losses, entropies = np.empty((4, n_agents, n_samples), np.float32)

        for start in starts.tolist():
            part = np.s_[:, start : start + settings.batch_size]
            values, log_probs, entropies[part] = batch.evaluate(networks, rows[part])
            ratio = np.exp(np.minimum(log_probs - old_log_probs[part], _MAX_LOG_RATIO, out=log_ratios[part]))
            policy_losses[part], d_log_prob = clipped_surrogate(ratio, advantages[part], settings.clip_range)
            value_losses[part], d_values = value_error(values, old_values[part], returns[part], settings.clip_range_vf)

            if settings.target_kl is not None:
                active &= approx_kl(log_ratios[part]).mean(1) <= 1.5 * settings.target_kl
                agents = np.flatnonzero(active).tolist()
            if not agents and coupling is None:  # coupled agents on other ranks may still be training
                break

            share = 1 / values.shape[1]
            d_values *= share * settings.vf_coef
            d_log_prob *= share
            if coupling is None:
                networks.backward(d_values, d_log_prob, -share * settings.ent_coef)
            else:
                driving, repulsive = networks.actor_gradient(d_log_prob, -share * settings.ent_coef), None
                if coupling.advantages is not None:
                    _, d_repulsion = clipped_surrogate(ratio, coupling.advantages[rows[part]], settings.clip_range)
                    repulsive = networks.actor_gradient(share * d_repulsion, 0.0)
                networks.backward_with(d_values, coupling.direction(driving, repulsive, active))
            networks.step(agents, settings.max_grad_norm)

        seen = np.s_[:, : start + settings.batch_size]
        clipped = np.abs(np.expm1(log_ratios[seen])) > settings.clip_range
        by_sample = np.stack([policy_losses[seen], value_losses[seen], -entropies[seen], clipped, approx_kl(log_ratios[seen])])
        begun = starts[starts <= start]
        epochs.append(np.add.reduceat(by_sample.mean(1), begun, axis=1) / np.diff(begun, append=by_sample.shape[2]))
        if not agents and coupling is None:
            break
    return epochs


def _metrics(epochs: list[np.ndarray], settings: Settings) -> dict[str, float]:
    policy_loss, value_loss, entropy_loss, clip_fraction, _ = np.concatenate(epochs, axis=1)
    return {
        "policy_gradient_loss": float(policy_loss.mean()),
        "value_loss": float(value_loss.mean()),
        "entropy_loss": float(entropy_loss.mean()),
        "clip_fraction": float(clip_fraction.mean()),
        "approx_kl": float(epochs[-1][-1].mean()),
        "loss": float(policy_loss[-1] + settings.ent_coef * entropy_loss[-1] + settings.vf_coef * value_loss[-1]),
        "n_epochs": len(epochs),
    }
