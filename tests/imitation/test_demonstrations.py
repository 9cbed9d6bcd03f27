import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from tasks import FAST, Drift, Random, Watch, mean_return, weights

from sb3_selfimitation import SIPPO, SelfImitationCallback, SVGDEnsemble
from sb3_selfimitation.experience.normalization import Normalization
from sb3_selfimitation.imitation import reading
from sb3_selfimitation.imitation.tutor import next_pull

QUICK = {"n_steps": 128, "n_epochs": 2, "batch_size": 128, "seed": 0}


class Sides(gym.Env):
    """Ten times, name the side of ``middle`` that a number is on."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, middle=0.0):
        self.middle = middle

    def observe(self):
        self.x = self.np_random.normal()
        return np.array([self.middle + self.x], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.t = float(action == (self.x > 0)), self.t + 1
        return self.observe(), reward, self.t == 10, False, {}


def shown(threshold=0.0, rewards=True, middle=0.0, n_episodes=30):
    """By someone who takes ``threshold`` for the middle."""
    return [
        {"observations": middle + x[:, None], "actions": x > threshold}
        | ({"rewards": (x > threshold) == (x > 0)} if rewards else {})
        for x in np.random.default_rng(0).normal(size=(n_episodes, 10))
    ]


def accuracy(model, middle=0.0):
    x = np.random.default_rng(1).normal(size=(500, 1))
    seen = model.get_vec_normalize_env().normalize_obs(middle + x) if model.get_vec_normalize_env() else middle + x
    return np.mean(model.predict(seen, deterministic=True)[0] == (x[:, 0] > 0))


def sides(algorithm=SIPPO, **kwargs):
    return algorithm("MlpPolicy", make_vec_env(Sides, 4), **QUICK | kwargs)


def trained(threshold):
    """A fresh model with the weights of a policy that has learned this threshold, and nothing else of its past."""
    teacher, model = sides(), sides()
    teacher.add_demonstrations(shown(threshold))
    model.policy.load_state_dict(teacher.learn(0).policy.state_dict())
    return model


def logged(model, name):
    return model.logger.name_to_value[f"self_imitation/{name}"]


@pytest.mark.parametrize("rewards", [True, False])
@pytest.mark.parametrize("ortho_init", [True, False])
def test_the_first_rollout_is_played_by_a_clone(rewards, ortho_init):
    model = sides(policy_kwargs={"ortho_init": ortho_init})
    model.add_demonstrations(iter(shown(rewards=rewards)))
    assert mean_return(model.learn(1, log_interval=None)) > 9
    assert logged(model, "n_demonstrations") == 30


@pytest.mark.parametrize("algorithm", [PPO, A2C, TRPO])
def test_the_callback_clones(algorithm):
    callback = SelfImitationCallback()
    callback.add_demonstrations(shown(rewards=False))
    assert mean_return(algorithm("MlpPolicy", Sides(), n_steps=128, seed=0).learn(512, callback)) > 9


def test_a_recurrent_policy_learns_through_the_discriminator():
    callback, states = SelfImitationCallback(explore=False), np.random.default_rng(0).normal(size=(200, 3))
    callback.add_demonstration(states, np.tile([0.8, -0.8], (200, 1)))
    env = make_vec_env(partial(Drift, lambda *_: 0.0), 16)
    model = RecurrentPPO("MlpLstmPolicy", env, 3e-3, 16, 256, 2, policy_kwargs={"lstm_hidden_size": 16}, seed=0)
    first, second = model.learn(2048, callback).predict(states, deterministic=True)[0].mean(0)
    assert first > 0.2 and second < -0.2


def test_a_clone_survives_the_drift_of_empty_statistics():
    model = SIPPO("MlpPolicy", VecNormalize(make_vec_env(partial(Sides, 1000.0), 4)), **QUICK)
    model.add_demonstrations(shown(middle=1000.0))
    assert mean_return(model.learn(1)) > 9
    assert accuracy(model.learn(2048), middle=1000.0) > 0.95


@pytest.mark.parametrize("training", [True, False])
def test_statistics_learn_from_the_newest_of_stacked_frames_unless_frozen(training):
    normalizer = VecNormalize(make_vec_env(Random), training=training)
    Normalization(VecFrameStack(normalizer, 2)).learn_from(np.tile([0.0, 0, 0, 1, 2, 3], (100, 1)))
    np.testing.assert_allclose(normalizer.obs_rms.mean, training * np.array([1, 2, 3]), rtol=1e-4)


@pytest.mark.parametrize("kwargs", [{}, {"use_sde": True, "policy_kwargs": {"squash_output": True}}])
def test_continuous_actions_are_cloned_and_keep_some_noise(kwargs):
    model = SIPPO("MlpPolicy", Random(None, spaces.Box(0, 4, (2,))), **FAST, **kwargs)
    states = np.random.default_rng(0).uniform(-1, 1, (10_000, 3))
    model.add_demonstration(states, 2 + states[:, :2])
    np.testing.assert_allclose(model.learn(0).predict(states[:20], deterministic=True)[0], 2 + states[:20, :2], atol=0.15)
    assert -1 <= model.policy.log_std.min() < model.policy.log_std.max() + 0.5 < 0.5


@pytest.mark.parametrize("rewards", [True, False])
def test_mediocre_demonstrations_are_beaten(rewards):
    model = sides(n_epochs=10)
    model.add_demonstrations(shown(0.7, rewards))
    assert accuracy(model.learn(512)) < 0.8
    assert accuracy(model.learn(20_000, log_interval=None)) > 0.9
    assert logged(model, "demonstration_pull") < 1 / 8


def test_the_pull_follows_the_returns():
    clone = [4, 5, 6] * 5
    assert next_pull(0.5, clone, clone, []) == 0.25
    assert 0.08 < next_pull(0.1, clone, clone, []) < 0.1 and next_pull(0.01, clone, clone, []) == 0
    assert next_pull(0.0, [1, 2, 3] * 5, clone, []) > 0
    assert next_pull(1.0, [0] * 15, [0] * 15, []) == next_pull(1.0, [0] * 15, [0] * 15, [1]) == 1  # no success yet
    assert next_pull(1.0, [1] * 15, [1] * 15, [1]) == 0.5


@pytest.mark.parametrize("kwargs", [{"imitation_coef": 0}, {"learning_rate": 0}])
def test_nothing_is_cloned_when_it_is_switched_off(kwargs):
    model = sides(**kwargs)
    model.add_demonstrations(shown())
    np.testing.assert_array_equal(weights(model.learn(1024)), weights(sides(**kwargs).learn(1024)))


@pytest.mark.parametrize("rewards", [True, False])
def test_poor_demonstrations_leave_a_good_policy_whole(rewards):
    model = trained(0.0)
    for threshold in (2.0, 1.0, 1.5, 0.7):
        model.add_demonstrations(shown(threshold, rewards))
        assert accuracy(model.learn(512)) > 0.95
    assert mean_return(model.learn(2048)) > 9


def test_the_callback_ends_no_training_with_an_unproven_clone():
    model, callback = sides(PPO), SelfImitationCallback()
    model.policy.load_state_dict(trained(0.0).policy.state_dict())
    callback.add_demonstrations(shown(2.0, rewards=False))
    assert mean_return(model.learn(1024, callback)) < 9  # the clone has played
    assert accuracy(model) > 0.95


def test_an_off_policy_algorithm_does_not_ignore_them():
    callback = SelfImitationCallback()
    callback.add_demonstrations(shown())
    with pytest.raises(ValueError, match="not DQN"):
        DQN("MlpPolicy", Sides(), buffer_size=100).learn(10, callback)


def test_poor_demonstrations_with_rewards_are_not_even_tried():
    model, seen = trained(0.0), []
    model.add_demonstrations(shown(3.0))
    model.learn(2048, Watch(rollout_end=lambda _: seen.append(accuracy(model))))
    assert min(seen) > 0.95


@pytest.mark.parametrize("rewards", [True, False])
def test_good_demonstrations_replace_a_poor_policy(rewards):
    model = trained(1.0)
    model.add_demonstrations(shown(rewards=rewards))
    assert accuracy(model.learn(3 * 512)) > 0.95


def test_they_are_all_saved_and_a_trial_resumes():
    model = trained(1.0)
    model.add_demonstrations(shown(rewards=False))
    model.learn(1024, Watch(step=lambda _: model.save("model") if model.num_timesteps == 600 else None))
    loaded = SIPPO.load("model", make_vec_env(Sides, 4))
    assert accuracy(loaded) < 0.8
    assert accuracy(loaded.learn(512, log_interval=None)) > 0.95
    assert logged(loaded, "n_demonstrations") == 30


def test_a_callback_saves_them_before_and_after_it_has_learned():
    callback = SelfImitationCallback()
    callback.add_demonstrations(iter(shown()))
    for _ in range(2):
        callback.save("callback")
        callback = SelfImitationCallback.load("callback")
        model = sides(PPO).learn(1, callback, log_interval=None)
        assert logged(model, "n_demonstrations") == 30
        assert mean_return(model) > 9


def test_an_ensemble_clones_all_but_its_explorers_from_one_copy():
    model = sides(SVGDEnsemble, n_agents=4)
    model.add_demonstrations(iter(shown(rewards=False)))
    assert all(accuracy(agent) > 0.95 for agent in model.learn(1).agents[:3])
    model.save("model")
    first, second = (agent._agent.demonstrations.episodes for agent in SVGDEnsemble.load("model").agents[:2])
    assert len(first) == 30
    assert first[0]["observations"] is second[0]["observations"]


def test_best_episodes_go_in_and_come_out():
    space = spaces.Dict(place=spaces.Box(-1, 1, (2,)), item=spaces.Discrete(3))
    make = partial(SIPPO, "MultiInputPolicy", Random(space, spaces.MultiDiscrete([2, 3])), **FAST)
    episodes, model = make().learn(128).best_episodes, make()
    episodes[0] |= {"stride": 2, "total_reward": 50.0, "length": 9}
    model.add_demonstrations(episodes)
    np.testing.assert_equal(model.best_episodes, episodes)


def test_a_reused_array_is_copied():
    def episodes(observations):
        for value in (1, 2):
            observations[:] = value
            yield {"observations": observations, "actions": [0], "rewards": [value]}

    model = sides()
    model.add_demonstrations(episodes(np.zeros((1, 1), np.float32)))
    assert [episode["observations"].item() for episode in model.best_episodes] == [2, 1]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset(monkeypatch, tmp_path):
    minari, _ = map(pytest.importorskip, ("minari", "h5py"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=np.vstack([episode["observations"], [0]]).astype(np.float32),
            actions=episode["actions"].astype(int),
            rewards=episode["rewards"].astype(float),
            terminations=np.arange(10) == 9,
            truncations=np.zeros(10, bool),
        )
        for episode in shown()
    ]
    spaces_ = {"observation_space": Sides.observation_space, "action_space": Sides.action_space}
    model = sides()
    model.add_demonstrations(minari.create_dataset_from_buffers("sides/test-v0", buffers, **spaces_))
    assert mean_return(model.learn(1, log_interval=None)) > 9
    assert logged(model, "n_demonstrations") == 30
    assert model.best_episodes[0]["total_reward"] == 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": np.zeros((10, 2))}, "`observations` must have shape"),
        ({"observations": np.zeros((12, 1))}, "one row for each"),
        ({"observations": [[0]] * 9 + [[0, 0]]}, "same shape"),
        ({"observations": [[0]] * 9 + [[1e300]]}, "step 9 is not"),
        ({"observations": {"x": np.zeros((10, 1))}}, "not a dict"),
        ({"observations": None}, "no `observations`"),
        ({"actions": [0] * 9 + [2]}, "step 9 does not"),
        ({"actions": [0.5] * 10}, "must lie in"),
        ({"actions": ["left"] * 10}, "must hold numbers"),
        ({"actions": []}, "at least one step"),
        ({"rewards": [np.nan] * 10}, "`rewards` must be finite"),
        ({"rewards": np.ones((10, 2))}, "one number for each step"),
        ({"terminations": np.arange(10) % 5 == 4}, "ends at step 4"),
        ({"action_mask": np.ones((10, 2))}, "should be `action_masks`"),
        ({"observations": np.broadcast_to(0.0, (10**11, 1))}, "memory limit"),
    ],
)
@pytest.mark.parametrize("wrap", [list, iter])
def test_a_bad_episode_is_named_and_nothing_is_added(change, message, wrap):
    model, episodes = sides(), shown(n_episodes=3)
    episodes[2] |= change
    with pytest.raises(ValueError, match=f"episode 2.*{message}"):
        model.add_demonstrations(wrap(episodes))
    assert not model.best_episodes
    assert not model._agent.demonstrations.episodes


def test_a_dataset_that_is_too_large_is_not_read():
    class Dataset:
        total_steps = 10**10

        def __iter__(self):
            yield shown()[0]
            pytest.fail("It was read")

    with pytest.raises(ValueError, match="memory limit"):
        sides().add_demonstrations(Dataset())


def test_one_episode_is_no_list_of_them():
    with pytest.raises(ValueError, match="iterable of episodes"):
        sides().add_demonstrations(shown()[0])


@pytest.mark.parametrize("make", [sides, SelfImitationCallback])
def test_the_memory_limit_ends_an_endless_iterator_and_spans_calls(make, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 40 * reading.size_of(shown()[0]))
    learner = make()
    learner.add_demonstrations(shown())
    with pytest.raises(ValueError, match=r"episode 10\..*memory limit"):
        learner.add_demonstrations(itertools.cycle(shown()))
