"""The plan is a pure function, so its rules are checked without training."""

from dataclasses import replace

import pytest

from sb3_selfimitation.plan import Evidence, Plan, default_plan, paper_plan

DENSE = Evidence(imitation_coef=0.3)
AHEAD = replace(DENSE, n_worth_imitating=1, lead=50, latest_lead=50)
FIND = replace(AHEAD, gain_rate=0.01, loss_rate=0, untested_share=1)
BLANK = replace(DENSE, rewarded=False, informed=False, gain_rate=0, loss_rate=0, drought=50_000, furthest_lead=3)


def test_a_dense_reward_gets_no_help():
    plan = default_plan(DENSE)
    assert (plan.env, plan.weights, plan.cloning, plan.surprise, plan.standardize) == (1, {}, 0, 0, False)


def test_a_rare_find_is_cloned_even_against_the_envs_advantage():
    plan = default_plan(replace(FIND, agreement=-0.5))
    assert (plan.weights, plan.cloning, plan.clone_furthest) == ({"imitation": 0.3}, 1, False)


@pytest.mark.parametrize(("agreement", "weight"), [(-0.2, 0), (0.2, 0.3)])
def test_a_jackpot_in_a_known_place_is_on_trial_and_never_cloned(agreement, weight):
    plan = default_plan(replace(AHEAD, agreement=agreement))
    assert (plan.weights, plan.cloning) == ({"imitation": weight}, 0)


@pytest.mark.parametrize("change", [{"repeatability": 0.33}, {"randomness": 0.1}], ids=str)
def test_own_episodes_teach_nothing_on_a_slippery_floor_or_with_no_randomness_left(change):
    run = replace(FIND, agreement=0.5, **change)
    assert (default_plan(run).weights, default_plan(run).cloning) == ({"imitation": 0}, 0)
    assert default_plan(replace(run, demonstrated_share=1)).cloning == 1


@pytest.mark.parametrize("rewarded", [False, True], ids=["no reward", "a running cost"])
def test_a_blank_run_explores_and_returns_to_its_furthest_episodes(rewarded):
    plan = default_plan(replace(BLANK, rewarded=rewarded))
    assert (plan.env, list(plan.weights), plan.cloning, plan.clone_furthest) == (0, ["novelty"], 1, True)


@pytest.mark.parametrize(
    "change",
    [
        {"explore": False},
        {"drought": 2000},
        {"gain_rate": 0.9},
        {"loss_rate": 0.5},
        {"has_frontier": False},
        {"repeatability": 0.33},
    ],
    ids=str,
)
def test_what_stops_exploration(change):
    assert "novelty" not in default_plan(replace(BLANK, **change)).weights


def test_after_a_find_it_explores_only_while_it_reaches_new_ground():
    assert "novelty" in default_plan(replace(BLANK, known_share=1)).weights
    assert "novelty" in default_plan(replace(BLANK, gain_rate=0.05, known_share=0.5)).weights
    assert "novelty" not in default_plan(replace(BLANK, gain_rate=0.05, known_share=1)).weights


def test_a_policy_that_keeps_failing_on_known_ground_is_paid_for_unlikely_actions():
    stuck = replace(DENSE, gain_rate=0.2, loss_rate=0, known_share=1, repeatability=0.95)
    assert default_plan(stuck).surprise > 0
    for change in ({"gain_rate": 0.9}, {"known_share": 0.5}, {"repeatability": 0.33}, {"repeatability": None}):
        assert default_plan(replace(stuck, **change)).surprise == 0
    assert default_plan(replace(stuck, explore=False)).surprise == 0


def test_long_after_a_rare_gain_the_critics_errors_are_held_in_check():
    waiting = replace(DENSE, gain_rate=0.001, loss_rate=0, known_share=1, repeatability=0.33, randomness=0.5)
    assert default_plan(waiting).hope > 0 and default_plan(waiting).surprise > 0
    learning = default_plan(replace(waiting, gain_rate=0.1))
    assert (learning.hope, learning.surprise) == (0, 0)


def test_true_explores_at_least_whenever_none_would():
    assert default_plan(replace(BLANK, explore=True)) == default_plan(BLANK)
    assert "novelty" in default_plan(replace(DENSE, explore=True, tied_share=1)).weights


def test_the_published_recipe_explores_only_on_request():
    assert paper_plan(BLANK) == Plan()
    assert "novelty" in paper_plan(replace(BLANK, explore=True)).weights
