import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from tasks import Watch

from sb3_selfimitation import CEM, ES
from sb3_selfimitation.baselines.population import Population
from sb3_selfimitation.baselines.search import CrossEntropySearch, EvolutionSearch, centered_ranks


def test_ranks_share_ties():
    np.testing.assert_allclose(centered_ranks(np.array([1e9, -3, 5, 5, 0])), [0.5, -0.5, 0.125, 0.125, -0.25])


@pytest.mark.parametrize(("search", "rate"), [(lambda *args: CrossEntropySearch(*args, 0.2), 1.0), (EvolutionSearch, 0.03)])
def test_a_search_finds_the_optimum(search, rate):
    optimum, searcher = np.array([1, -1, 0.5]), search(3, np.random.default_rng(0))
    for _ in range(150):
        candidates = searcher.ask(20, 0.05)
        searcher.tell(candidates, -((candidates - optimum) ** 2).sum(1), rate)
    np.testing.assert_allclose(searcher.mean, optimum, atol=0.1)


def test_es_mirrors_its_noise():
    candidates = EvolutionSearch(3, np.random.default_rng(0)).ask(8, 1.0)
    np.testing.assert_array_equal(candidates[:4], -candidates[4:])


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1"])
@pytest.mark.parametrize("policy", ["MlpPolicy", "LinearPolicy"])
def test_a_population_acts_as_the_policy_would(env_id, policy):
    model, rng = ES(policy, env_id, device="cpu"), np.random.default_rng(0)
    vectors = 0.3 * rng.standard_normal((5, len(model.policy.parameters_to_vector())), np.float32)
    obs, population = rng.standard_normal((5, *model.observation_space.shape), np.float32), Population(model.policy, 5)
    for env, vector in enumerate(vectors):
        population.assign(env, vector)
    for action, vector, one in zip(population.act(obs), vectors, obs, strict=True):
        th.nn.utils.vector_to_parameters(th.tensor(vector), model.policy.parameters())
        np.testing.assert_allclose(action, model.predict(one)[0], atol=1e-5)


@pytest.mark.parametrize("algorithm", [CEM, ES])
def test_learns_cartpole(algorithm):
    model = algorithm("LinearPolicy", VecNormalize(make_vec_env("CartPole-v1", 8)), pop_size=16, seed=0).learn(30_000)
    assert evaluate_policy(model, model.env, 8)[0] > 300


def test_a_callback_stops_it():
    assert ES("LinearPolicy", "CartPole-v1").learn(1000, Watch(lambda watch: watch.n_calls < 5)).num_timesteps == 5


@pytest.mark.parametrize(("algorithm", "kwargs"), [(ES, {"pop_size": 7}), (CEM, {"elite_fraction": 2}), (ES, {"sigma": 1})])
def test_wrong_arguments_are_named(algorithm, kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        algorithm("MlpPolicy", "CartPole-v1", **kwargs)
