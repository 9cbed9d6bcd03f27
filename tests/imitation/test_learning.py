import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from tasks import FAST, Counter, Drift, Lock, Random, Watch, mean_return, weights

from sb3_selfimitation import SIPPO, SelfImitationCallback
from sb3_selfimitation.adapters.streams import Stream
from sb3_selfimitation.engine.update import Settings
from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.moments import Moments
from sb3_selfimitation.experience.normalization import Normalization
from sb3_selfimitation.experience.rollout import Rollout
from sb3_selfimitation.exploration.visits import RARE
from sb3_selfimitation.functional.logits import sigmoid
from sb3_selfimitation.imitation.cloning import clone_best_episodes
from sb3_selfimitation.imitation.demonstrations import as_episode
from sb3_selfimitation.imitation.discriminator import Discriminator
from sb3_selfimitation.plan import Plan


def demonstrate(learner, lock):
    learner.add_demonstration(np.arange(len(lock.code) + 1), lock.code, np.arange(len(lock.code)) == len(lock.code) - 1)


def test_a_demonstration_solves_a_task_that_ppo_cannot():
    kwargs = {"n_steps": 256, "seed": 0}
    ours = SIPPO("MlpPolicy", Lock(), **kwargs)
    demonstrate(ours, Lock())
    assert mean_return(ours.learn(12_000)) > 0.8
    assert mean_return(SIPPO("MlpPolicy", Lock(), imitation_coef=0, redistribute=False, **kwargs).learn(12_000)) == 0


@pytest.mark.parametrize("use_sde", [False, True])
def test_cloning_moves_the_actions_and_keeps_their_noise(use_sde):
    model = SIPPO("MlpPolicy", Drift(reward=lambda *_: 0.0), use_sde=use_sde, n_steps=256, seed=0)
    states = np.random.default_rng(0).normal(size=(50, 3))
    spaces_ = model.observation_space, model.action_space
    model._agent.best.add_demonstration(as_episode(states, np.full((50, 2), 0.8), np.ones(50), *spaces_, 1 << 20))
    model.learn(256)
    noise, before = model.policy.log_std.tolist(), model.predict(states, deterministic=True)[0].mean()
    clone_best_episodes(model._networks(), [model._agent.lesson()], Normalization(model.env), Settings(10, 64, 0.2, 0.5), 256)
    assert model.predict(states, deterministic=True)[0].mean() > before + 0.02
    assert model.policy.log_std.tolist() == noise


@pytest.mark.parametrize(("algorithm", "kwargs"), [(PPO, {"n_steps": 64, "n_epochs": 4}), (A2C, {})])
def test_the_discriminator_alone_teaches_a_stock_algorithm(algorithm, kwargs, monkeypatch):
    monkeypatch.setattr("sb3_selfimitation.imitation.tutor.can_clone", lambda _: False)
    callback = SelfImitationCallback(imitation_coef=0.8)
    demonstrate(callback, Lock(8))
    model = algorithm("MlpPolicy", make_vec_env(lambda: Lock(8), 8), seed=0, **kwargs).learn(20_000, callback)
    assert mean_return(model) > 0.5  # random play opens it once in 65,536 tries


@pytest.mark.parametrize("payout", [2.0, -3.0])
def test_ties_are_not_imitated(payout):
    def run(**kwargs):
        return SIPPO("MlpPolicy", Counter(reward=lambda *_: payout), **FAST, **kwargs).learn(640, log_interval=None)

    model = run()
    assert model.logger.name_to_value.get("self_imitation/n_worth_imitating") == 0
    np.testing.assert_array_equal(weights(model), weights(run(imitation_coef=0, redistribute=False)))


def test_imitation_keeps_the_size_of_a_dense_reward_s_advantages():
    def sizes(imitation_coef):
        rng, found = np.random.default_rng(0), []
        env = Counter(reward=lambda *_: 100 * rng.uniform(0.5, 1.5))
        watch = Watch(rollout_end=lambda callback: found.append(callback.model.rollout_buffer.advantages.std()))
        model = SIPPO("MlpPolicy", env, imitation_coef=imitation_coef, learning_rate=0.0, **FAST | {"n_steps": 256})
        model.add_demonstration(np.zeros((10, 3)), np.zeros((10, 1)), np.full(10, 1000))
        logged = model.learn(1024, watch, log_interval=None).logger.name_to_value
        return found[-1], logged["self_imitation/weight"]

    (plain, _), (mixed, weight) = sizes(0.0), sizes(1.0)
    assert weight > 0.8
    assert 0.5 < mixed / plain < 2


def test_the_published_recipe_imitates_at_a_fixed_weight_even_ties():
    model = SIPPO("MlpPolicy", Counter(reward=lambda *_: 1.0), recipe="paper", imitation_coef=0.8, redistribute=False, **FAST)
    logged = model.learn(64, log_interval=None).logger.name_to_value
    assert logged["self_imitation/weight"] == 0.8
    assert logged["self_imitation/reward_mean"] == pytest.approx(np.log(2), abs=0.02)  # -log(1 - D), and D starts at 1/2
    assert model._agent.sources["imitation"].discriminator.network.optimizer.steps == [2]
    assert logged.get("self_imitation/cloning") == 0


