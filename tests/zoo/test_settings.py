"""Which settings a task gets, and how YAML is read."""

from copy import deepcopy
from importlib.resources import files
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import spaces
from rl_zoo3 import ALGOS
from tasks import Random

from sb3_selfimitation import SIPPO, SelfImitationCallback, SVGDEnsemble
from sb3_selfimitation.envs import OneHotView

SHIPPED = [
    (file.name, env_id)
    for file in sorted(files("sb3_selfimitation.hyperparams").iterdir(), key=str)
    if file.name.endswith(".yml")
    for env_id in yaml.safe_load(file.read_text())
    if env_id != "atari"
]
SHORT = {"si_ppo": "n_steps:16 batch_size:16 n_epochs:1", "si_ensemble": "n_steps:16 batch_size:16 n_epochs:1 n_agents:2"}
PICTURE, ICON = spaces.Box(0, 255, (36, 36, 1), np.uint8), spaces.Box(0, 255, (7, 7, 3), np.uint8)
SPACES = {
    "discrete": (spaces.Discrete(5), "FlattenExtractor"),
    "bits": (spaces.MultiBinary(3), "FlattenExtractor"),
    "picture": (PICTURE, "NatureCNN"),
    "icon": (ICON, "FlattenExtractor"),
    "dict": (spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Discrete(3), c=PICTURE, d=ICON), "CombinedExtractor"),
    "symbols": (spaces.Dict(b=spaces.Discrete(3)), "CombinedExtractor"),
    "tuple": (spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]), "FlattenExtractor"),
}


class AtariEnv(Random):
    """The Zoo knows Atari by this name."""


@pytest.fixture
def register(monkeypatch):
    def add(env_id, entry_point):
        monkeypatch.setitem(gym.registry, env_id, gym.envs.registration.EnvSpec(env_id, entry_point))
        return env_id

    return add


@pytest.mark.parametrize("algo", ["si_ppo", "si_ensemble", "cem"])
@pytest.mark.parametrize("kind", SPACES)
def test_the_default_entry_takes_any_observations(zoo, register, algo, kind):
    space, extractor = SPACES[kind]
    task = f"--algo {algo} --env " + register("Mine-v0", lambda: Random(deepcopy(space), spaces.Discrete(2)))
    zoo("train", f"{task} -n 32 --eval-freq 16 --eval-episodes 1 -params {SHORT.get(algo, 'pop_size:2')}")
    assert "Episode Reward" in zoo("enjoy", f"{task} -f logs --no-render -n 20")
    if algo == "si_ppo":
        assert type(SIPPO.load("logs/si_ppo/Mine-v0_1/Mine-v0").policy.features_extractor).__name__ == extractor


def test_the_default_entry_fits_what_the_users_wrapper_gives(set_up, register):
    register("Mine-v0", lambda: Random(spaces.Dict(b=spaces.Discrete(3))))
    model = set_up("si_ppo", "Mine-v0", hyperparams={"env_wrapper": "gymnasium.wrappers.FlattenObservation"})
    assert model.observation_space.shape == (3,)
    assert model.get_vec_normalize_env().norm_obs


@pytest.mark.parametrize("env_id", ["Swimmer-v4", "CarRacing-v3", "Game-v0"])
def test_an_unlisted_task_starts_from_the_zoos_entry_for_ppo(manager, register, env_id):
    register("Game-v0", AtariEnv)
    stock, single, ensemble = (
        manager(algo, env_id, hyperparams=typed).read_hyperparameters()[1]
        for algo, typed in [("ppo", None), ("si_ppo", None), ("si_ensemble", {"n_agents": 3})]
    )
    assert single == stock
    assert dict(ensemble) == stock | {"n_agents": 3, "n_envs": {4: 6, 8: 9}[stock["n_envs"]]}


