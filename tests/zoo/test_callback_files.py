"""A callback from YAML is saved with each model, and ``-i`` restores it."""

from pathlib import Path

import pytest
import yaml
from rl_zoo3.utils import get_model_path
from stable_baselines3.common.callbacks import BaseCallback

from sb3_selfimitation import SelfImitationCallback

OURS = "sb3_selfimitation.SelfImitationCallback"
FOLDER = Path("logs/a2c/CartPole-v1_1")
TRAIN = "--algo a2c --env CartPole-v1 --conf-file mine.yml --seed 0 --eval-episodes 1"


def write_settings(callback):
    entry = {"policy": "MlpPolicy", "n_timesteps": 300, "n_steps": 50, "callback": callback}
    Path("mine.yml").write_text(yaml.dump({"default": entry}))


def stored(callback):
    return [episode["actions"].tolist() for episode in callback.best_episodes]


@pytest.mark.parametrize("name", ["CartPole-v1", "best_model", "rl_model_200_steps"])
def test_every_saved_model_resumes_with_its_own_callback(zoo, manager, name):
    write_settings(OURS)
    zoo("train", f"{TRAIN} --save-freq 100 --eval-freq 150")
    resumed = manager("a2c", "CartPole-v1", config="mine.yml", trained_agent=f"{FOLDER}/{name}.zip")
    resumed.setup_experiment()
    earlier, saved = (SelfImitationCallback.load(FOLDER / f"{each}.callback.zip") for each in ("rl_model_100_steps", name))
    assert stored(resumed.callbacks[0]) == stored(saved) != stored(earlier)
    assert get_model_path(1, "logs", "a2c", "CartPole-v1", load_last_checkpoint=True)[1].endswith("rl_model_300_steps.zip")


def test_resuming_keeps_what_was_learned_and_takes_new_arguments(zoo):
    write_settings({OURS: {"imitation_coef": 0.1, "n_best_episodes": 100}})
    zoo("train", f"{TRAIN} --eval-freq -1")
    other = {"stable_baselines3.common.callbacks.LogEveryNTimesteps": {"n_steps": 1000}}
    write_settings([other, {OURS: {"imitation_coef": "2e-1"}}])
    zoo("train", f"{TRAIN} --eval-freq -1 --seed 1 -i {FOLDER}/CartPole-v1.zip")
    first, second = (SelfImitationCallback.load(f"logs/a2c/CartPole-v1_{run}/CartPole-v1.callback.zip") for run in (1, 2))
    assert 0 < len(stored(first)) < len(stored(second))
    assert all(episode in stored(second) for episode in stored(first))
    assert (first.imitation_coef, second.imitation_coef) == (0.1, 0.2)


def test_a_model_without_a_callback_file_gets_a_warning(zoo):
    write_settings(None)
    zoo("train", f"{TRAIN} --save-freq 100 --eval-freq 150")
    assert not list(FOLDER.glob("*.callback.zip"))
    write_settings(OURS)
    with pytest.warns(UserWarning, match="starts with nothing learned"):
        zoo("train", f"{TRAIN} --eval-freq -1 -i {FOLDER}/CartPole-v1.zip")


class CtrlC(BaseCallback):
    def _on_step(self):
        if self.n_calls == 175:
            raise KeyboardInterrupt
        return True


def test_it_is_saved_after_ctrl_c(manager):
    write_settings(OURS)
    run = manager("a2c", "CartPole-v1", config="mine.yml", log_interval=-1)
    model, _ = run.setup_experiment()
    run.callbacks.append(CtrlC())
    run.learn(model)
    run.save_trained_model(model)
    assert model.num_timesteps == 175
    assert stored(SelfImitationCallback.load(FOLDER / "CartPole-v1.callback.zip"))
