from copy import deepcopy
from functools import partial
from itertools import count

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import TransformReward
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import set_random_seed
from tasks import FAST, Watch, weights

from sb3_selfimitation import SIPPO, SVGDEnsemble

PLAIN = FAST | {"imitation_coef": 0, "redistribute": False}


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1"])
def test_the_buffer_is_what_sb3_would_have_filled(env_id):
    model = SIPPO("MlpPolicy", make_vec_env(env_id, 3, env_kwargs={"max_episode_steps": 13}), **PLAIN)
    expected = RolloutBuffer(32, model.observation_space, model.action_space, "cpu", 0.95, 0.99, 3)

    @th.no_grad()
    def step(callback):
        seen, policy = callback.locals, model.policy
        values, log_probs, _ = policy.evaluate_actions(th.tensor(model._last_obs), th.tensor(seen["actions"]))
        np.testing.assert_allclose(seen["values"], values, atol=1e-5)
        np.testing.assert_allclose(seen.get("log_probs"), log_probs, atol=1e-5)
        np.testing.assert_array_equal(seen["obs_tensor"], model._last_obs)
        assert model.action_space.contains(seen["clipped_actions"][0])
        rewards = seen["rewards"].copy()
        for env, info in enumerate(seen["infos"]):
            if info["TimeLimit.truncated"]:
                rewards[env] += 0.99 * policy.predict_values(th.tensor(info["terminal_observation"][None])).item()
        expected.add(model._last_obs, seen["actions"], rewards, model._last_episode_starts, values, log_probs)

    @th.no_grad()
    def rollout_end(callback):
        expected.compute_returns_and_advantage(
            model.policy.predict_values(th.tensor(model._last_obs)), callback.locals["dones"]
        )

    model.learn(96, Watch(step, rollout_end))
    for name in ("observations", "actions", "rewards", "episode_starts", "values", "log_probs", "advantages", "returns"):
        np.testing.assert_allclose(getattr(model.rollout_buffer, name), getattr(expected, name), atol=1e-4, err_msg=name)


def test_actions_follow_the_policys_distribution():
    model = SIPPO("MlpPolicy", "CartPole-v1", **PLAIN | {"n_steps": 2000, "batch_size": 2000})
    model.policy.action_net.bias.data[:] = th.tensor([0.0, np.log(3)])
    assert model.learn(1).rollout_buffer.actions.mean() == pytest.approx(0.75, abs=0.03)

    model = SIPPO(
        "MlpPolicy", "Pendulum-v1", **PLAIN | {"n_steps": 2000, "batch_size": 2000}, policy_kwargs={"log_std_init": -1}
    )
    assert model.learn(1).rollout_buffer.actions.std() == pytest.approx(np.exp(-1), rel=0.06)


@pytest.mark.parametrize("algorithm", [SIPPO, SVGDEnsemble])
def test_the_seed_decides_the_run(algorithm):
    runs = [
        weights(algorithm("MlpPolicy", make_vec_env("CartPole-v1", 8), **FAST | {"seed": s}).learn(1024)) for s in (1, 1, 2)
    ]
    np.testing.assert_array_equal(runs[0], runs[1])
    assert not np.allclose(runs[0], runs[2])


def test_without_a_seed_the_global_one_decides():
    def run():
        set_random_seed(3)
        return weights(SIPPO("MlpPolicy", make_vec_env("CartPole-v1", seed=0), **FAST | {"seed": None}).learn(256))

    np.testing.assert_array_equal(run(), run())


def test_a_callback_that_only_looks_changes_nothing():
    runs = [weights(SIPPO("MlpPolicy", "Pendulum-v1", **PLAIN).learn(128, callback)) for callback in (None, Watch())]
    np.testing.assert_array_equal(*runs)


def test_a_callback_reads_the_estimates_of_earlier_steps():
    model, seen = SIPPO("MlpPolicy", "Pendulum-v1", **PLAIN), []
    buffer = model.rollout_buffer
    model.learn(1, Watch(lambda _: seen.append(np.hstack([buffer.values, buffer.log_probs])[: buffer.pos])))
    np.testing.assert_allclose(seen[-1], np.hstack([buffer.values, buffer.log_probs])[:-1], atol=1e-5)


def in_place(name, value):
    def edit(callback):
        callback.locals[name][...] = value

    return edit


@pytest.mark.parametrize("algorithm", [PPO, partial(SIPPO, imitation_coef=0, redistribute=False)])
@pytest.mark.parametrize(
    ("edit", "column", "expected"),
    [
        (in_place("rewards", 7), "rewards", 7),
        (lambda callback: callback.locals.update(rewards=np.full(1, 7)), "rewards", 1),  # only the callback's own name
        (in_place("values", 7), "values", 7),
        (in_place("log_probs", -7), "log_probs", -7),
        (in_place("actions", 1), "actions", 1),
        (lambda callback: callback.model.rollout_buffer.values.fill(7), "values", 7),
        (lambda callback: callback.model.rollout_buffer.rewards.fill(7), "rewards", 7),
        (lambda callback: setattr(callback.model, "_last_obs", np.ones((1, 4), np.float32)), "observations", 1),
    ],
)
def test_a_callbacks_edit_reaches_the_buffer_as_in_ppo(algorithm, edit, column, expected):
    model = algorithm("MlpPolicy", "CartPole-v1", **FAST).learn(1, Watch(edit))
    np.testing.assert_array_equal(getattr(model.rollout_buffer, column)[:-1], expected)


