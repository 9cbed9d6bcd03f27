import numpy as np
import pytest
import torch as th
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


def test_a_custom_rollout_buffer_is_used():
    calls = set()

    class Spy(RolloutBuffer):
        def add(self, *args):
            calls.add("add")
            super().add(*args)

        def get(self, batch_size=None):
            calls.add("get")
            return super().get(batch_size)

    SIPPO("MlpPolicy", "CartPole-v1", rollout_buffer_class=Spy, **FAST).learn(32)
    assert calls == {"add", "get"}
