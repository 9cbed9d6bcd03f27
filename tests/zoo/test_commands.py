"""The Zoo's commands, as users run them."""

import runpy
import sys
from argparse import Namespace
from importlib.resources import files
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv
from tasks import python

from sb3_selfimitation import SIPPO, SVGDEnsemble
from sb3_selfimitation.envs.batched import BatchedMujoco

SMALL = {
    "si_ppo": "n_envs:2 n_steps:64 batch_size:64 n_epochs:1",
    "si_ensemble": "n_envs:2 n_agents:2 n_steps:64 batch_size:64 n_epochs:1",
    "cem": "n_envs:2 pop_size:4",
    "es": "n_envs:2 pop_size:4",
}
SHIPPED = [
    (file.name, env_id)
    for file in sorted(files("sb3_selfimitation.hyperparams").iterdir(), key=str)
    if file.name.endswith(".yml")
    for env_id in yaml.safe_load(file.read_text())
]


@pytest.fixture
def zoo(monkeypatch, capsys):
    """Runs a command in this process, which saves starting Python and torch each time."""

    def run(command, line):
        monkeypatch.setattr(sys, "argv", [command, *line.split()])
        runpy.run_module(f"rl_zoo3.{command}", run_name="__main__")
        return capsys.readouterr().out

    return run


def set_up(algo, env_id, **kwargs):
    return ExperimentManager(
        Namespace(), algo, env_id, "logs", eval_freq=0, verbose=0, device="cpu", **kwargs
    ).setup_experiment()[0]


def test_train_and_enjoy_need_no_flag():
    python("-m", "rl_zoo3.train", "--algo", "si_ppo", "--env", "EpisodicHopper-v5", "-n", 2048)
    result = python(
        "-m", "rl_zoo3.enjoy", "--algo", "si_ppo", "--env", "EpisodicHopper-v5", "-f", "logs", "--no-render", "-n", 500
    )
    assert "Episode Reward" in result.stdout


def test_the_start_up_file_is_light_and_can_be_turned_off(monkeypatch):
    loaded = python("-c", "import sys; print(*sys.modules)").stdout.split()
    assert "_sb3_selfimitation_hook" in loaded
    assert not {"sb3_selfimitation", "numpy"} & set(loaded)
    monkeypatch.setenv("SB3_SELFIMITATION_NO_HOOK", "1")
    arguments = ("--algo", "es", "--env", "CartPole-v1", "-n", 10)
    assert "invalid choice: 'es'" in python("-m", "rl_zoo3.train", *arguments, check=False).stderr
    python("-m", "sb3_selfimitation.zoo", "train", *arguments)


def test_record_training_without_the_start_up_file(zoo, monkeypatch):
    zoo("train", "--algo es --env DeceptiveMaze-v0 -n 10 --eval-freq -1 -params n_envs:2 pop_size:2")
    monkeypatch.setenv("SB3_SELFIMITATION_NO_HOOK", "1")
    arguments = ("--algo", "es", "--env", "DeceptiveMaze-v0", "-f", "logs", "-n", 5)
    result = python("-m", "sb3_selfimitation.zoo", "record_training", *arguments, check=False)  # joining needs ffmpeg
    assert "Saving video to" in result.stdout, result.stderr
    assert list(Path("logs").rglob("final-model*.mp4"))


def test_a_failure_to_register_leaves_the_zoo_working():
    result = python("-c", "import sys; sys.modules['sb3_selfimitation'] = None; import rl_zoo3; print(*rl_zoo3.ALGOS)")
    assert "could not register" in result.stderr
    assert "ppo" in result.stdout.split()


@pytest.mark.parametrize("algo", SMALL)
def test_checkpoints_resuming_and_the_best_model(zoo, algo):
    train = f"--algo {algo} --env EpisodicHopper-v5 -n 600 --seed 0 --eval-freq 300 --eval-episodes 1 -params {SMALL[algo]}"
    zoo("train", f"--save-freq 200 {train}")
    folder = Path(f"logs/{algo}/EpisodicHopper-v5_1")
    assert (folder / "rl_model_200_steps.zip").exists()
    zoo("train", f"-i {folder}/EpisodicHopper-v5.zip {train}")
    first, second = (ALGOS[algo].load(f"logs/{algo}/EpisodicHopper-v5_{run}/EpisodicHopper-v5") for run in (1, 2))
    assert second._n_updates > first._n_updates
    assert "Episode Reward" in zoo("enjoy", f"--algo {algo} --env EpisodicHopper-v5 -f logs --no-render --load-best -n 1000")
    if algo == "si_ppo":
        before, after = ({episode["total_reward"] for episode in model.best_episodes} for model in (first, second))
        assert max(before) in after != before
        with pytest.raises(ValueError, match=r"imitaton_coef.*imitation_coef"):
            zoo("train", f"-i {folder}/EpisodicHopper-v5.zip {train} imitaton_coef:0.1")


