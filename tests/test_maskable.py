import inspect
import re
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.buffers import MaskableRolloutBuffer
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import obs_as_tensor
from tasks import FAST, Random, Watch, weights

from sb3_selfimitation import MaskableSIPPO
from sb3_selfimitation.engine.general import GeneralNetworks
from sb3_selfimitation.engine.stacked import StackedNetworks

PLAIN = {"imitation_coef": 0, "redistribute": False}
SPACES = {"Discrete": (spaces.Discrete(5), [5]), "MultiDiscrete": (spaces.MultiDiscrete([3, 4]), [3, 4])}
SPACES["MultiBinary"] = (spaces.MultiBinary(3), [2, 2, 2])


class Masked(Random):
    """The observation decides which actions are legal, and an illegal one is an error."""

    def __init__(self, kind="Discrete"):
        space, self.counts = SPACES[kind]
        super().__init__(spaces.Box(0, 1, (sum(self.counts),)), space)

    def legal(self, observation):
        return [part > 0.6 * part.max() for part in np.split(observation, np.cumsum(self.counts)[:-1])]

    def action_masks(self):
        return np.concatenate(self.legal(self.observation))

    def reset(self, **kwargs):
        self.observation, info = super().reset(**kwargs)
        return self.observation, info

    def step(self, action):
        assert all(part[int(value)] for part, value in zip(self.legal(self.observation), np.ravel(action), strict=True))
        self.observation, *rest = super().step(action)
        return self.observation, *rest


class Subclassed(MaskableActorCriticPolicy):
    """Takes the general path."""


class OwnBuffer(MaskableRolloutBuffer):
    def get(self, batch_size=None):
        yield next(super().get(batch_size))


@pytest.mark.parametrize("kind", SPACES)
@pytest.mark.parametrize(
    ("policy", "path", "extra"),
    [
        ("MlpPolicy", StackedNetworks, {}),
        ("MlpPolicy", StackedNetworks, {"batch_size": None}),
        ("MlpPolicy", StackedNetworks, {"rollout_buffer_class": OwnBuffer}),
        (Subclassed, GeneralNetworks, {}),
    ],
)
def test_the_update_equals_maskable_ppos(kind, policy, path, extra):
    kwargs = FAST | {"n_epochs": 2, "ent_coef": 0.3, "learning_rate": 3e-3} | extra
    ours = MaskableSIPPO(policy, make_vec_env(partial(Masked, kind), 2), **kwargs | PLAIN)
    stock = MaskablePPO(policy, make_vec_env(partial(Masked, kind), 2), **kwargs)
    assert type(ours._networks()) is path
    ours.set_logger(Logger(None, []))
    stock.collect_rollouts(stock.env, stock._setup_learn(64)[1], stock.rollout_buffer, 32)
    ours.rollout_buffer = deepcopy(stock.rollout_buffer)
    for model in (ours, stock):
        np.random.seed(0)
        model.train()
    np.testing.assert_allclose(weights(ours), weights(stock), atol=2e-5)


@pytest.mark.parametrize("kind", SPACES)
@pytest.mark.parametrize(("policy", "callback"), [("MlpPolicy", None), ("MlpPolicy", Watch()), (Subclassed, None)])
def test_rollouts_and_best_episodes_hold_the_masks(kind, policy, callback):
    env = Masked(kind)
    model = MaskableSIPPO(policy, env, **FAST | {"learning_rate": 0}).learn(96, callback)
    buffer = model.rollout_buffer
    observations, actions, masks = (array[:, 0] for array in (buffer.observations, buffer.actions, buffer.action_masks))
    actions = obs_as_tensor(actions.astype(int), "cpu").squeeze(1)
    _, log_probs, _ = model.policy.evaluate_actions(obs_as_tensor(observations, "cpu"), actions, masks)
    np.testing.assert_allclose(buffer.log_probs[:, 0], log_probs.detach(), atol=1e-5)
    for steps in [{"observations": observations, "action_masks": masks}, *model.best_episodes]:
        np.testing.assert_array_equal(steps["action_masks"], [np.concatenate(env.legal(row)) for row in steps["observations"]])
    assert model.best_episodes


