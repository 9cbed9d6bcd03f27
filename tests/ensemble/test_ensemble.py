import inspect
from functools import partial

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit, TransformReward
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv
from tasks import FAST, Counter, Drift, Quit, Watch, weights

from sb3_selfimitation import SIPPO, SVGDEnsemble
from sb3_selfimitation.engine.general import GeneralNetworks
from sb3_selfimitation.engine.stacked import StackedNetworks
from sb3_selfimitation.ensemble.visitation import Visitation
from sb3_selfimitation.envs import EpisodicReward


def episodic():
    return EpisodicReward(Drift())


@pytest.mark.parametrize("kernel", ["js", "rbf", "independent"])
def test_an_ensemble_of_one_is_sippo(kernel):
    single = weights(SIPPO("MlpPolicy", make_vec_env(episodic, 2), **FAST).learn(1500))
    ensemble = SVGDEnsemble("MlpPolicy", make_vec_env(episodic, 2), n_agents=1, kernel=kernel, **FAST).learn(1500)
    np.testing.assert_array_equal(weights(ensemble), single)


@pytest.mark.parametrize(("kernel", "affected"), [("independent", False), ("js", True), ("rbf", True)])
def test_only_independent_agents_ignore_each_other(kernel, affected):
    def first_agent(sign):
        env = DummyVecEnv([episodic, lambda: TransformReward(episodic(), lambda reward: sign * reward)])
        return weights(SVGDEnsemble("MlpPolicy", env, n_agents=2, kernel=kernel, explore=False, **FAST).learn(1500).agents[0])

    assert np.array_equal(first_agent(1), first_agent(-1)) != affected


@pytest.mark.parametrize("kernel", ["js", "rbf", "independent"])
def test_stacked_and_general_updates_agree(kernel):

    def run(networks):
        model = SVGDEnsemble("MlpPolicy", make_vec_env(Drift, 6), n_agents=3, kernel=kernel, explore=False, **FAST)
        switch = Watch(rollout_end=lambda _: setattr(model, "_networks", lambda _: networks(list(model.policies))))
        return weights(model.learn(1, switch))

    np.testing.assert_allclose(run(StackedNetworks), run(GeneralNetworks), atol=1e-5)


def test_the_js_estimate_matches_known_divergences():
    rng, means = np.random.default_rng(0), np.array([0.0, 0.0, 1.5, 30.0])
    visitation = Visitation(1, 4, rng)
    for _ in range(80):
        estimate = visitation.fit(rng.normal(means[:, None, None], 1, (4, 1024, 1)).astype(np.float32), np.arange(4))
    x = np.linspace(-8, 10, 4000)
    p, q = (np.exp(-((x - mean) ** 2) / 2) / np.sqrt(2 * np.pi) for mean in (0, 1.5))
    overlapping = np.sum(p * np.log(2 * p / (p + q))) * (x[1] - x[0])
    np.testing.assert_allclose(estimate[0], [0, 0, overlapping, np.log(2)], atol=0.03)


def test_repulsion_raises_the_divergence():
    def divergence(coef):
        env = make_vec_env(partial(Drift, reward=lambda *_: 0.0), 4)
        kwargs = {"n_steps": 256, "n_epochs": 4, "temperature": 0.5, "explore": False, "seed": 0}
        model = SVGDEnsemble("MlpPolicy", env, n_agents=2, repulsion_coef=coef, **kwargs).learn(15_000)
        return -0.5 * np.log(model.kernel_matrix[0, 1])

    assert divergence(1.0) > divergence(0.0) + 0.15


def test_rbf_repulsion_moves_parameters_apart():
    def distance(coef):
        model = SVGDEnsemble("MlpPolicy", make_vec_env(Drift, 2), n_agents=2, kernel="rbf", repulsion_coef=coef, **FAST)
        return np.linalg.norm(np.subtract(*model.learn(640)._networks().actor_parameters()))

    assert distance(10.0) > distance(0.0) + 0.1


@pytest.mark.parametrize("explore", [False, True])
def test_repulsion_pays_neither_for_dying_nor_for_stalling(explore):
    """Random play ends after 15 steps. Always quitting would end after 5, and never quitting after 200."""
    env = make_vec_env(lambda: TimeLimit(Quit(), 200), 8)
    model = SVGDEnsemble("MlpPolicy", env, n_agents=4, n_steps=128, n_epochs=4, temperature=0.5, explore=explore, seed=0)
    lengths = [np.mean([episode["l"] for episode in agent.ep_info_buffer]) for agent in model.learn(15_000).agents]
    assert 10 < np.median(lengths) < 40