@pytest.mark.parametrize("algo", ["si_ppo", "si_ensemble", "cem"])
@pytest.mark.parametrize("env_id", ["MiniGrid-KeyCorridorS3R3-v0", "MiniGrid-Fetch-5x5-N2-v0", "MiniGrid-Fetch-8x8-N3-v0"])
def test_minigrid_tasks_keep_their_mission_unless_we_list_them(set_up, algo, env_id):
    wrappers = pytest.importorskip("minigrid.wrappers")
    env = set_up(algo, env_id, hyperparams={"n_envs": 8}).env
    listed = algo == "si_ppo" and "KeyCorridor" in env_id
    assert all(env.env_is_wrapped(OneHotView if listed else wrappers.FlatObsWrapper))


@pytest.mark.parametrize("algo", ["cem", "es"])
def test_the_baselines_have_an_atari_entry(manager, register, algo):
    assert manager(algo, register("Game-v0", AtariEnv)).read_hyperparameters()[0]["frame_stack"] == 4


@pytest.mark.parametrize("name", ["mine.yml", "si_ppo.yml"])
@pytest.mark.parametrize("env_id", ["Swimmer-v4", "FrozenLake-v1"])
def test_a_users_file_is_taken_as_it_is(manager, name, env_id):
    entry = {"policy": "MlpPolicy", "n_timesteps": 5, "normalize": True}
    Path(name).write_text(yaml.dump({"default": entry}))
    assert manager("si_ensemble", env_id, config=name).read_hyperparameters()[0] == entry


def test_a_named_file_of_ours_is_not_swapped_for_the_zoos(manager):
    assert manager("si_ppo", "Swimmer-v4", config="si_ppo_paper.yml").read_hyperparameters()[0]["recipe"] == "paper"


@pytest.mark.parametrize(("name", "env_id"), SHIPPED)
def test_every_shipped_entry_makes_a_model(set_up, name, env_id):
    if env_id.startswith("MiniGrid"):
        pytest.importorskip("minigrid")
    algo = {"si_ppo_paper.yml": "si_ppo", "si_sac.yml": "sac"}.get(name, name.removesuffix(".yml"))
    env_id = {"default": "InvertedPendulum-v5"}.get(env_id, env_id)
    model = set_up(algo, env_id, config=name, hyperparams={"n_envs": 8})
    assert isinstance(model, ALGOS[algo])
    assert model.action_space == gym.make(env_id).action_space


@pytest.mark.parametrize("algo", ["sac", "tqc", "crossq"])
def test_a_stock_algorithm_finds_our_file_by_its_name(manager, algo):
    run = manager(algo, "EpisodicHopper-v5", config="si_sac.yml")
    assert isinstance(run.setup_experiment()[0], ALGOS[algo])
    assert isinstance(run.callbacks[0], SelfImitationCallback)


def test_yaml_as_people_type_it(set_up):
    typed = "n_timesteps: 1e6, learning_rate: 1e-4, target_kl: None, redistribute: True, imitation_coef: lin_5e-1, kernel: JS"
    Path("mine.yml").write_text(f"default: {{policy: MlpPolicy, n_envs: 8, clip_range_vf: None, {typed}}}")
    model = set_up("si_ensemble", "CartPole-v1", config="mine.yml")
    assert isinstance(model, SVGDEnsemble)
    assert (model.learning_rate, model.target_kl, model.redistribute, model.kernel) == (1e-4, None, True, "js")
    assert np.isclose(model.imitation_coef(0.5), 0.25)


@pytest.mark.parametrize(
    "entry", ["learning_rate: 0,001", "n_envs: many", "gamma: 99%", "n_best_episode: 3", "clip_range: lin"]
)
def test_other_yaml_gets_an_error_that_names_the_key(set_up, entry):
    Path("mine.yml").write_text(f"default:\n  policy: MlpPolicy\n  n_timesteps: 100\n  {entry}\n")
    with pytest.raises(ValueError, match=entry.split(":")[0]):
        set_up("si_ppo", "CartPole-v1", config="mine.yml")


def test_a_missing_file_is_not_replaced_by_ours(set_up):
    assert isinstance(set_up("si_ppo", "CartPole-v1"), SIPPO)
    with pytest.raises(FileNotFoundError):
        set_up("si_ppo", "CartPole-v1", config="hyperparams/si_ppo.yml")
