"""Raise the probability of the best episodes' actions, inside PPO's trust region."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

from sb3_selfimitation.engine.networks import Networks
from sb3_selfimitation.engine.update import Batch, Settings, update
from sb3_selfimitation.experience.normalization import Normalization
from sb3_selfimitation.functional.observations import map_obs
from sb3_selfimitation.imitation.best_episodes import BestEpisodes

_SHARE = 0.25  # of the samples in a PPO update
_EXTRA_PASSES = 3  # over those samples, where the rewards say nothing about single steps


class Lesson(NamedTuple):
    """What one agent clones. A strength of 0 leaves it out."""

    episodes: BestEpisodes
    strength: float
    credit_quality: float
    rng: np.random.Generator


def clone_best_episodes(
    networks: Networks,
    lessons: Sequence[Lesson],
    normalization: Normalization,
    ppo: Settings,
    rollout_size: int,
) -> float:
    """A PPO update in which each stored action has an advantage of 1. Each agent's strength scales its clip range.

    :return: The mean strength
    """
    strengths = np.array([lesson.strength for lesson in lessons], np.float32)
    active = np.flatnonzero(strengths)
    if not len(active):
        return 0.0
    n_samples = max(2, int(_SHARE * rollout_size))
    cloners = [lesson for lesson in lessons if lesson.strength]
    samples = [lesson.episodes.sample_with_masks(n_samples, lesson.rng) for lesson in cloners]
    observations, actions, masks = zip(*samples, strict=True)
    inputs = normalization.to_policy(map_obs(lambda *parts: np.concatenate(parts), *observations))
    targets, policy = np.concatenate(actions), networks.policies[0]
    if policy.squash_output:
        targets = policy.scale_action(targets)

    # An agent that does not clone reads another's rows, and takes no step.
    rows = np.tile(np.arange(n_samples), (len(lessons), 1))
    rows[active] += n_samples * np.arange(len(active))[:, None]
    log_probs, zeros = np.zeros((2, len(targets)), np.float32)
    legal = np.concatenate(masks) if isinstance(policy, MaskableActorCriticPolicy) and masks[0] is not None else None
    batch = Batch(rows, inputs, targets, log_probs, values=zeros, advantages=zeros + 1, returns=zeros, masks=legal)
    for part in np.array_split(rows, -(-n_samples // ppo.batch_size), axis=1):
        log_probs[part[active]] = batch.evaluate(networks, part)[1][active]
    settings = Settings(ppo.n_epochs, ppo.batch_size, ppo.clip_range * strengths[:, None], ppo.max_grad_norm)
    order = np.random.default_rng(0)  # the samples are random already, and no agent's generator depends on another's
    # A close fit to a few episodes leaves too little noise to improve on them. So a Gaussian's noise is put back,
    # and other policies, whose noise is no parameter of its own, get only one pass.
    log_stds = [(policy.log_std, policy.log_std.data.clone()) for policy in networks.policies if hasattr(policy, "log_std")]
    n_passes = (strengths > 0).astype(int)
    if log_stds:
        n_passes[active] += [round(_EXTRA_PASSES * (1 - lesson.credit_quality)) for lesson in cloners]
    for done in range(n_passes.max()):
        update(networks, batch, settings, order.permutation, active=n_passes > done)
    for log_std, before in log_stds:
        log_std.data.copy_(before)
    return float(strengths.mean())
