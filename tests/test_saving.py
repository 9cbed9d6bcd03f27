import base64
import io
import json
import os
import pickle
import platform
import signal
import zipfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from tasks import FAST, Drift, Watch, weights

from sb3_selfimitation import CEM, ES, SIPPO, SelfImitationCallback, SVGDEnsemble
from sb3_selfimitation.envs import EpisodicReward
from sb3_selfimitation.saving import algorithm as saving
from sb3_selfimitation.saving import files
from sb3_selfimitation.saving.state import StateMismatch

FIXTURES = Path(__file__).parent / "fixtures"
ALGORITHMS = {
    "SIPPO": partial(SIPPO, **FAST, explore=True),
    "SVGDEnsemble": partial(SVGDEnsemble, n_agents=2, **FAST),
    "CEM": partial(CEM, pop_size=4, seed=0),
    "ES": partial(ES, pop_size=4, seed=0),
}


def envs():
    return make_vec_env(lambda: EpisodicReward(Drift()), 2)


@pytest.fixture
def model():
    return SIPPO("MlpPolicy", envs(), **FAST).learn(128)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_next_updates_are_the_same_after_a_save_and_load(name):
    original = ALGORITHMS[name]("MlpPolicy", envs()).learn(2500)
    memory = io.BytesIO()
    original.save(memory)
    loaded = type(original).load(memory, device="cpu")
    for each in (original, loaded):
        env = envs()
        env.seed(7)
        each.set_env(env)
        np.random.seed(7)
        each.learn(2500, reset_num_timesteps=False)
    np.testing.assert_array_equal(weights(loaded), weights(original))
    np.testing.assert_equal(loaded._extra_state(), original._extra_state())


def arrays_in(state):
    if isinstance(state, dict):  # how fast each feature changes is measured anew, from the next steps
        return arrays_in([part for name, part in state.items() if name != "changes"])
    if isinstance(state, list):
        return [array for part in state for array in arrays_in(part)]
    return [state] if isinstance(state, np.ndarray) else []


def assert_holds_all_of(state, path):
    """Every array of the file, as it was before any migration, is in the state. It may have gained columns."""
    with zipfile.ZipFile(path) as archive:
        saved = arrays_in(pickle.loads(archive.read("self_imitation.pkl")))
    assert saved
    for old in saved:
        corners = [new[tuple(map(slice, old.shape))] for new in arrays_in(state) if new.ndim == old.ndim]
        assert any(np.array_equal(corner, old) for corner in corners)


@pytest.mark.parametrize(
    ("algorithm", "version"),
    [(SIPPO, 1), (SVGDEnsemble, 1), (CEM, 1), (ES, 1), (SIPPO, 2), (SVGDEnsemble, 2), (SVGDEnsemble, 3)],
)
def test_files_of_each_format_load_whole_and_train(algorithm, version):
    path = FIXTURES / f"{algorithm.__name__}_format_{version}.zip"
    model = algorithm.load(path, make_vec_env("Pendulum-v1", 2), device="cpu")
    assert_holds_all_of(model._extra_state(), path)
    expected = np.load(FIXTURES / f"actions_format_{version}.npz")
    actions, _ = model.predict(expected["observations"], deterministic=True)
    np.testing.assert_allclose(actions, expected[algorithm.__name__], atol=1e-5)
    assert np.isfinite(weights(model.learn(64, reset_num_timesteps=False))).all()


@pytest.mark.parametrize("version", [1, 2])
def test_a_callback_of_each_format_loads_whole_and_trains(version):
    path = FIXTURES / f"SelfImitationCallback_format_{version}.zip"
    callback, model = SelfImitationCallback.load(path), PPO("MlpPolicy", "Pendulum-v1", **FAST)
    callback.init_callback(model)
    assert_holds_all_of(callback.agent.state_dict(), path)
    assert np.isfinite(weights(model.learn(64, callback))).all()


def test_a_model_with_functions_of_another_python_asks_for_them_and_then_loads_whole():
    path = FIXTURES / "SIPPO_python_311.zip"  # format 1, with two schedules and an activation from the main script
    with pytest.raises(ValueError, match=r"another version of Python.*imitation_coef=.*learning_rate=.*policy_kwargs="):
        SIPPO.load(path)
    model = SIPPO.load(
        path,
        make_vec_env("Pendulum-v1"),
        custom_objects={"imitation_coef": lambda progress: progress / 2},
        learning_rate=lambda progress: 1e-3 * progress,
        policy_kwargs={"net_arch": [8], "activation_fn": th.nn.Tanh},
    )
    assert (model.lr_schedule(0.5), model.imitation_coef(0.5)) == (5e-4, 0.25)
    with zipfile.ZipFile(path) as archive:
        saved = th.load(io.BytesIO(archive.read("policy.pth")))
    th.testing.assert_close(model.policy.state_dict(), saved, check_device=False)
    assert_holds_all_of(model._extra_state(), path)
    assert np.isfinite(weights(model.learn(64, reset_num_timesteps=False))).all()


