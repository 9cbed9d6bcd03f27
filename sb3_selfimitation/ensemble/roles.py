"""Who learns together, and who explores."""

from enum import Enum, IntEnum, auto
from typing import NamedTuple

import numpy as np

from sb3_selfimitation.ensemble.behaviours import Behaviours
from sb3_selfimitation.ensemble.scores import Scores
from sb3_selfimitation.saving.state import Stateful

# Times are pairs of episodes and steps, for each agent. Both must have passed.
PATIENCE = 40, 10_000  # for which a new team is left alone, and a poor one is given to recover
REVIEW = 10, 2_500  # for which an explorer may lag, and between two changes in the number of explorers
GRACE = 3  # times PATIENCE without pay, after which half of the explorers retire with each further PATIENCE
FRONTIER = 0.7  # an explorer with this share of the longest reach is at a frontier
STALLED, RISING = 0.05, 0.25  # a leader's progress at which all explorers are out, and at which none is


class Find(IntEnum):
    """What an explorer's episode has shown."""

    NOTHING = 0
    WAY = 1  # another way to a reward that a team gets
    PLACE = 2  # a good reward where no team goes
    RECORD = 3  # more than any team gets


class Start(Enum):
    JOIN = auto()  # its source's team
    EXPLORE = auto()  # from where its source is
    EXPLORE_AFRESH = auto()  # with its source's features, but random actions


class Move(NamedTuple):
    """An agent becomes a copy of its source."""

    agent: int
    source: int
    start: Start