@pytest.mark.parametrize("algo", SMALL)
def test_optimize(zoo, algo):
    search = "-optimize --n-trials 2 --n-evaluations 1 --eval-episodes 1 --no-optim-plots --seed 0"
    assert "finished trials:  2" in zoo("train", f"--algo {algo} --env CartPole-v1 -n 200 {search} -params {SMALL[algo]}")


def test_subprocesses_log_the_true_return(zoo):
    zoo("train", f"--algo si_ppo --env NoisyHopper-v5 -n 300 --vec-env subproc --eval-freq -1 -params {SMALL['si_ppo']}")
    assert load_results("logs/si_ppo/NoisyHopper-v5_1")["true_return"].min() > 0


def test_video_and_plots(zoo, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    zoo(
        "train",
        f"--algo si_ensemble --env DeceptiveMaze-v0 -n 2000 --eval-freq 1000 --eval-episodes 2 -params {SMALL['si_ensemble']}",
    )
    zoo("record_video", "--algo si_ensemble --env DeceptiveMaze-v0 -f logs -n 10")
    assert list(Path("logs").rglob("*.mp4"))
    zoo("plots.plot_train", "-a si_ensemble -e DeceptiveMaze -f logs -w 2")
    assert "DeceptiveMaze" in zoo("plots.all_plots", "-a si_ensemble -e DeceptiveMaze-v0 -f logs --no-display -o table")


@pytest.mark.parametrize(
    ("kwargs", "vec_env"),
    [
        ({}, BatchedMujoco),
        ({"env_kwargs": {"mask_prob": 0.5}}, BatchedMujoco),
        ({"env_kwargs": {"healthy_reward": 2.0}}, DummyVecEnv),
        ({"hyperparams": {"env_wrapper": "gymnasium.wrappers.TimeAwareObservation"}}, DummyVecEnv),
        ({"hyperparams": {"vec_env_wrapper": "stable_baselines3.common.vec_env.VecCheckNan"}}, DummyVecEnv),
    ],
)
def test_batched_mujoco_unless_it_cannot_do_what_is_asked(kwargs, vec_env):
    assert type(set_up("si_ppo", "NoisyHopper-v5", **kwargs).env.unwrapped) is vec_env


def test_other_algorithms_are_left_alone_and_can_take_the_callback(zoo):
    assert type(set_up("ppo", "Hopper-v5").env.unwrapped) is DummyVecEnv
    callback = "sb3_selfimitation.SelfImitationCallback: {imitation_coef: 1e-1}"
    Path("mine.yml").write_text(f"default: {{policy: MlpPolicy, n_timesteps: 500, callback: [{callback}]}}")
    assert "self_imitation/" in zoo("train", "--algo a2c --env CartPole-v1 --conf-file mine.yml --eval-freq -1")


@pytest.mark.parametrize(("name", "env_id"), SHIPPED)
def test_every_shipped_entry_makes_a_model(name, env_id):
    algo = name.removesuffix(".yml").removesuffix("_paper")
    env_id = "Pendulum-v1" if env_id == "default" else env_id
    model = set_up(algo, env_id, config=name, hyperparams={"n_envs": 8})
    assert isinstance(model, ALGOS[algo])
    assert model.action_space == gym.make(env_id).action_space


def test_yaml_as_people_type_it():
    typed = "n_timesteps: 1e6, learning_rate: 1e-4, target_kl: None, redistribute: True, imitation_coef: lin_5e-1, kernel: JS"
    Path("mine.yml").write_text(f"default: {{policy: MlpPolicy, n_envs: 8, clip_range_vf: None, {typed}}}")
    model = set_up("si_ensemble", "CartPole-v1", config="mine.yml")
    assert isinstance(model, SVGDEnsemble)
    assert (model.learning_rate, model.target_kl, model.redistribute, model.kernel) == (1e-4, None, True, "js")
    assert np.isclose(model.imitation_coef(0.5), 0.25)


@pytest.mark.parametrize(
    "entry", ["learning_rate: 0,001", "n_envs: many", "gamma: 99%", "n_best_episode: 3", "clip_range: lin"]
)
def test_other_yaml_gets_an_error_that_names_the_key(entry):
    Path("mine.yml").write_text(f"default:\n  policy: MlpPolicy\n  n_timesteps: 100\n  {entry}\n")
    with pytest.raises(ValueError, match=entry.split(":")[0]):
        set_up("si_ppo", "CartPole-v1", config="mine.yml")


def test_a_missing_file_is_not_replaced_by_ours():
    assert isinstance(set_up("si_ppo", "CartPole-v1"), SIPPO)
    with pytest.raises(FileNotFoundError):
        set_up("si_ppo", "CartPole-v1", config="hyperparams/si_ppo.yml")