def test_the_best_agent_has_the_best_mean_and_predicts():
    steady = partial(Counter, reward=lambda *_: 2.0)
    lucky = partial(Counter, reward=lambda episode, _: 5.0 * (episode == 5))
    model = SVGDEnsemble("MlpPolicy", DummyVecEnv([lucky, steady]), n_agents=2, kernel="independent", **FAST)
    model.learn(192, log_interval=None)
    assert model.best_agent is model.agents[1]
    assert model.logger.name_to_value["ensemble/agent_1_return"] == 20
    obs = np.ones((1, 3))
    assert model.predict(obs, deterministic=True)[0] == model.agents[1].predict(obs, deterministic=True)[0]
    assert model.kernel_matrix.shape == (2, 2)


def test_an_agent_works_alone():
    ensemble = SVGDEnsemble("MlpPolicy", "CartPole-v1", n_agents=3, kernel="JS", **FAST).learn(600)
    agent = ensemble.best_agent
    agent.save("agent")
    alone = SIPPO.load("agent", make_vec_env("CartPole-v1", 2))
    np.testing.assert_array_equal(weights(alone), weights(agent))
    np.testing.assert_equal(alone.best_episodes, agent.best_episodes)
    assert not np.allclose(weights(alone.learn(64)), weights(agent))


def test_envs_must_divide_among_the_agents():
    with pytest.raises(ValueError, match="n_envs=4"):
        SVGDEnsemble("MlpPolicy", make_vec_env("CartPole-v1", 6), n_agents=4)
    SVGDEnsemble("MlpPolicy", "CartPole-v1", n_agents=4, **FAST).save("model")
    loaded = SVGDEnsemble.load("model", make_vec_env("CartPole-v1", 1))
    with pytest.raises(ValueError, match="n_envs=4"):
        loaded.learn(1)
    with pytest.raises(ValueError, match="n_agents"):
        SVGDEnsemble.load("model", n_agents=2)


@pytest.mark.parametrize(
    "kwargs", [{"kernel": "cosine"}, {"temperature": 0}, {"n_agents": 0}, {"repulsion_coef": -1}], ids=str
)
def test_wrong_arguments_are_named(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        SVGDEnsemble("MlpPolicy", "CartPole-v1", **kwargs)


def test_the_signature_lists_every_argument():
    def defaults(algorithm):
        parameters = inspect.signature(algorithm).parameters.values()
        return {each.name: each.default for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}

    own = defaults(SVGDEnsemble)
    assert list(own.items())[: len(defaults(PPO))] == list((defaults(PPO) | {"n_steps": None}).items())
    assert own.keys() - defaults(PPO).keys() - defaults(SIPPO).keys() == {
        "n_agents",
        "kernel",
        "temperature",
        "repulsion_coef",
    }
    assert own.items() >= (defaults(SIPPO) | {"n_steps": None}).items()
    model = SVGDEnsemble("MlpPolicy", "CartPole-v1", 0.01, 32, 16, n_best_episodes=3)
    assert {(each.learning_rate, each.n_steps, each.n_best_episodes) for each in (model, *model.agents)} == {(0.01, 32, 3)}


def test_training_on_standardised_inputs_leaves_an_ordinary_policy():
    model = SIPPO("MlpPolicy", Drift(), **FAST).learn(64)
    networks, obs = StackedNetworks([model.policy]), np.random.default_rng(0).normal(size=(1, 16, 3)).astype(np.float32)
    before = networks.values(obs)
    networks.standardize_inputs(np.array([1.0, -2, 0]), np.array([0.1, 3, 20]))
    np.testing.assert_allclose(networks.values(obs), before, atol=1e-4)
    networks.evaluate(obs, obs[..., :2])
    networks.backward(np.ones((1, 16), np.float32), np.ones((1, 16), np.float32), 0.0)
    networks.step([0], 1.0)
    networks.write_back()
    assert not np.allclose(networks.values(obs), before, atol=1e-3)
    np.testing.assert_allclose(GeneralNetworks([model.policy]).values(obs), networks.values(obs), atol=1e-4)
