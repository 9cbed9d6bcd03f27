from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from tasks import FAST, Drift, weights

from sb3_selfimitation import SIPPO, SVGDEnsemble
from sb3_selfimitation.ensemble.behaviours import Behaviours
from sb3_selfimitation.ensemble.crews import Crews
from sb3_selfimitation.ensemble.roles import GRACE, PATIENCE, REVIEW, Find, Roles, Start
from sb3_selfimitation.ensemble.scores import Scores
from sb3_selfimitation.ensemble.sharing import SplitTeam, shortened_steps
from sb3_selfimitation.plan import Plan

PLACES = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)], np.float32)


class Corridor(gym.Env):
    """Every step costs 1, until the far end is reached."""

    observation_space, action_space = gym.spaces.Discrete(8), gym.spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place = max(0, self.place + 2 * int(action) - 1)
        return self.place, -1.0, self.place == self.length, False, {}


class World:
    """Eight agents' roles. A test says what each team earns and where it is, and each round is one review."""

    def __init__(self):
        self.roles, self.scores, self.behaviours = Roles(8), Scores(8), Behaviours(8, 2)
        self.scores.update([[0.0, -1.0, 1.0]] * 8)
        self.behaviours.strides[:], self.behaviours.farthest[:] = 0.02, PLACES[0]

    def play(self, teams, n_rounds=1, finds=None, reach=None, informed=True, mapped=1.0, spread=0):
        for _ in range(n_rounds):
            earned = [teams.get(captain, (0, 0)) for captain in self.roles.captains]
            returns = [[value - spread, value + spread] * (REVIEW[0] // 2) for value, _ in earned]
            self.behaviours.samples[:] = PLACES[[place for _, place in earned], None]
            self.scores.update(returns)
            self.roles.record(returns, np.tile(REVIEW, (8, 1)), np.full(8, informed), False, mapped)
            found = np.array([(finds or {}).get(agent, Find.NOTHING) for agent in range(8)])
            far = np.arange(8.0) + 100 if reach is None else np.array(reach)
            self.moves = self.roles.reassign(found, far, self.scores, self.behaviours, np.random.default_rng(0))
        return {captain: len(members) for captain, members in self.roles.teams.items()}


@pytest.fixture
def stalled():
    world = World()
    assert world.play({0: (10, 0)}, 8) == {0: 2}
    return world


def test_all_learn_together_while_they_improve():
    world = World()
    assert all(world.play({0: (value, 0)}) == {0: 8} for value in range(2, 40))


def test_a_record_draws_all_spare_agents_and_replaces_a_poor_leader(stalled):
    assert stalled.play({0: (10, 0)}, finds={3: Find.RECORD}) == {0: 1, 3: 6}
    assert {(move.source, move.start) for move in stalled.moves[:-1]} == {(3, Start.JOIN)}
    assert stalled.moves[-1] == (7, 3, Start.EXPLORE)  # the scout goes on from where the finder was
    assert stalled.play({0: (10, 0), 3: (100, 1)}, 4) == {3: 8}


def test_a_newer_record_takes_the_spare_agents_from_an_older_one(stalled):
    stalled.play({0: (10, 0)}, finds={3: Find.RECORD})
    assert stalled.play({0: (10, 0), 3: (1, 1)}, finds={7: Find.RECORD}) == {0: 1, 3: 1, 7: 5}


def test_learning_to_pay_less_of_a_running_cost_holds_back_no_explorers():
    world = World()
    assert all(world.play({0: (value, 0)}, informed=False) == {0: 2} for value in range(2, 40))


@pytest.mark.parametrize(("mapped", "spread", "size"), [(0, 5, 7), (0, 0, 2), (1, 5, 2)])
def test_explorers_without_an_atlas_leave_only_a_team_that_has_settled(mapped, spread, size):
    assert World().play({0: (10, 0)}, 8, mapped=mapped, spread=spread) == {0: size}


def test_a_good_team_survives_a_dip(stalled):
    stalled.play({0: (10, 0)}, finds={3: Find.PLACE})
    stalled.play({0: (10, 0), 3: (9, 1)}, 12)
    assert 3 in stalled.play({0: (10, 0), 3: (4, 1)}, 3)
    assert 3 in stalled.play({0: (10, 0), 3: (9, 1)}, 8)


@pytest.mark.parametrize(("earned", "kept"), [((9, 1), True), ((7, 1), False), ((9, 0), False)])
def test_a_lesser_find_is_kept_if_it_is_good_and_different(stalled, earned, kept):
    assert 3 in stalled.play({0: (10, 0)}, finds={3: Find.PLACE})
    assert (3 in stalled.play({0: (10, 0), 3: earned}, 12)) == kept


def test_explorers_that_find_nothing_join_the_teams(stalled):
    stalled.play({0: (10, 0)}, finds={3: Find.PLACE})
    assert stalled.play({0: (10, 0), 3: (9, 1)}, (GRACE + 8) * PATIENCE[0] // REVIEW[0]) == {0: 3, 3: 4}


def test_an_explorer_that_lags_copies_one_at_a_frontier(stalled):
    stalled.play({0: (10, 0)})
    lagging, pioneer = np.flatnonzero(stalled.roles.exploring)[1:-1], 7  # the first is the seeker
    stalled.play({0: (10, 0)}, reach=[1] * 7 + [5])
    assert stalled.moves == [(agent, pioneer, Start.EXPLORE) for agent in lagging]


def test_a_small_team_takes_shorter_steps_once_it_has_stalled(stalled):
    stalled.play({0: (10, 0)}, finds={3: Find.PLACE})
    np.testing.assert_allclose(stalled.roles.step_shares(stalled.scores), [8**-0.5] + [1] * 7)
    policy = SIPPO("MlpPolicy", "CartPole-v1", seed=0).policy
    with shortened_steps({policy: 0.25}):
        policy.action_net.bias.data += 1
        policy.value_net.bias.data += 1
    assert (policy.action_net.bias[0].item(), policy.value_net.bias.item()) == (0.25, 1)


def test_one_stray_episode_neither_makes_nor_hides_a_difference():
    behaviours = World().behaviours
    behaviours.samples[:] = PLACES[[0, 1, 0, 0, 0, 0, 0, 0], None]
    behaviours.samples[:2, :30] = PLACES[3]
    assert behaviours.distinct([0, 1, 2]) == [0, 1]


def test_noise_is_not_progress():
    scores, rng = Scores(1), np.random.default_rng(0)
    scores.update([[0.0]])
    assert np.mean([scores.progress(rng.normal(size=80).tolist(), best=0) > 0 for _ in range(200)]) < 0.06
    rising = (np.linspace(0, 10, 80) + rng.normal(size=80)).tolist()
    assert scores.progress(rising, best=10) > 0.4
    assert scores.progress(rising, best=1000) < 0.01  # beside a team that is far ahead


def test_crews_are_a_teams_members_on_one_rank():
    crews = Crews(np.array([6, 1, 6, 6, 6, 5, 6, 6]), slice(4, 8))
    assert crews.by_learner == {0: [0, 2, 3], 1: [1], 5: [5], 6: [6, 4, 7]}
    np.testing.assert_equal(crews.envs(2), {1: slice(2, 4), 2: [4, 5, 0, 1, 6, 7]})
    np.testing.assert_equal(crews.cohorts(), [[[1]], [[2, 0, 3]]])
    assert crews.split_teams() == [{0: 3, 6: 3}]


def test_a_team_makes_the_update_of_one_agent_with_all_its_envs():
    """Three of the four agents are a team. A single agent gets their part of the same rollout."""
    env = partial(make_vec_env, lambda: gym.wrappers.ReshapeObservation(Drift(), (3, 1)))  # not rescaled, as vectors are
    ensemble = SVGDEnsemble("MlpPolicy", env(4), n_agents=4, **FAST)
    single = SIPPO("MlpPolicy", env(3), **FAST | {"batch_size": 3 * FAST["batch_size"]})
    single.policy.load_state_dict(ensemble.policy.state_dict())
    ensemble.agents[3].policy.action_net.bias.data += 1
    ensemble.learn(1)
    assert list(ensemble._diversity.captains) == [0, 0, 0, 3]
    single._setup_learn(1)
    for name in ("observations", "actions", "log_probs", "values", "advantages", "returns"):
        getattr(single.rollout_buffer, name)[:] = getattr(ensemble.rollout_buffer, name)[:, :3]
    single.train()
    for member in ensemble.agents[:3]:
        np.testing.assert_allclose(weights(member), weights(single), atol=1e-6)
    assert len(ensemble.agents[0].best_episodes) == 3


def test_weights_that_the_user_sets_are_not_lost_in_the_team():
    ensemble = SVGDEnsemble("MlpPolicy", "CartPole-v1", n_agents=4, learning_rate=0, **FAST).learn(128)
    ensemble.agents[1].policy.action_net.bias.data += 5
    ensemble.learn(1, reset_num_timesteps=False)
    assert any(agent.policy.action_net.bias.min() > 4 for agent in ensemble.agents)


@pytest.mark.parametrize(("after", "stretch"), [(1.0, 1.0), (0.64, 1.25), (0.0, 2**0.5)])
def test_ranks_merge_their_updates_at_full_length(after, stretch):
    policies = [SIPPO("MlpPolicy", "CartPole-v1", seed=0).policy for _ in range(2)]
    team, divergences = SplitTeam(policies, {0: 4, 1: 4}), iter([np.ones(2), np.full(2, after)])
    for policy, step in zip(policies, (1, 3), strict=True):
        policy.action_net.bias.data += step
        policy.value_net.bias.data += step
    team.merge(divergences.__next__)
    for policy in policies:
        np.testing.assert_allclose([policy.action_net.bias[0].item(), policy.value_net.bias.item()], [2 * stretch, 2], 1e-6)


def test_an_explorer_clones_the_way_to_its_furthest_state_until_that_is_usual():
    agent = SIPPO("MlpPolicy", "DeceptiveMaze-v0", n_steps=500, batch_size=250, n_epochs=1, seed=0).learn(1)._agent
    rightmost = max(episode["observations"][:, 0].max() for episode in agent.best.episodes)

    def distances(states):
        return 1000 * states[:, 0]

    agent.return_to_furthest(distances, reach=1)
    assert agent.lesson().strength == 1
    assert agent.lesson().episodes.episodes[0]["observations"][-1, 0] == pytest.approx(rightmost, abs=0.04)
    agent.start_exploring(afresh=False)
    agent.return_to_furthest(distances, reach=1000 * rightmost)
    assert agent.lesson().strength == 0 and len(agent.furthest.episodes) == 1


def test_a_new_team_clones_the_way_to_its_find_while_its_episodes_miss_it():
    agent = SIPPO("MlpPolicy", "DeceptiveMaze-v0", n_steps=1000, batch_size=250, n_epochs=1, seed=0).learn(1)._agent
    find = agent.best.episodes[-1]
    find["rewards"][30] = 10
    agent.mark_find()
    for peaks, strength in (([1, 1, 1, 10], 0.75), ([1, 1, 10, 10], 0)):
        agent.plan = Plan(clone_furthest=True)
        agent.return_to_find(SimpleNamespace(rewards=np.array([peaks]), terminated=False, dones=np.ones((1, 4), bool)))
        assert agent.lesson().strength == strength
    np.testing.assert_array_equal(agent.lesson().episodes.episodes[0]["actions"], find["actions"][:31])


def test_a_goal_that_only_ends_a_running_cost_is_a_prize():
    ensemble = SVGDEnsemble("MlpPolicy", make_vec_env(partial(Corridor, 4), 2), n_agents=2, **FAST).learn(4000)
    atlas = ensemble._diversity.expedition.atlas
    assert atlas.peaks[atlas.peaks > -1].tolist() == [0]
    assert atlas.to_prizes(atlas.places[:1], 1) is not None
