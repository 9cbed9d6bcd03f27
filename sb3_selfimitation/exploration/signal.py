"""How much the env's rewards give a policy to go on."""

import numpy as np

from sb3_selfimitation.experience.episodes import Episode
from sb3_selfimitation.experience.steps import Ages, Steps
from sb3_selfimitation.saving.state import Stateful

_SAMPLE = 1000  # the first steps, from which the running cost is learned
_HALF_LIFE = 30  # episodes
_DROUGHT_HALF_LIFE = 150  # gains
_LONGEST_WAIT = 100_000  # steps that count as an episode, where none ends


def _is_cost_of_acting(rewards: np.ndarray, actions: np.ndarray) -> bool:
    """Whether rewards follow from the size of the action alone, or are one fee that an untrained policy pays at random.

    :param rewards: ``(time, envs)``
    """
    costs = rewards[rewards <= 0]
    if costs.size < 0.99 * rewards.size or not costs.var():
        return False
    sizes = np.column_stack([np.ones(costs.size), np.abs(actions[rewards <= 0]), actions[rewards <= 0] ** 2])
    if np.var(costs - sizes @ np.linalg.lstsq(sizes, costs, rcond=None)[0]) < 0.01 * costs.var():
        return True
    charged = (rewards < 0) - np.mean(rewards < 0)
    is_fee = len(np.unique(costs)) == 2 and costs.max() == 0 and charged.var() > 0.2
    return bool(is_fee and abs(np.sum(charged[1:] * charged[:-1])) < 0.15 * np.sum(charged**2))


class Signal(Stateful):
    """Counts gains and losses per episode. A running cost is neither: a constant, or a price on acting.

    Where steps cost something, an early end is a gain too. So is one that is spared some of the time limit's fine.
    """

    saved = ("costs", "totals", "n_episodes", "longest", "last_at_limit", "informed", "drought", "since_gain")
    growing = ("costs",)

    def __init__(self) -> None:
        self.costs: np.ndarray = np.zeros(0)  # the least and the greatest reward that is just the running cost
        self.totals = np.zeros(3)  # fading sums of gains, losses and episodes
        self.n_episodes, self.longest, self.last_at_limit = 0.0, 0, 0.0
        self.drought = 0.0  # the most steps that have passed without a gain. Later gains make it fade.
        self.since_gain = 0
        self.informed = False  # whether there has been any gain or loss
        self.interrupt()

    def interrupt(self) -> None:
        self._ages, self._sample = Ages(), list[tuple[np.ndarray, np.ndarray]]()

    def _learn_costs(self, steps: Steps) -> None:
        self._sample.append((steps.rewards.copy(), steps.actions))
        if sum(rewards.size for rewards, _ in self._sample) >= _SAMPLE:
            rewards, actions = map(np.concatenate, zip(*self._sample, strict=True))
            usual = min(0.0, float(np.median(rewards)))
            self.costs = np.array([2 * rewards.min(), 0] if _is_cost_of_acting(rewards, actions) else [usual, usual])
            self._sample = []

    def observe(self, steps: Steps) -> None:
        lengths, rewards = self._ages(steps.starts) + 1, steps.rewards
        if not len(self.costs):
            self._learn_costs(steps)
        if not len(self.costs):
            return
        self.longest = max(self.longest, int(lengths.max()))
        early = steps.terminated & (lengths < self.longest)
        spared = early & (self.last_at_limit < np.minimum(rewards, self.costs[0]))
        gains = (rewards > self.costs[1]) | (early & (self.costs[0] < 0)) | spared
        losses = (rewards < self.costs[0]) & ~spared
        if (at_limit := steps.dones & (lengths == self.longest)).any():  # the same fine every time says nothing
            fines = rewards[at_limit]
            losses[at_limit] &= fines != [self.last_at_limit or fines[0], *fines[:-1]]
            self.last_at_limit = float(fines[-1])
        n_episodes = steps.dones.sum() + steps.dones.size / _LONGEST_WAIT
        self.n_episodes += float(n_episodes)
        self.totals *= 0.5 ** (n_episodes / _HALF_LIFE)
        self.totals += gains.sum(), losses.sum(), n_episodes
        self.since_gain = 0 if gains.any() else self.since_gain + steps.dones.size
        self.drought = max(self.since_gain, self.drought * 0.5 ** (int(gains.sum()) / _DROUGHT_HALF_LIFE))
        self.informed = bool(self.informed or gains.any() or losses.any())

    def merits(self, rewards: np.ndarray, ends_early: np.ndarray) -> np.ndarray:
        """The rewards, with one running cost refunded for an early end: a goal that only stops the cost is a gain too."""
        return rewards - ends_early * (self.costs[1] if len(self.costs) else 0.0)

    def episode_merits(self, episode: Episode) -> np.ndarray:
        is_last = np.arange(len(episode["rewards"])) == len(episode["rewards"]) - 1
        return self.merits(episode["rewards"], is_last * (episode["length"] < self.longest))

    @property
    def rates(self) -> tuple[float, float]:
        """Gains and losses per recent episode. Until a few have ended, a payout may be on its way, and both are 1."""
        gains, losses, n_episodes = self.totals.tolist()
        return (gains / n_episodes, losses / n_episodes) if self.n_episodes >= 2 else (1.0, 1.0)
