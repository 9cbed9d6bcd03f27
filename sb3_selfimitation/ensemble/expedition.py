"""What all agents have seen of the world, and where that sends the explorers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_selfimitation.ensemble.visited import Visited
from sb3_selfimitation.experience.steps import Steps
from sb3_selfimitation.exploration.atlas import Atlas, Course, Survey
from sb3_selfimitation.exploration.visits import Seen, Visits, first_visits
from sb3_selfimitation.functional.advantages import discounted_sum, unit
from sb3_selfimitation.saving.state import Stateful

_TRACE_DECAY = 0.6  # a cell takes a step or two to cross
_RELIABLE = 0.5
_GROWTH = 1.05  # of the atlas, which counts as new ground


class Trail(NamedTuple):
    """One learner's rollout, as cells."""

    survey: Survey
    firsts: np.ndarray  # which steps enter a cell for the first time in their episode

    def summary(self) -> tuple[Survey, np.ndarray]:
        """All that other ranks need of it."""
        return self.survey.distinct(), self.survey.ends[self.firsts]


class Expedition(Stateful):
    """A lone agent's counts of visits, but shared by all, and an atlas of the same cells."""

    saved = ("visited", "visits", "atlas", "n_celebrated", "reliability")

    def __init__(self, n_features: int, rng: np.random.Generator):
        self.visited, self.atlas = Visited(n_features, rng), Atlas()
        self.visits = Visits(n_features, fine=True)  # a cell that lay across a wall would be a false way
        self.n_celebrated = 0  # the size of the atlas when it last counted as new ground
        self.reliability = 0.0  # the share of the latest moves that the atlas knew
        self._seen: dict[int, Seen] = {}  # by learner

    def trail(self, learner: int, steps: Steps) -> Trail:
        origins, ends = self.visits.cells(steps.states), self.visits.cells(steps.next_states)
        firsts, self._seen[learner] = first_visits(ends, steps.starts, self._seen.get(learner, {}))
        return Trail(Survey(origins, ends, steps.rewards), firsts)

    def record(self, summaries: Sequence[tuple[Survey, np.ndarray]]) -> bool:
        """Take every learner's ``Trail.summary``, and return whether they are mapping new ground."""
        surveys, arrivals = zip(*summaries, strict=True)
        self.visits.tally(np.concatenate(arrivals))
        self.reliability = self.atlas.add(surveys)
        grown = len(self.atlas.places) > _GROWTH * self.n_celebrated
        self.n_celebrated = len(self.atlas.places) if grown else min(self.n_celebrated, len(self.atlas.places))
        return grown and self.reliability > _RELIABLE

    def refit(self, sample: Steps) -> None:
        """Call it after all else for a rollout, since new cells leave its trails without meaning."""
        if self.visits.refit(sample, tolerance=4 if self.reliability > _RELIABLE else 2):  # a good atlas is dear
            self.atlas.clear()
            self._seen = {}

    def rarity(self, states: np.ndarray) -> np.ndarray:
        """It doubles for a cell with a quarter of the visits. Where few are visited twice, it goes by remoteness."""
        return (1 + self.visited.remoteness(states)) ** (1 - self.reliability) / np.sqrt(1 + self.visits.counts(states))

    def novelty(self, trail: Trail) -> np.ndarray:
        return trail.firsts / np.sqrt(np.maximum(self.visits.lookup(trail.survey.ends), 1))

    def to_frontier(self) -> Course:
        return self.atlas.to_frontier(self.visits.lookup(self.atlas.places))

    def to_prizes(self, taken_states: np.ndarray, aversion: float) -> Course | None:
        return self.atlas.to_prizes(self.visits.cells(taken_states), aversion)

    def guidance(self, course: Course, trail: Trail, steps: Steps) -> np.ndarray:
        """The advantages of following a course, or where the atlas knows little, of heading outward. They need no critic."""
        outward = self.visited.remoteness(steps.next_states) - self.visited.remoteness(steps.states)
        progress = self.reliability * unit(self.atlas.progress(course, trail.survey)) + (1 - self.reliability) * unit(outward)
        return unit(discounted_sum(progress, _TRACE_DECAY * ~steps.dones))