def test_a_callback_with_a_schedule_of_another_python_asks_for_it_and_keeps_its_episodes():
    path = FIXTURES / "SelfImitationCallback_python_311.zip"  # format 1
    with pytest.raises(ValueError, match=r"another version of Python.*imitation_coef="):
        SelfImitationCallback.load(path)
    callback = SelfImitationCallback.load(path, imitation_coef=0.5)
    assert len(callback.best_episodes) == 1
    assert np.isfinite(weights(PPO("MlpPolicy", "Pendulum-v1", **FAST).learn(64, callback))).all()


def test_a_callback_says_which_python_wrote_it_and_is_known_by_its_bytecode_where_it_does_not():
    first = 0.5
    SelfImitationCallback(imitation_coef=lambda progress: first * progress).save("callback")
    with (
        zipfile.ZipFile("callback.zip") as source,
        zipfile.ZipFile("silent.zip", "w") as silent,
        zipfile.ZipFile("other.zip", "w") as other,
    ):
        assert platform.python_version() in source.read("system_info.txt").decode()
        other.writestr("system_info.txt", "- Python: 3.99.0")
        for name in set(source.namelist()) - {"system_info.txt"}:
            silent.writestr(name, source.read(name))
            other.writestr(name, source.read(name))
    assert SelfImitationCallback.load("silent").imitation_coef(0.5) == 0.25
    with pytest.raises(ValueError, match="another version of Python"):
        SelfImitationCallback.load("other")


def test_state_of_the_wrong_shape_is_refused_and_changes_nothing(model):
    other = SIPPO("MlpPolicy", "CartPole-v1", **FAST).learn(64)
    before = pickle.dumps(model._extra_state())
    with pytest.raises(StateMismatch, match="shape"):
        model._load_extra_state(other._extra_state())
    np.testing.assert_equal(model._extra_state(), pickle.loads(before))


def test_a_folder_of_the_same_name_is_no_obstacle(model):
    Path("lr_0.1").mkdir()
    model.save("lr_0.1")
    np.testing.assert_array_equal(weights(SIPPO.load("lr_0.1")), weights(model))


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write any file")
def test_a_read_only_file_is_not_replaced(model):
    Path("model.zip").touch(0o444)
    with pytest.raises(PermissionError):
        model.save("model")
    assert not Path("model.zip").read_bytes()


def test_a_full_disk_leaves_the_earlier_file(model, monkeypatch, tmp_path):
    model.save("model")
    earlier = Path("model.zip").read_bytes()

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(saving, "append_state", full)
    with pytest.raises(OSError, match="No space"):
        model.learn(64).save("model")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [earlier]


@pytest.mark.filterwarnings("ignore:This process")
def test_a_kill_leaves_the_earlier_file(model):
    model.save("model")
    earlier = Path("model.zip").read_bytes()
    if (child := os.fork()) == 0:
        saving.append_state = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        model.save("model")
        os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert Path("model.zip").read_bytes() == earlier


@pytest.mark.parametrize("name", ["SIPPO", "SVGDEnsemble"])
def test_saves_and_resumes_after_ctrl_c(name):
    def interrupt(callback):
        if callback.num_timesteps == 150:
            raise KeyboardInterrupt

    model = ALGORITHMS[name]("MlpPolicy", envs())
    with pytest.raises(KeyboardInterrupt):
        model.learn(1000, Watch(interrupt))
    model.env.close()
    model.save("model")
    loaded = type(model).load("model", envs())
    np.testing.assert_equal(loaded.best_episodes, model.best_episodes)
    assert loaded.learn(64, reset_num_timesteps=False).num_timesteps == 214


def test_damaged_newer_and_foreign_files_are_explained(model, monkeypatch):
    model.save("model")
    Path("cut.zip").write_bytes(Path("model.zip").read_bytes()[:-500])
    with pytest.raises(ValueError, match="cut off"):
        SIPPO.load("cut")
    with pytest.raises(ValueError, match="saved by SIPPO"):
        SVGDEnsemble.load("model")
    with pytest.raises(FileNotFoundError):
        SIPPO.load("missing")
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT_VERSION", 99)
        model.save("newer")
    with pytest.raises(ValueError, match="version 99, from a newer"):
        SIPPO.load("newer")


def test_ppo_and_sippo_load_each_others_files(model):
    stock = PPO("MlpPolicy", envs(), **FAST).learn(64)
    stock.save("ppo")
    warm = SIPPO.load("ppo", envs(), imitation_coef=0.5)
    np.testing.assert_array_equal(weights(warm), weights(stock))
    assert warm.learn(128).best_episodes
    model.save("sippo")
    np.testing.assert_array_equal(weights(PPO.load("sippo")), weights(model))


def test_an_export_does_not_name_this_package():
    SIPPO("MlpPolicy", gym.make("CartPole-v1"), **FAST, imitation_coef="lin_0.3").learn(64).export_ppo("exported")
    with zipfile.ZipFile("exported.zip") as archive:
        members = [archive.read(name) for name in archive.namelist()]
        data = json.loads(archive.read("data"))
    pickles = [base64.b64decode(item[":serialized:"]) for item in data.values() if isinstance(item, dict) and ":type:" in item]
    assert pickles
    assert not any(b"sb3_selfimitation" in blob for blob in members + pickles)
