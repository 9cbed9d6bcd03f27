"""The Zoo's commands, as users run them."""

from pathlib import Path

import pytest
from rl_zoo3 import ALGOS
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv
from tasks import python

from sb3_selfimitation.envs.batched import BatchedMujoco

SMALL = {
    "si_ppo": "n_envs:2 n_steps:64 batch_size:64 n_epochs:1",
    "si_ensemble": "n_envs:2 n_agents:2 n_steps:64 batch_size:64 n_epochs:1",
    "cem": "n_envs:2 pop_size:4",
    "es": "n_envs:2 pop_size:4",
}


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
def test_batched_mujoco_unless_it_cannot_do_what_is_asked(set_up, kwargs, vec_env):
    assert type(set_up("si_ppo", "NoisyHopper-v5", **kwargs).env.unwrapped) is vec_env


def test_other_algorithms_are_left_alone_and_can_take_the_callback(zoo, set_up):
    assert type(set_up("ppo", "Hopper-v5").env.unwrapped) is DummyVecEnv
    callback = "sb3_selfimitation.SelfImitationCallback: {imitation_coef: 1e-1}"
    Path("mine.yml").write_text(f"default: {{policy: MlpPolicy, n_timesteps: 500, callback: [{callback}]}}")
    assert "self_imitation/" in zoo("train", "--algo a2c --env CartPole-v1 --conf-file mine.yml --eval-freq -1")
