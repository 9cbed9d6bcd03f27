"""What ``SelfImitationCallback`` does in an off-policy algorithm's loop."""

from collections.abc import Iterable
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_selfimitation.adapters.replay import ReplayAdapter, StandIn, stock_buffer
from sb3_selfimitation.adapters.replay_shares import Shares
from sb3_selfimitation.agent import Agent
from sb3_selfimitation.engine.threads import blas_threads


class OffPolicyHooks:
    """Feeds an agent what a model stores, and stands in for the model's buffer while there are rewards to relabel.

    :param shares: Those of a saved callback
    """

    def __init__(self, redistribute: bool, shares: Iterable[float] = ()):
        self._redistribute, self._first_shares = redistribute, Shares(*shares)
        self._adapter: ReplayAdapter | None = None
        self._next_row, self._mark = -1, None
        self._metrics: dict[str, float] = {}

    @property
    def shares(self) -> Shares:
        return self._first_shares if self._adapter is None else self._adapter.shares

    def _learn_from_buffer(self, model: OffPolicyAlgorithm, agent: Agent, to_its_end: bool = False) -> ReplayAdapter:
        buffer = stock_buffer(model.replay_buffer)
        if self._adapter is None or not self._adapter.reader.follows(buffer):
            credit = agent.credit if self._redistribute else None
            self._adapter = ReplayAdapter(buffer, agent.encoder, credit, self.shares, is_new=not agent.best.n_seen)
            self._next_row = -1
        for rollout in self._adapter.unseen(to_its_end):
            with blas_threads():
                self._metrics = agent.observe(rollout)
        return self._adapter

    def on_step(self, model: OffPolicyAlgorithm, agent: Agent, reset_mark: Any) -> None:
        """The model has yet to store this step, and will not if another callback stops it.

        :param reset_mark: An object that is replaced whenever the envs are reset
        """
        reader = self._learn_from_buffer(model, agent).reader
        if reader.end != self._next_row or reset_mark is not self._mark:
            reader.mark_gap(starts_episodes=model.num_timesteps == model.n_envs)
        self._next_row, self._mark = reader.end + 1, reset_mark
        for name, value in (self._metrics | {"redistribution_weight": self.shares.moved}).items():  # any step may dump the log
            model.logger.record(f"self_imitation/{name}", float(value))

    def before_updates(self, model: OffPolicyAlgorithm, agent: Agent) -> None:
        adapter = self._learn_from_buffer(model, agent)
        if model.num_timesteps > model.learning_starts and adapter.prepare():
            model.replay_buffer = StandIn(adapter)  # type: ignore[assignment]

    def on_training_end(self, model: OffPolicyAlgorithm, agent: Agent) -> None:
        model.replay_buffer = self._learn_from_buffer(model, agent, to_its_end=True).buffer
