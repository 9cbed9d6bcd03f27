"""When one agent is cloned from the demonstrations, and how hard they pull on it afterwards."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_selfimitation.engine.threads import blas_threads
from sb3_selfimitation.experience.normalization import Normalization
from sb3_selfimitation.imitation.behaviour_cloning import can_clone, clone, is_untrained, nudge
from sb3_selfimitation.imitation.best_episodes import BestEpisodes
from sb3_selfimitation.imitation.demonstrations import Demonstrations
from sb3_selfimitation.saving.state import Stateful

_FEW, _ENOUGH = 5, 20  # episodes: for a verdict that is plain, and for any
_ROUND_EPISODES, _ROUND_STEPS = 10, 2048  # the pull changes once both have passed
_GENTLE_PULL, _WEAKEST_PULL, _SLOW_FADING = 1 / 8, 1 / 64, 0.9
_STEPS_PER_BATCH, _STEPS_PER_NUDGE = 32, 256  # of the env
_SAMPLES_FOR_STATISTICS = (8, 2048)


def standing(returns: Sequence[float], reference: Sequence[float]) -> float:
    """How far the mean of ``returns`` is above that of ``reference``, in standard errors."""
    gap, size = np.mean(returns) - np.mean(reference), abs(np.mean(returns)) + abs(np.mean(reference))
    error = np.sqrt(np.var(returns) / len(returns) + np.var(reference) / len(reference))
    return float(gap / max(error, 1e-6 * size, 1e-300))


def next_pull(pull: float, returns: Sequence[float], clone_returns: Sequence[float], shown_returns: Sequence[float]) -> float:
    """It falls while the policy does as well as the clone did, and rises if worse.

    A gentle pull fades slowly: it leaves room to improve, and guards against a critic that is still poor.

    :param shown_returns: Those of the demonstrations that have rewards
    """
    against_clone = standing(returns, clone_returns)
    if against_clone < -2:
        return min(1.0, max(4 * pull, _GENTLE_PULL))
    matched = len(shown_returns) and standing(returns, shown_returns) > -1.5
    if min(returns) == max(returns) and against_clone <= 0 and not matched:  # as before a first success
        return pull
    return pull * (0.5 if pull > _GENTLE_PULL else _SLOW_FADING) * (pull > _WEAKEST_PULL)


class Tutor(Stateful):
    """Clones new demonstrations into a policy, and then pulls it towards them for as long as its returns need that.

    An untrained policy is cloned at once. Any other first shows its returns, and is left alone if it matches those of the
    demonstrations. Else its clone gets a trial, and the old weights come back unless the clone does as well as they did.
    """

    saved = (
        *("n_considered", "taught", "pull", "clone_returns", "returns", "n_steps", "steps_since_nudge"),
        *("on_trial", "rival_returns", "spare_weights", "clone_plays", "n_to_ignore"),
    )

    def __init__(self, demonstrations: Demonstrations, best: BestEpisodes, rng: np.random.Generator):
        self._demonstrations, self._best, self._rng = demonstrations, best, rng
        self.active, self._policy = False, None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.n_considered, self.pull = 0, 0.0
        self.taught: list[int] = []  # the demonstrations that pull
        self.clone_returns: list[float] = []
        self.returns: list[float] = []  # since the last decision
        self.n_steps = self.steps_since_nudge = self.n_to_ignore = 0
        self.on_trial: list[int] = []
        self.rival_returns: list[float] = []  # those of the policy from before the trial
        self.spare_weights: list[np.ndarray] = []  # of whichever of the two is not in the policy
        self.clone_plays = False

    def observe(self, returns: Sequence[float], n_steps: int) -> None:
        """Note a rollout, and the episodes that ended in it."""
        if self.active and (self.taught or self.on_trial):
            self.returns = [*self.returns, *returns[self.n_to_ignore :]][-100 * _ENOUGH :]
            self.n_to_ignore = max(0, self.n_to_ignore - len(returns))
            self.n_steps, self.steps_since_nudge = self.n_steps + n_steps, self.steps_since_nudge + n_steps

    def between_rollouts(self, model: BaseAlgorithm, policy: Any, n_agents: int, allowed: bool, ending: bool) -> None:
        """Call it before each rollout, and as ``learn`` ends.

        :param n_agents: How many share the model's envs
        :param allowed: Whether anything may be cloned now
        """
        if not (self._demonstrations.episodes and can_clone(policy)):
            return
        if policy is not self._policy and is_untrained(policy):  # a callback may move on to another model
            self._start_afresh()
        self._policy = policy
        normalization, n_envs = Normalization(model.get_env()), model.n_envs // n_agents
        self.active = allowed and model.learning_rate != 0
        if self.active:
            with blas_threads():
                self._teach(policy, normalization, n_envs)
        if ending or not self.active:
            self.pause_trial(policy)
        if getattr(policy, "use_sde", False) and self.active:
            with th.no_grad():  # the noise of the coming rollout may have been drawn already, for other weights
                policy.reset_noise(n_envs)

    def _teach(self, policy: Any, normalization: Normalization, n_envs: int) -> None:
        if self.on_trial:
            self._judge_trial(policy, n_envs)
        elif self.taught:
            self._adjust_pull(n_envs)
        if not self.on_trial and self.n_considered < len(self._demonstrations.episodes):
            self._consider(policy, normalization, n_envs)
        if self.steps_since_nudge >= _STEPS_PER_NUDGE:
            if strength := 1.0 if self.on_trial else self.pull:
                shown = self._demonstrations.select(self.on_trial or self.taught)
                nudge(policy, shown, normalization, self._rng, self.steps_since_nudge // _STEPS_PER_BATCH, strength)
            self.steps_since_nudge = 0

    def pause_trial(self, policy: Any) -> None:
        """Put back the old weights, which a clone replaces only once it has proved itself."""
        if self.clone_plays:
            self._swap(policy)

    def _swap(self, policy: Any) -> None:
        spare, self.spare_weights, self.clone_plays = self.spare_weights, _weights_of(policy), not self.clone_plays
        policy.load_state_dict(dict(zip(policy.state_dict(), map(th.tensor, spare), strict=True)))

    def _start_round(self) -> None:
        self.returns, self.n_steps = [], 0

    def _consider(self, policy: Any, normalization: Normalization, n_envs: int) -> None:
        shown_returns, recent_returns = self._demonstrations.returns(), self._best.recent_returns
        candidates = np.array([*self.taught, *range(self.n_considered, len(shown_returns))])
        if is_untrained(policy):
            shown = self._demonstrations.select(candidates)
            for _ in range(_SAMPLES_FOR_STATISTICS[0]):  # the clone will go where they went, so these will hardly drift
                normalization.learn_from(shown.sample(_SAMPLES_FOR_STATISTICS[1], self._rng)[0])
            clone(policy, shown, normalization, self._rng)
            self.taught, self.pull, self.clone_returns = candidates.tolist(), 1.0, []
        elif len(recent_returns) < max(_FEW, n_envs):
            return
        else:
            rival = _latest(recent_returns, n_envs)
            new = shown_returns[self.n_considered :]
            if not np.isnan(new).any() and standing(new.tolist(), rival) <= 1:
                self.n_considered = len(shown_returns)
                return
            self.on_trial = candidates[~(shown_returns[candidates] <= np.mean(rival))].tolist()
            self.rival_returns, self.spare_weights, self.clone_plays = list(recent_returns), _weights_of(policy), True
            self.n_to_ignore = n_envs  # the episodes that the old policy began
            clone(policy, self._demonstrations.select(self.on_trial), normalization, self._rng)
        self.n_considered, self.steps_since_nudge = len(shown_returns), 0
        self._start_round()

    def _judge_trial(self, policy: Any, n_envs: int) -> None:
        if not self.clone_plays:
            self._swap(policy)
        if len(self.returns) < max(_FEW, n_envs):
            return
        lead = standing(self.returns, _latest(self.rival_returns, n_envs))
        if abs(lead) < 2 and len(self.returns) < _ENOUGH:
            return
        if lead >= 0:
            self.taught, self.pull, self.clone_returns = self.on_trial, 1.0, self.returns
        else:
            self._swap(policy)
            self._best.recent_returns = self.rival_returns  # or the next poor clone would be measured against this one
            self.n_to_ignore, self.steps_since_nudge = n_envs, 0
        self.on_trial, self.rival_returns, self.spare_weights, self.clone_plays = [], [], [], False
        self._start_round()

    def _adjust_pull(self, n_envs: int) -> None:
        if len(self.returns) < max(_ROUND_EPISODES, n_envs) or self.n_steps < _ROUND_STEPS:
            return
        was_full = self.pull == 1
        if len(self.clone_returns) >= _ROUND_EPISODES:
            shown = self._demonstrations.returns()[self.taught]
            self.pull = next_pull(self.pull, self.returns, self.clone_returns, shown[~np.isnan(shown)].tolist())
        if was_full:
            self.clone_returns = (self.clone_returns + self.returns)[-100 * _ENOUGH :]
        self._start_round()

    def metrics(self) -> dict[str, float]:
        n_episodes = len(self._demonstrations.episodes)
        return (
            {"n_demonstrations": n_episodes, "demonstration_pull": self.active * float(self.clone_plays or self.pull)}
            if n_episodes
            else {}
        )


def _latest(returns: list[float], n_envs: int) -> list[float]:
    return returns[-max(_ENOUGH, 2 * n_envs) :]


def _weights_of(policy: Any) -> list[np.ndarray]:
    return [tensor.cpu().numpy().copy() for tensor in policy.state_dict().values()]