class Roles(Stateful):
    """A team is agents with the same weights, who learn as one. It is named after its captain, who stays until it ends.

    All start in one team. As that stops improving, its members leave to explore. An explorer that finds
    something founds a team, which lasts while it is improving, or is good and unlike all better ones.
    """

    saved = (
        "exploring",
        "captains",
        "finds",
        "curves",
        "ages",
        "since_frontier",
        "since_worthy",
        "since_restart",
        "since_pay",
        "since_sizing",
    )

    def __init__(self, n_agents: int):
        self._n_scouts, self._most_explorers = max(1, n_agents // 8), n_agents - max(1, n_agents // 4)
        self.exploring = np.zeros(n_agents, bool)
        self.captains = np.zeros(n_agents, int)  # an explorer is its own
        self.finds = np.zeros(n_agents, int)  # what each captain founded its team on
        self.curves: list[list[float]] = [[] for _ in range(n_agents)]
        self.ages, self.since_frontier, self.since_worthy = np.zeros((3, n_agents, 2))
        self.since_restart, self.since_pay, self.since_sizing = np.zeros((3, 2))
        self._informed, self._mapped = np.ones(n_agents, bool), 1.0

    @property
    def teams(self) -> dict[int, np.ndarray]:
        """The members of each, by captain."""
        return {captain: np.flatnonzero(self.captains == captain) for captain in set(self.captains[~self.exploring].tolist())}

    @property
    def seeker(self) -> int | None:
        """The explorer that looks for other ways to the known rewards, while there are agents to follow one up."""
        explorers = np.flatnonzero(self.exploring)
        return int(explorers[0]) if len(explorers) > self._n_scouts and self._informed[~self.exploring].any() else None

    def step_shares(self, scores: Scores) -> np.ndarray:
        """Of each agent's update. A small team that has stalled loses more to the noise of its few steps than it gains."""
        shares = np.ones(len(self.captains))
        for captain, members in self.teams.items():
            shares[members] = max(self._promise(captain, scores), np.sqrt(len(members) / len(shares)))
        return shares

    def ranked(self, scores: Scores) -> tuple[list[int], np.ndarray]:
        """The captains and their teams' mean returns, best first."""
        means = scores.means
        of_team = {captain: means[members].mean() for captain, members in self.teams.items()}
        captains = sorted(of_team, key=lambda captain: (-of_team[captain], captain))
        return captains, np.array([of_team[captain] for captain in captains])

    def found_team(self, agent: int, find: Find = Find.NOTHING) -> None:
        self.exploring[agent], self.captains[agent], self.finds[agent] = False, agent, find
        self.curves[agent], self.ages[agent] = [], 0

    def split_unlike(self, fingerprints: np.ndarray) -> None:
        """Members whose weights are not their captain's, because the user has set some, form teams of their own."""
        for captain, members in self.teams.items():
            for other in np.setdiff1d(fingerprints[members], fingerprints[captain]):
                alike = members[fingerprints[members] == other]
                self.found_team(alike[0])
                self.captains[alike] = alike[0]

    def record(
        self, new_returns: list[list[float]], elapsed: np.ndarray, informed: np.ndarray, new_ground: bool, mapped: float
    ) -> None:
        """Take a rollout.

        :param new_returns: Those that count for each agent
        :param elapsed: Each agent's share of the episodes, and its steps
        :param informed: Whether each agent has been paid anything but a running cost
        :param new_ground: Whether the atlas is growing
        :param mapped: From 0 to 1: how well the atlas knows where the agents go
        """
        self._informed, self._mapped = informed, mapped
        self.ages += elapsed
        self.since_worthy += elapsed
        self.since_frontier = (self.since_frontier + elapsed) * self.exploring[:, None]
        self.since_restart += elapsed.mean(0)
        self.since_sizing += elapsed.mean(0)
        self.since_pay = (self.since_pay + elapsed.mean(0)) * (not new_ground)
        for captain, members in self.teams.items():
            returns = [value for member in members for value in new_returns[member]]
            self.curves[captain].append(float(np.mean(returns)) if returns else np.nan)

    def _is_new(self, captain: int) -> bool:
        return bool((self.ages[captain] < PATIENCE).any())

    def is_on_trial(self, captain: int) -> bool:
        """Whether the team is new, and was founded on a find."""
        return bool(self.finds[captain]) and self._is_new(captain)

    def _promise(self, captain: int, scores: Scores) -> float:
        """From 0, for a team that has stalled, to 1 for one that is new or improving fast."""
        if scores.lowest == scores.highest or not self._informed[captain]:  # at most it can learn to stand still
            return 0.0
        if self._is_new(captain):
            return 1.0
        progress = scores.progress(self.curves[captain], best=self.ranked(scores)[1][0])
        return float(np.interp(progress, (STALLED, RISING), (0, 1)))

    def _headroom(self, captain: int, scores: Scores) -> float:
        """Like a promise, for a team whose episodes are uneven: a plateau of that kind often ends. It counts where
        explorers have no atlas to go by, and so are a long shot."""
        unevenness = scores.unevenness(self.teams[captain]) * self._informed[captain]
        return float(np.interp(unevenness, (STALLED, RISING), (0, 0.9)) * np.interp(self._mapped, (0.5, 0.9), (1, 0)))

    def _lasting(self, scores: Scores, behaviours: Behaviours) -> list[int]:
        """The captains of the teams that go on, best first."""
        captains, means = self.ranked(scores)
        for each, good in zip(captains, scores.are_good(means), strict=True):
            self.since_worthy[each] *= not (good or self._promise(each, scores))
        # Few agents make a noisy curve, and one dip must not cost a solution.
        worthy = [each for each in captains if (self.since_worthy[each] < PATIENCE).any()]
        distinct = behaviours.distinct(worthy)
        return [each for each in worthy if each in distinct or (self._is_new(each) and self.finds[each] == Find.RECORD)]

    def _follow_up(self, finds: np.ndarray, scores: Scores) -> list[int]:
        """Found a team on the best find, and return it. Lesser finds may take half of the explorers, other ways only one."""
        agent, n_explorers = int(finds.argmax()), self.exploring.sum()
        n_trials = sum(self.finds[each] != Find.NOTHING and self._promise(each, scores) == 1 for each in self.teams)
        rooms = {Find.WAY: n_trials == 0 and len(self.teams) < len(finds) / 2, Find.PLACE: n_trials < n_explorers}
        room = rooms.get(finds[agent]) and n_explorers > self._n_scouts
        if not (room or finds[agent] == Find.RECORD):
            return []
        if finds[agent] == Find.RECORD:  # it ends the trial of earlier records
            beaten = self.finds == Find.RECORD
            self.finds[beaten], self.ages[beaten] = Find.NOTHING, np.maximum(self.ages[beaten], PATIENCE)
        self.found_team(agent, finds[agent])
        return [agent]

    def _sizes(self, captains: list[int], scores: Scores) -> dict[int, int]:
        """Of these teams, which are in order of merit. The other agents explore."""
        promise = {captain: self._promise(captain, scores) for captain in captains}
        claims = {captain: max(promise[captain], self._headroom(captain, scores)) for captain in captains}
        # Spare agents go where most is to be gained: to the leader, or to a record that is being followed up.
        contenders = [captain for captain in captains if captain == captains[0] or self.finds[captain] == Find.RECORD]
        most = max(claims[captain] for captain in contenders)
        improving = most == 1 or any(promise[captain] == 1 and not self._is_new(captain) for captain in captains)
        if improving or not self._informed[captains].any():
            self.since_pay[:] = 0
        n_spare, n_retired = len(self.captains) - len(captains), max(0, int((self.since_pay / PATIENCE).min()) - GRACE)
        n_scouts = self._n_scouts * (most < 1 or any(map(self.is_on_trial, captains)))
        n_explorers = min(n_spare, max(n_scouts, min(n_spare, round((1 - most) * self._most_explorers)) >> n_retired))
        sizes = dict.fromkeys(captains, 1)
        takers = [captain for captain in (contenders if most else captains) if claims[captain] > most / 2] or captains[::-1]
        for spare in range(n_spare - n_explorers):
            sizes[takers[spare % len(takers)]] += 1
        return sizes

    def reassign(
        self, finds: np.ndarray, reach: np.ndarray, scores: Scores, behaviours: Behaviours, rng: np.random.Generator
    ) -> list[Move]:
        """Change roles after a rollout, and return the copies to make, in order.

        :param finds: Each agent's ``Find``
        :param reach: How far each explorer got from known ground
        """
        before, moves = set(self.teams), []
        captains, founders = self._lasting(scores, behaviours), self._follow_up(finds, scores)
        captains += founders
        if set(captains) != before or (self.since_sizing >= REVIEW).all():
            self.since_sizing[:] = 0
            moves = self._staff(self._sizes(captains, scores), reach, captains[0])
        moves += self._relocations(reach, captains[0], rng)
        if founders and finds.max() == Find.RECORD and self.exploring.any():
            # The team may lose a find that was barely made. A copy of the finder goes on, and may make it again.
            heir = int(np.where(self.exploring, reach, np.inf).argmin())
            moves.append(Move(heir, founders[0], Start.EXPLORE))
        return moves

    def _staff(self, sizes: dict[int, int], reach: np.ndarray, leader: int) -> list[Move]:
        """Bring the teams to these sizes, with the fewest moves. The explorers that reach least are called back first."""
        teams = self.teams
        explorers = sorted(np.flatnonzero(self.exploring).tolist(), key=lambda agent: -reach[agent])
        free = explorers[len(reach) - sum(sizes.values()) :]
        for captain, members in teams.items():
            free += sorted(members.tolist(), key=lambda member: member != captain)[sizes.get(captain, 0) :]
        moves = [
            Move(free.pop(0), captain, Start.JOIN)
            for captain, size in sizes.items()
            for _ in range(size - len(teams[captain]))
        ]
        moves += [Move(agent, leader, Start.EXPLORE_AFRESH) for agent in free]
        for agent, source, start in moves:
            self.exploring[agent], self.captains[agent] = start != Start.JOIN, source if start == Start.JOIN else agent
            self.finds[agent], self.curves[agent], self.ages[agent], self.since_frontier[agent] = Find.NOTHING, [], 0, 0
        return moves

    def _relocations(self, reach: np.ndarray, leader: int, rng: np.random.Generator) -> list[Move]:
        """Novelty is a local signal, so this is how it travels.

        An explorer that has stalled on known ground copies one at a frontier.
        If nearly all are at a frontier, they may be running the same way for ever, so the last third start again from the
        leader, at most once per ``PATIENCE``.
        """
        out = self.exploring & self.ages.any(1)  # the others have only just been sent
        out &= np.arange(len(out)) != self.seeker
        if not out.any():
            return []
        at_frontier = out & (reach >= FRONTIER * reach[out].max())
        pioneers = np.flatnonzero(at_frontier)
        self.since_frontier[at_frontier] = 0
        stalled = np.flatnonzero(out & (self.since_frontier >= REVIEW).all(1))
        self.since_frontier[stalled] = 0
        moves = [Move(int(agent), int(rng.choice(pioneers)), Start.EXPLORE) for agent in stalled]
        if (
            len(pioneers) > 2 * (self.exploring.sum() - (self.seeker is not None)) / 3
            and (self.since_restart >= PATIENCE).all()
        ):
            self.since_restart[:] = 0
            restarts = pioneers[np.argsort(reach[pioneers])[: len(pioneers) // 3]]
            moves += [Move(int(agent), leader, Start.EXPLORE) for agent in restarts]
        return moves
