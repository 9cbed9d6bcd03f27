"""Which agent learns from whose steps."""

import numpy as np


class Crews:
    """A crew is a team's members on one rank. Its first, the learner, trains on the steps of all, and they take its weights.

    :param captains: Each agent's. A captain is the learner of its own crew.
    :param local: The agents of this rank
    """

    def __init__(self, captains: np.ndarray, local: slice):
        crews: dict[tuple[int, int], list[int]] = {}
        for agent in sorted(range(len(captains)), key=lambda agent: agent != captains[agent]):
            crews.setdefault((captains[agent], agent // (local.stop - local.start)), []).append(agent)
        self.by_learner = {crew[0]: crew for crew in sorted(crews.values())}
        self.local = [np.array(crew) for learner, crew in self.by_learner.items() if local.start <= learner < local.stop]
        self._captains, self._first = captains.copy(), local.start

    def envs(self, n_each: int) -> dict[int, slice | np.ndarray]:
        """Each learner's, both counted on this rank. Adjacent ones are a slice, which copies nothing."""
        envs: dict[int, slice | np.ndarray] = {}
        for crew in self.local:
            own = ((crew - self._first)[:, None] * n_each + np.arange(n_each)).ravel()
            envs[int(crew[0]) - self._first] = slice(int(own[0]), int(own[-1]) + 1) if (np.diff(own) == 1).all() else own
        return envs

    def cohorts(self) -> list[np.ndarray]:
        """This rank's crews, counted on it, in one array for each size. The largest come last."""
        sizes = sorted(set(map(len, self.local)))
        return [np.stack([crew for crew in self.local if len(crew) == size]) - self._first for size in sizes]

    def split_teams(self) -> list[dict[int, int]]:
        """For each team that is on several ranks, the size of each learner's crew."""
        teams: dict[int, dict[int, int]] = {}
        for learner, crew in self.by_learner.items():
            teams.setdefault(self._captains[learner], {})[learner] = len(crew)
        return [team for team in teams.values() if len(team) > 1]