PUSH = th.tensor([-50.0, 50.0])


def load_a_state_dict(model):
    model.policy.load_state_dict(model.policy.state_dict() | {"action_net.bias": PUSH})


def replace_the_policy(model):
    model.policy = deepcopy(model.policy)
    load_a_state_dict(model)


def replace_a_layer(model):
    model.policy.action_net = deepcopy(model.policy.action_net)
    load_a_state_dict(model)


ALWAYS_ONE = {
    "state dict": load_a_state_dict,
    "through .data": lambda model: model.policy.action_net.bias.data.add_(PUSH),
    "through NumPy": lambda model: np.copyto(model.policy.action_net.bias.detach().numpy(), PUSH.numpy()),
    "new .data": lambda model: setattr(model.policy.action_net.bias, "data", PUSH.clone()),
    "new parameter": lambda model: setattr(model.policy.action_net, "bias", th.nn.Parameter(PUSH.clone())),
    "new layer": replace_a_layer,
    "new policy": replace_the_policy,
    "hook": lambda model: model.policy.action_net.register_forward_hook(lambda _, __, logits: logits + PUSH),
    "patch": lambda model: setattr(model.policy.action_net, "forward", lambda latent: latent[:, :2] + PUSH),
}


def assert_changed_after_step_ten(buffer, env=0):
    np.testing.assert_allclose(buffer.log_probs[:10, env], np.log(0.5), atol=0.02)
    np.testing.assert_allclose(buffer.log_probs[10:, env], 0, atol=1e-6)
    assert buffer.actions[10:, env].all()


@pytest.mark.parametrize("change", ALWAYS_ONE)
def test_collection_uses_the_current_weights(change):
    model = SIPPO("MlpPolicy", "CartPole-v1", **PLAIN)
    model.learn(1, Watch(lambda callback: callback.n_calls != 10 or ALWAYS_ONE[change](model)))
    assert_changed_after_step_ten(model.rollout_buffer)


def test_collection_uses_the_weights_that_an_env_loads():
    steps = count(1)

    def reward(_):
        if next(steps) == 10:
            load_a_state_dict(model)
        return 0.0

    model = SIPPO("MlpPolicy", TransformReward(gym.make("CartPole-v1"), reward), **PLAIN)
    assert_changed_after_step_ten(model.learn(1).rollout_buffer)


def test_an_ensemble_uses_each_agents_current_weights():
    model = SVGDEnsemble("MlpPolicy", "CartPole-v1", n_agents=2, **PLAIN)
    model.learn(1, Watch(lambda callback: callback.n_calls != 10 or ALWAYS_ONE["through .data"](model.agents[1])))
    assert_changed_after_step_ten(model.rollout_buffer, env=1)
    assert not model.rollout_buffer.actions[10:, 0].all()


class Own(RolloutBuffer):
    def add(self, obs, action, reward, episode_start, value, log_prob):
        RolloutBuffer.add(self, obs, action, reward + 1, episode_start, value, log_prob)

    def compute_returns_and_advantage(self, last_values, dones):
        RolloutBuffer.compute_returns_and_advantage(self, last_values, dones)
        self.advantages = self.log_probs + 1


@pytest.mark.parametrize("where", ["class", "instance"])
@pytest.mark.parametrize("method", ["add", "compute_returns_and_advantage"])
def test_a_buffers_own_method_fills_it(method, where):
    kind = type("Buffer", (RolloutBuffer,), {method: vars(Own)[method]} if where == "class" else {})
    model = SIPPO("MlpPolicy", "CartPole-v1", rollout_buffer_class=kind, **PLAIN)
    buffer = model.rollout_buffer
    if where == "instance":
        setattr(buffer, method, partial(vars(Own)[method], buffer))
    model.learn(1)
    np.testing.assert_array_equal(buffer.rewards, 2 if method == "add" else 1)
    assert np.allclose(buffer.advantages, np.log(0.5) + 1, atol=0.02) == (method != "add")


def test_a_custom_rollout_buffer_makes_the_minibatches():
    class Half(RolloutBuffer):
        def get(self, batch_size=None):
            yield next(super().get(batch_size))

    policy = SIPPO("MlpPolicy", "CartPole-v1", rollout_buffer_class=Half, **PLAIN).learn(32).policy
    assert policy.optimizer.state[policy.action_net.bias]["step"] == 1
