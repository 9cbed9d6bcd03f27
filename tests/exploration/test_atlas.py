from itertools import pairwise

import numpy as np

from sb3_selfimitation.ensemble.visited import ARCHIVE_SIZE, Visited
from sb3_selfimitation.exploration import atlas as module
from sb3_selfimitation.exploration.atlas import Atlas, Survey


def walk(*cells, pay=0.0):
    """Its last step pays."""
    return Survey(np.array(cells[:-1]), np.array(cells[1:]), np.append(np.zeros(len(cells) - 2), pay))


def mapped(*walks):
    atlas = Atlas()
    for each in walks:
        atlas.add([each.distinct()])
    return atlas


def first_move(atlas, course, origin):
    ends = atlas.places[atlas.links[atlas.places[atlas.links[:, 0]] == origin, 1]]
    return ends[atlas.progress(course, Survey(np.full(len(ends), origin), ends, None)).argmax()]


def test_the_way_to_a_rare_place_joins_the_walks_of_several_agents():
    atlas = mapped(walk(0, 50, 51, 52, 53, 3, 4, 5, 6), walk(0, 2, 3), walk(0, -1, -2))
    course = atlas.to_frontier(np.where(np.isin(atlas.places, [5, 6]), 1, 100))
    assert first_move(atlas, course, 0) == 2
    np.testing.assert_array_equal(atlas.progress(course, walk(0, 2, 3, 4, 5)), 1)
    np.testing.assert_array_equal(atlas.progress(course, walk(0, -1)), -1)


def test_a_short_cut_that_keeps_failing_is_given_up():
    """Cell 1 lies across a wall: from this side, it leads only back."""
    around, across = walk(0, *range(10, 18), 1, 2, 3), walk(0, 1, 0)
    detour = walk(0, *range(20, 25), 2, 3)
    for n_tries, move in ((1, 1), (500, 20)):
        atlas = mapped(around, detour, *[walk(0, 20)] * n_tries, *[across] * n_tries)
        assert first_move(atlas, atlas.to_frontier(np.where(np.isin(atlas.places, [2, 3]), 1, 1000)), 0) == move


def test_repulsion_sends_the_seeker_the_long_way_round():
    short, long = [0, *range(1, 10), 100], [0, *range(20, 40), 100]
    atlas = mapped(walk(*short, pay=1), walk(*long, pay=1))
    assert [first_move(atlas, atlas.to_prizes(np.array(short), aversion), 0) for aversion in (0, 1)] == [1, 20]
    assert mapped(walk(*short)).to_prizes(np.array(short), 1) is None


def test_it_knows_how_much_it_knew_and_stays_bounded(monkeypatch):
    atlas = mapped(walk(5, 6, 7))
    assert atlas.add([walk(1, 1, 5, 6)]) == 0.5
    assert {tuple(pair) for pair in atlas.places[atlas.links]} == set(pairwise([1, 5, 6, 7]))
    monkeypatch.setattr(module, "_MAX_LINKS", 50)
    assert len(mapped(*(walk(*range(start, start + 11)) for start in range(0, 1000, 10))).links) <= 60


def test_remoteness_counts_steps_whatever_the_units():
    path = np.cumsum(np.random.default_rng(0).normal(size=(5001, 2)), axis=0).astype(np.float32)
    found = []
    for units in np.array([[1, 1], [1000, 0.001]], np.float32):
        visited = Visited(2, np.random.default_rng(0))
        visited.add(path[:-1] * units, path[1:] * units)
        assert len(visited.archive) == ARCHIVE_SIZE
        found.append(visited.remoteness(np.stack([path.mean(0), path.max(0) + 20, path.max(0) + 200]) * units))
    np.testing.assert_allclose(*found, rtol=1e-2)
    assert found[0][0] < found[0][1] < found[0][2]
