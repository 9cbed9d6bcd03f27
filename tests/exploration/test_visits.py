import numpy as np
import pytest

from sb3_selfimitation.experience.steps import Steps
from sb3_selfimitation.exploration.signal import Signal
from sb3_selfimitation.exploration.visits import Visits

N_STEPS, N_ENVS, LENGTH = 200, 8, 50


def played(states=None, actions=None, rewards=0.0):
    """Episodes of ``LENGTH`` steps. There is one more row of states than there are steps."""
    ages = np.tile(np.arange(N_STEPS)[:, None] % LENGTH, N_ENVS)
    states = np.zeros((N_STEPS + 1, N_ENVS, 1)) if states is None else states
    actions = np.zeros((N_STEPS, N_ENVS, 1)) if actions is None else actions
    arrays = (array.astype(np.float32) for array in (states[:-1], actions, states[1:]))
    return Steps(*arrays, rewards + np.zeros(ages.shape), ages == 0, ages == LENGTH - 1, np.zeros(ages.shape, bool))


def walk(moves):
    return np.cumsum(np.concatenate([moves[:1] * 0, moves]), axis=0)


def novelty(states):
    visits, steps = Visits(states.shape[-1]), played(states)
    visits.observe(steps)
    return visits.rewards(steps)


def test_only_an_episodes_first_step_into_a_cell_is_paid_and_less_with_each_episode():
    positions = np.tile((np.arange(N_STEPS + 1) // 5 % 2)[:, None, None], (1, N_ENVS, 1))
    rewards, n_episodes = novelty(positions)[:LENGTH, 0], N_STEPS * N_ENVS / LENGTH
    np.testing.assert_allclose(rewards[rewards > 0], [(1 + n_episodes) ** -0.5] * 2)


def test_units_noise_and_clocks_change_nothing():
    rng = np.random.default_rng(0)
    positions = walk(rng.normal(size=(N_STEPS, N_ENVS, 2)))
    clock = np.tile(np.arange(N_STEPS + 1)[:, None, None], (1, N_ENVS, 1))
    extras = [rng.normal(size=(N_STEPS + 1, N_ENVS, 5)), rng.integers(2, size=(N_STEPS + 1, N_ENVS, 5)), clock]
    plain = novelty(positions)
    assert 0.05 < np.mean(plain > 0) < 0.5
    np.testing.assert_allclose(novelty(np.concatenate([positions * [1024, 1 / 1024], *extras], axis=-1)), plain)


@pytest.mark.parametrize(("slip", "low", "high"), [(0, 0.99, 1), (1, 0.4, 0.6)])
def test_a_slippery_floor_shows(slip, low, high):
    rng = np.random.default_rng(0)
    actions, others = rng.choice([-1, 1], (2, N_STEPS, N_ENVS, 1))
    visits = Visits(1)
    visits.observe(played(walk(others if slip else actions), actions))
    assert low <= visits.repeatability <= high


@pytest.mark.parametrize(
    ("reward", "informed"),
    [
        (lambda actions, noise: 0 * noise, False),
        (lambda actions, noise: 0 * noise - 1, False),
        (lambda actions, noise: -0.1 * actions**2, False),
        (lambda actions, noise: -0.01 * (noise > 0), False),
        (lambda actions, noise: -((actions - 0.5) ** 2), True),
        (lambda actions, noise: -(noise**2), True),
        (lambda actions, noise: -1.0 * (noise > 2), True),
        (lambda actions, noise: 1.0 * (noise > 2) - 0.1 * actions**2, True),
    ],
    ids=["none", "per step", "control cost", "fee", "aimed action", "dense cost", "penalty", "goal"],
)
def test_a_running_cost_gives_nothing_to_go_on(reward, informed):
    actions, noise = np.random.default_rng(0).normal(size=(2, N_STEPS, N_ENVS))
    signal = Signal()
    signal.observe(played(actions=actions[..., None], rewards=reward(actions, noise)))
    assert signal.informed == informed