class Forced(Masked):
    """Only action 0 is ever legal, so its own steps teach the actor nothing."""

    def legal(self, observation):
        return [np.arange(5) == 0]


@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
@pytest.mark.parametrize(("masks", "signs"), [([[0, 1, 1, 0, 0]] * 4, [0, -1, 1, 0, 0]), (None, [-1, -1, 1, -1, -1])])
def test_a_demonstration_is_cloned_against_its_legal_actions_only(policy, masks, signs):
    model = MaskableSIPPO(policy, Forced(), n_best_episodes=1, **FAST)
    model.add_demonstration(np.ones((4, 5)), [2] * 4, [100] * 4, action_masks=masks)
    bias = model.learn(128).policy.action_net.bias.detach().numpy()
    np.testing.assert_array_equal(np.sign(bias.round(4)), signs)


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([[1, 1, 1, 1, 1], [1, 1, 0, 1, 1]], "forbids the action of step 1"),
        ([[1, 1, 1, 1, 1], [0] * 5], "step 1 leaves no legal action"),
        ([[1, 1, 1]] * 2, "5 entries for each step"),
    ],
)
def test_a_demonstrations_masks_are_checked(masks, message):
    model = MaskableSIPPO("MlpPolicy", Masked(), **FAST)
    with pytest.raises(ValueError, match=message):
        model.add_demonstration(np.ones((2, 5)), [2, 2], [0, 1], masks)
    assert not model.best_episodes


def test_a_step_with_no_legal_action_is_an_error():
    env = make_vec_env(partial(Masked, "MultiDiscrete"), 2)
    env.envs[1].unwrapped.action_masks = lambda: np.arange(7) < 3
    model = MaskableSIPPO("MlpPolicy", env, **FAST)
    with pytest.raises(ValueError, match="env 1 leaves no legal action for part 1"):
        model.learn(1)
    with pytest.raises(ValueError, match="no legal action"):
        model.predict(np.ones(7), action_masks=np.zeros(7))


def test_an_env_without_masks_needs_use_masking_off():
    model = MaskableSIPPO("MlpPolicy", "CartPole-v1", **FAST)
    with pytest.raises(ValueError, match="does not support action masking"):
        model.learn(1)
    assert model.learn(64, use_masking=False).num_timesteps == 64
    with pytest.raises(ValueError, match="Action masks need Discrete"):
        MaskableSIPPO("MlpPolicy", "Pendulum-v1")


@pytest.mark.parametrize("kind", SPACES)
def test_sb3_contribs_evaluation_plays_legal_actions(kind):
    evaluation = MaskableEvalCallback(make_vec_env(partial(Masked, kind)), eval_freq=32, verbose=0)
    MaskableSIPPO("MlpPolicy", Masked(kind), **FAST).learn(32, evaluation)
    assert np.isfinite(evaluation.last_mean_reward)


def test_zips_pass_both_ways():
    stock = MaskablePPO("MlpPolicy", Masked(), **FAST | {"batch_size": None}).learn(32)
    stock.save("stock")
    ours = MaskableSIPPO.load("stock", Masked())
    np.testing.assert_array_equal(weights(ours), weights(stock))
    ours.learn(64).export_ppo("exported")
    exported = MaskablePPO.load("exported", Masked())
    np.testing.assert_array_equal(weights(exported), weights(ours))
    assert vars(exported).keys() <= vars(stock).keys()
    exported.learn(32)

    ours.save("ours")
    loaded = MaskableSIPPO.load("ours", Masked())
    np.testing.assert_equal(loaded.best_episodes, ours.best_episodes)
    loaded.learn(32)


def test_it_takes_maskable_ppos_arguments_in_order():
    ours, stock = (list(inspect.signature(kind).parameters.values()) for kind in (MaskableSIPPO, MaskablePPO))
    assert [(each.name, each.default) for each in ours[: len(stock)]] == [(each.name, each.default) for each in stock]


def test_the_manuals_example():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/maskable.md").read_text(), re.DOTALL)[1], names)
    assert names["env"].action_masks()[names["action"]]
