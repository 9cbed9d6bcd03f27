"""Whatever works with PPO works with SIPPO and with the ensemble."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize, VecTransposeImage
from tasks import FAST, Counter, Random, Watch, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_selfimitation import SIPPO, SVGDEnsemble
from sb3_selfimitation.envs import EpisodicReward

IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
DICT = spaces.Dict(image=IMAGE, vector=spaces.Box(-1, 1, (2,)), key=spaces.Discrete(3))


@pytest.fixture(params=["SIPPO", "SVGDEnsemble"])
def make(request):
    algorithm = SIPPO if request.param == "SIPPO" else partial(SVGDEnsemble, n_agents=2)
    return lambda env, policy="MlpPolicy", **kwargs: algorithm(policy, env, **FAST | kwargs)


def envs(*args, **kwargs):
    return make_vec_env(partial(Random, *args), 2, **kwargs)


def exercise(model):
    """Train with every part in use, cloning included, then save, load and predict."""
    before = weights(model)
    episode = model.learn(512).best_episodes[0]
    model.add_demonstration(episode["observations"], episode["actions"], episode["rewards"] + 100)
    logged = {}
    model.learn(192, Watch(rollout_end=lambda _: logged.update(model.logger.name_to_value)), reset_num_timesteps=False)
    assert {"self_imitation/discriminator_loss", "self_imitation/cloning"} <= logged.keys()
    assert logged["self_imitation/cloning"] > 0
    assert np.isfinite(weights(model)).all()
    assert not np.allclose(weights(model), before)

    model.save("model")
    loaded, obs = type(model).load("model", device="cpu"), model.env.reset()
    np.testing.assert_array_equal(loaded.predict(obs, deterministic=True)[0], model.predict(obs, deterministic=True)[0])
    model.env.close()


@pytest.mark.parametrize(
    "space",
    [spaces.Box(-1, 2, (2, 2)), spaces.Discrete(3), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)],
    ids=lambda space: type(space).__name__,
)
def test_action_spaces(make, space):
    exercise(make(envs(None, space)))


@pytest.mark.parametrize(
    ("space", "policy"),
    [
        (spaces.Box(-1, 1, (2, 3), np.float64), "MlpPolicy"),
        (spaces.Discrete(4), "MlpPolicy"),
        (spaces.MultiDiscrete([2, 3]), "MlpPolicy"),
        (spaces.MultiBinary([2, 2]), "MlpPolicy"),
        (IMAGE, "CnnPolicy"),
        (DICT, "MultiInputPolicy"),
    ],
)
def test_observation_spaces(make, space, policy):
    exercise(make(envs(space), policy))


class Extractor(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 4)
        self.layers = th.nn.Sequential(th.nn.Linear(3, 4), th.nn.BatchNorm1d(4))

    def forward(self, observations):
        return self.layers(observations)


class CustomPolicy(ActorCriticPolicy):
    def evaluate_actions(self, obs, actions):
        values, log_prob, _ = super().evaluate_actions(obs, actions)
        return values, log_prob, None


@pytest.mark.parametrize(
    "kwargs",
    [
        {"policy": CustomPolicy, "ent_coef": 0.01},
        {"policy_kwargs": {"features_extractor_class": Extractor}},
        {"policy_kwargs": {"features_extractor_class": Extractor, "share_features_extractor": False}},
        {"policy_kwargs": {"optimizer_class": th.optim.SGD}},
        {"use_sde": True, "sde_sample_freq": 4},
        {"use_sde": True, "policy_kwargs": {"squash_output": True}},
        {"target_kl": 1e-4, "clip_range_vf": 0.1, "learning_rate": lambda progress: np.float64(1e-3) * (1 + progress)},
        {"explore": True, "imitation_coef": "lin_0.5"},
    ],
)
def test_policies_and_arguments(make, kwargs):
    exercise(make(envs(), **kwargs))


@pytest.mark.parametrize(
    ("build", "policy"),
    [
        (lambda: envs(vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}), "MlpPolicy"),
        (lambda: DummyVecEnv([Random, Random]), "MlpPolicy"),
        (lambda: VecFrameStack(VecNormalize(envs()), 3), "MlpPolicy"),
        (lambda: VecNormalize(VecFrameStack(envs(), 3)), "MlpPolicy"),
        (lambda: VecNormalize(envs(), norm_obs=False), "MlpPolicy"),
        (lambda: VecTransposeImage(VecFrameStack(envs(IMAGE), 2)), "CnnPolicy"),
        (lambda: VecNormalize(envs(DICT), norm_obs_keys=["vector"]), "MultiInputPolicy"),
        (
            lambda: VecFrameStack(VecNormalize(envs(spaces.Dict(a=IMAGE, b=DICT["vector"])), norm_obs_keys=["b"]), 2),
            "MultiInputPolicy",
        ),
    ],
    ids=["subproc", "no monitor", "stack outside", "stack inside", "rewards only", "transpose", "dict", "stacked dict"],
)
def test_vec_envs(make, build, policy):
    exercise(make(build(), policy))


def test_callbacks_progress_bar_and_tensorboard(make, tmp_path):
    model = make(envs(), tensorboard_log="board")
    evaluation = EvalCallback(envs(), eval_freq=20, best_model_save_path="best", verbose=0)
    model.learn(10_000, [evaluation, CheckpointCallback(50, "steps"), StopTrainingOnMaxEpisodes(20)], progress_bar=True)
    assert 100 < model.num_timesteps < 400
    assert type(model).load("steps/rl_model_100_steps").num_timesteps == 100
    type(model).load("best/best_model")
    tags = EventAccumulator(str(next((tmp_path / "board").iterdir()))).Reload().Tags()["scalars"]
    assert {"rollout/ep_rew_mean", "train/approx_kl", "self_imitation/weight", "eval/mean_reward"} <= set(tags)


def test_logged_returns_are_the_environments(make):
    model = make(VecNormalize(make_vec_env(lambda: EpisodicReward(Counter()), 2))).learn(640)
    assert [episode["r"] for episode in model.ep_info_buffer] == [10 * (index // 2) for index in range(64)]


def test_learn_twice_set_env_and_other_numbers_of_envs(make):
    model = make(envs()).learn(128)
    best = model.best_episodes[0]["total_reward"]
    model.set_env(envs())
    model.learn(64).save("model")
    agents = getattr(model, "agents", [model])
    assert max(episode["total_reward"] for agent in agents for episode in agent.best_episodes) >= best
    assert type(model).load("model", make_vec_env(Random, 4)).learn(128).num_timesteps == 128
    for env in (None, Random()):
        loaded = type(model).load("model", env, custom_objects={"learning_rate": 0.0})
        np.testing.assert_array_equal(weights(loaded), weights(model))


@pytest.mark.parametrize(
    "kwargs",
    [
        {"reward": lambda episode, step: -1.0 - episode % 3},
        {"reward": lambda episode, step: 7.0 * (step == 10)},
        {"reward": lambda episode, step: 1e12 * (1 + episode % 3) * (step == 10)},
        {"length": 1},
        {"length": -1},
    ],
    ids=["negative", "equal", "huge", "one step", "endless"],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_awkward_returns(make, kwargs):
    model = make(make_vec_env(partial(Counter, **kwargs), 2)).learn(1400)
    assert np.isfinite(weights(model)).all()
    assert np.isfinite(model.rollout_buffer.advantages).all()


class Poison(gym.Wrapper):
    def __init__(self, env, what, value, at):
        super().__init__(env)
        self.what, self.value, self.countdown = what, value, at

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        self.countdown -= 1
        if self.countdown == 0:
            return (obs, self.value, *rest) if self.what == "reward" else (obs + self.value, reward, *rest)
        return obs, reward, *rest


@pytest.mark.parametrize(("what", "at"), [("reward", 45), ("observation", 45), ("observation", 40)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("wrap", [VecNormalize, lambda env: env])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_bad_number_stops_training_and_spoils_nothing(make, what, at, value, wrap):
    if (wrap, value, at) == (VecNormalize, np.inf, 40):
        pytest.skip("VecNormalize clips a final observation to a finite value, and keeps it out of its statistics")
    model = make(wrap(DummyVecEnv([Counter, lambda: Poison(Counter(), what, value, at)])))
    with pytest.raises(ValueError, match=f"Env 1 .* {what} at step {2 * at}"):
        model.learn(1000)
    model.learn(128, reset_num_timesteps=False)
    assert np.isfinite(weights(model)).all()
    assert all(np.isfinite(episode["observations"]).all() for episode in model.best_episodes)


@pytest.mark.parametrize(
    "kwargs",
    [
        {"imitation_coef": 1.5},
        {"imitation_coef": float("nan")},
        {"imitation_coef": "lin_x"},
        {"n_best_episodes": 0},
        {"n_best_episodes": 2.5},
        {"redistribute": "maybe"},
        {"recipe": "mine"},
        {"gamma": 2},
        {"learning_rate": -1},
        {"batch_size": 1},
        {"imitation_coeff": 0.1},
    ],
    ids=str,
)
def test_wrong_arguments_are_named(make, kwargs):
    (name,) = kwargs
    with pytest.raises(ValueError, match=name):
        make(envs(), **kwargs)
    model = make(envs())
    model.save("model")
    with pytest.raises(ValueError, match=name):
        type(model).load("model", **kwargs)


def test_strings_from_yaml_mean_what_they_say(make):
    model = make(envs(), imitation_coef="1e-1", redistribute="False", target_kl="None", ent_coef="1e-4", n_best_episodes="1e1")
    assert (model.imitation_coef, model.redistribute, model.target_kl, model.ent_coef) == (0.1, False, None, 1e-4)
    assert make(envs(), imitation_coef="lin_0.5").imitation_coef(0.5) == 0.25


def test_export_to_stock_ppo(make):
    model = make(envs(), imitation_coef="lin_0.5").learn(128)
    model.export_ppo("exported")
    np.testing.assert_array_equal(PPO.load("exported").policy.parameters_to_vector(), model.policy.parameters_to_vector())
