import os

import mujoco
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_selfimitation.envs import make_mujoco_vec_env
from sb3_selfimitation.envs.batched import BatchedMujoco
from sb3_selfimitation.envs.registry import MUJOCO_IDS, info_keywords


@pytest.mark.parametrize("env_id", MUJOCO_IDS)
def test_matches_gymnasium_step_by_step(env_id):
    kwargs = {"max_episode_steps": 30} | ({"threshold": 0.0} if env_id.startswith("Sparse") else {})
    ours = make_mujoco_vec_env(env_id, 3, seed=5, env_kwargs=kwargs)
    theirs = make_vec_env(env_id, 3, seed=5, env_kwargs=kwargs, monitor_kwargs={"info_keywords": info_keywords(env_id)})
    assert isinstance(ours, BatchedMujoco)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    np.testing.assert_allclose(ours.reset(), theirs.reset(), atol=1e-12)
    rng, n_episodes = np.random.default_rng(0), 0
    for _ in range(70):
        actions = rng.uniform(-1.1, 1.1, (3, *ours.action_space.shape)).astype(np.float32)
        (obs, rewards, dones, infos), expected = ours.step(actions), theirs.step(actions)
        np.testing.assert_allclose(obs, expected[0], atol=1e-9)
        np.testing.assert_allclose(rewards, expected[1], rtol=1e-5, atol=1e-5)
        np.testing.assert_array_equal(dones, expected[2])
        for info, wanted, done in zip(infos, expected[3], dones, strict=True):
            assert info["TimeLimit.truncated"] == wanted["TimeLimit.truncated"]
            if done:
                n_episodes += 1
                np.testing.assert_allclose(info["terminal_observation"], wanted["terminal_observation"], atol=1e-9)
                assert info["episode"] | {"t": 0} == pytest.approx(wanted["episode"] | {"t": 0}, rel=1e-5, abs=1e-4)
    assert n_episodes >= 6


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5", "Humanoid-v5", "HumanoidStandup-v5"])
def test_model_and_data_are_each_simulations_own(env_id):
    def randomized_run(env):
        env.reset()
        actions = np.full((2, *env.action_space.shape), 0.1)
        env.step(actions)
        (model,), datas = env.get_attr("model", 1), env.get_attr("data")
        seen = [datas[0].xpos.copy()]
        for step in range(12):
            if step in (1, 4):
                model.opt.gravity[2] /= 2
                model.opt.timestep *= 0.9
                model.body_mass[2] *= 1.5
                datas[0].xfrc_applied[1, 0] = 20
                datas[1].qpos[0] += env.get_attr("np_random")[1].random()
                mujoco.mj_forward(model, datas[1])
            seen += [*env.step(actions)[:3], datas[0].xpos.copy(), datas[0].cfrc_ext.copy(), datas[1].qvel.copy()]
            seen += [env.get_attr("dt"), env.get_attr("_elapsed_steps")]
        return seen

    ours, theirs = (
        randomized_run(make(env_id, 2, seed=0, env_kwargs={"max_episode_steps": 8}))
        for make in (make_mujoco_vec_env, make_vec_env)
    )
    for value, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(value, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["unwrapped", "set_state"])
def test_an_env_that_nothing_simulates_is_not_handed_out(name):
    with pytest.raises(AttributeError, match=f"`{name}`.*make_vec_env"):
        make_mujoco_vec_env("Hopper-v5").get_attr(name)


def test_monitor_file_has_the_true_return(tmp_path):
    env = make_mujoco_vec_env("NoisyHopper-v5", 2, seed=0, monitor_dir=tmp_path)
    env.reset()
    n_episodes = sum(env.step(np.ones((2, 3)))[2].sum() for _ in range(100))
    env.close()
    results = load_results(str(tmp_path))
    assert len(results) == n_episodes > 0
    assert results["true_return"].sum() > 3 * results["r"].sum()


def test_a_changed_task_gets_gymnasiums_env():
    env = make_mujoco_vec_env("Hopper-v5", env_kwargs={"healthy_reward": 5.0})
    env.reset()
    assert isinstance(env, DummyVecEnv)
    assert env.step(np.zeros((1, 3)))[1][0] > 4


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [("env_id", {"env_id": "CartPole-v1"}), ("n_envs", {"n_envs": 0}), ("mask_prob", {"env_kwargs": {"mask_prob": 2}})],
)
def test_wrong_arguments_are_named(name, kwargs):
    with pytest.raises(ValueError, match=name):
        make_mujoco_vec_env(**{"env_id": "NoisyHopper-v5"} | kwargs)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux")
def test_a_process_pinned_to_one_core_starts_no_threads():
    def new_threads(**kwargs):
        before = set(os.listdir("/proc/self/task"))
        env = make_mujoco_vec_env("Hopper-v5", 4, **kwargs)
        env.reset()
        env.step(np.zeros((4, 3)))
        return len(set(os.listdir("/proc/self/task")) - before)

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert (new_threads(), new_threads(n_threads=3)) == (0, 2)
    finally:
        os.sched_setaffinity(0, cores)