def test_the_policy_stays_random_until_a_first_reward_and_then_learns():
    env = Drift(reward=lambda *_: 0.0)
    model = SIPPO("MlpPolicy", env, n_steps=256, seed=0)
    before = model._networks().actor_parameters()
    np.testing.assert_array_equal(model.learn(1024)._networks().actor_parameters(), before)
    env.reward = lambda _, action: action[0]
    assert model.learn(2048).predict(np.zeros(3), deterministic=True)[0][0] > 0.5


@pytest.mark.parametrize("offset", [-5.0, 5.0])
def test_a_made_up_reward_pays_neither_for_dying_nor_for_stalling(offset):
    rng = np.random.default_rng(0)
    advantage_of_ending = {}
    for neutral in (True, False):
        stream = Stream(2, rng, neutral)
        for _ in range(15):
            states, dones = rng.normal(size=(257, 8, 2)).astype(np.float32), rng.random((256, 8)) < 0.1
            rollout = Rollout(*[None] * 8, dones, np.zeros_like(dones), *[None] * 5)
            advantages = stream.advantages(offset + states[:-1, :, 0], states[:-1], states[1:], rollout)
        advantage_of_ending[neutral] = advantages[dones].mean() - advantages[~dones].mean()
    assert abs(advantage_of_ending[True]) < 0.25
    assert advantage_of_ending[False] * np.sign(offset) < -1


def test_the_discriminator_learns_the_density_ratio():
    rng = np.random.default_rng(0)
    discriminator = Discriminator(1, rng)
    for _ in range(60):
        discriminator.fit(*(rng.normal(mean, 1, (1024, 1)).astype(np.float32) for mean in (0.5, -0.5)))
    x = np.array([[-1], [0], [1]], np.float32)
    np.testing.assert_allclose(sigmoid(discriminator.best_logits(x)), sigmoid(x[:, 0]), atol=0.05)


def test_exploring_does_not_keep_it_from_walking_a_long_way_without_a_slip():
    assert mean_return(SIPPO("MlpPolicy", make_vec_env(lambda: Lock(16), 4), n_steps=128, seed=0).learn(40_000)) > 0.8


def test_the_way_to_the_frontier_is_cloned_but_not_what_followed():
    agent = SIPPO("MlpPolicy", make_vec_env(lambda: Lock(30), 4), n_steps=128, explore=True, seed=0).learn(6000)._agent
    agent.plan = Plan(cloning=1, clone_furthest=True, stop_at_frontier=True)
    agent.furthest.episodes[:] = [agent.furthest.episodes[0] | {"observations": np.arange(30), "actions": np.zeros(30)}]
    agent.furthest.recent_returns = [0.0]
    places = agent.lesson().episodes.sample(1000, agent.rng)[0]
    counts = agent.visits.counts(np.eye(31)[1:])
    assert 1 < places.max() == np.argmax(counts <= RARE) < 29


def test_novelty_finds_a_first_success():
    def successes(explore):
        model = SIPPO("MlpPolicy", make_vec_env(lambda: Lock(10), 4), n_steps=128, explore=explore, seed=0).learn(25_000)
        return mean_return(model)

    assert successes(explore=True) > 0.5
    assert successes(explore=False) == 0


def test_moments_match_numpy():
    samples = np.random.default_rng(0).normal(1000, 2, (300, 3)).astype(np.float32)
    samples[:, 2] = 0.1
    moments = Moments(3)
    for part in np.split(samples, [1, 50, 290]):
        moments.update(part)
    np.testing.assert_allclose(moments.mean, samples.mean(0, dtype=np.float64))
    np.testing.assert_allclose(moments.std, [*samples.std(0, dtype=np.float64)[:2], 1], rtol=1e-4)


@pytest.mark.parametrize("shape", [(7, 7, 20), (20, 7, 7), (19, 19, 20), (5000,)])
def test_symbols_keep_features_of_their_own(shape):
    encoder = Encoder(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))
    features = encoder.states(np.eye(np.prod(shape), dtype=np.uint8)[-900:].reshape(-1, *shape), 900)
    assert features.shape[1] <= 1024
    assert len(np.unique(features, axis=0)) == 900


def test_features_of_images_and_discrete_values():
    space = spaces.Dict(image=spaces.Box(0, 255, (1, 64, 64), np.uint8), key=spaces.Discrete(3))
    image = np.zeros((1, 1, 64, 64), np.uint8)
    image[..., 0, 0] = 200
    features = Encoder(space, spaces.Discrete(2)).states({"image": image, "key": np.array([[2]])}, 1)[0]
    np.testing.assert_array_equal(features, [50, *[0] * 1023, 0, 0, 1])


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"observations": np.zeros((4, 2))}, "observations"),
        ({"actions": np.zeros((3, 2))}, "actions"),
        ({"rewards": [0, 0, 0, np.nan]}, "rewards"),
    ],
)
def test_a_wrong_demonstration_is_refused(change, name):
    model = SIPPO("MlpPolicy", Random(), **FAST)
    with pytest.raises(ValueError, match=name):
        model.add_demonstration(
            **{"observations": np.zeros((4, 3)), "actions": np.zeros((4, 2)), "rewards": np.ones(4)} | change
        )
    assert not model.best_episodes
