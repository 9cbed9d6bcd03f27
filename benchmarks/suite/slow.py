"""The slow tier: long credit assignment, pixels, memory, off-policy learners and hard exploration."""

from dataclasses import replace
from functools import partial

import numpy as np
from stable_baselines3 import DQN, SAC
from torch import nn

from benchmarks.suite.envs import adapters
from benchmarks.suite.envs.diagnostic import KeyToDoor, PayLate, Rain
from benchmarks.suite.envs.minigrid import door_key_features, minigrid, multi_room
from benchmarks.suite.task import (
    BATCHED,
    BRISK,
    GRID,
    LSTM,
    NORMALIZED,
    REWARDS_NORMALIZED,
    SINGLE,
    WIDE,
    Preset,
    Task,
    copies,
    reshaped,
)

PIXELS = replace(GRID, policy="CnnPolicy").but(policy_kwargs={"features_extractor_kwargs": {"features_dim": 64}})
SMALL_SAC = Preset(4, {"learning_rate": 1e-3, "gradient_steps": 2, "policy_kwargs": {"net_arch": [64, 64]}}, SAC)
# Those of si_sac.yml.
MUJOCO_SAC = replace(SMALL_SAC, n_envs=8).but(learning_starts=10_000, policy_kwargs={"net_arch": [128, 128]})
# The Zoo's settings for LunarLander.
LANDER_DQN = Preset(1, {"learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0}, DQN).but(
    target_update_interval=250,
    gradient_steps=-1,
    exploration_fraction=0.12,
    exploration_final_eps=0.1,
    policy_kwargs={"net_arch": [256, 256]},
)
BSUITE_EPISODES = 10_000

# For episodes of 800 steps, with a new start and goal in each.
FAR_GOALS = replace(BATCHED, policy="MultiInputPolicy").but(
    n_steps=512,
    batch_size=512,
    learning_rate=5e-4,
    gamma=0.998,
    gae_lambda=0.98,
    ent_coef=0.01,
    policy_kwargs={"net_arch": [128, 128, 128], "activation_fn": nn.ReLU},
)

# Every third of the 23 values that each of bsuite's umbrella experiments sweeps.
UMBRELLA_VALUES = (2, 5, 8, 12, 20, 40, 70, 100)


def _umbrella(name: str, length: int, n_distractors: int) -> Task:
    envs = copies(partial(adapters.umbrella, length, n_distractors))
    return Task(
        name,
        envs,
        BSUITE_EPISODES * length,
        BRISK,
        best=1,
        window=1000,
        late=True,
        regret_episodes=BSUITE_EPISODES,
        package="bsuite",
    )


def _control_cost(action: np.ndarray) -> float:
    return -0.1 * action @ action


_until_solved = partial(Task, best=1, success=0, stop_when_solved=True)
_grid = partial(_until_solved, preset=GRID, package="envpool")
_rooms = partial(_until_solved, steps=1_500_000, preset=GRID, package="minigrid")

CREDIT = [
    reshaped(
        "control-cost",
        "HalfCheetah-v5",
        500_000,
        BATCHED,
        NORMALIZED,
        wrapper=partial(PayLate, now=_control_cost),
        package="mujoco",
    ),
    Task("key-to-door", copies(KeyToDoor), 400_000, WIDE, NORMALIZED, best=20, late=True),
    *(_umbrella(f"umbrella-length-{length}", length, 20) for length in UMBRELLA_VALUES),
    *(_umbrella(f"umbrella-distract-{n}", 20, n) for n in UMBRELLA_VALUES),
    reshaped("pixels", Rain, 200_000, PIXELS, REWARDS_NORMALIZED, best=25),
    reshaped("memory", "popgym:popgym-RepeatPreviousEasy-v0", 400_000, LSTM, REWARDS_NORMALIZED, best=1, package="popgym"),
    reshaped("pendulum-sac", "Pendulum-v1", 40_000, SMALL_SAC, window=20),
    reshaped("lander-dqn", "LunarLander-v3", 100_000, LANDER_DQN, window=20, package="Box2D"),
    reshaped("hopper-sac", "Hopper-v5", 100_000, MUJOCO_SAC, window=20, package="mujoco"),
    reshaped("cheetah-sac", "HalfCheetah-v5", 300_000, MUJOCO_SAC, window=16, package="mujoco"),
]

EXPLORATION = [
    Task(
        "door-key-8",
        minigrid("DoorKey-8x8", door_key_features),
        300_000,
        replace(GRID, n_envs=8),
        best=1,
        success=0,
        package="envpool",
    ),
    _grid("key-corridor-s3r3", minigrid("KeyCorridorS3R3"), 1_000_000),
    _grid("key-corridor-s4r3", minigrid("KeyCorridorS4R3"), 3_000_000),
    _grid("door-key-16", minigrid("DoorKey-16x16"), 1_000_000),
    _rooms("multi-room-n6", copies(partial(multi_room, "N6"))),
    # The id that the Zoo trains on. Despite its name, it has six rooms.
    _rooms("multi-room-n4-s5", copies(partial(multi_room, "N4-S5"))),
    _rooms("multi-room-n7-s8", copies(partial(multi_room, "N6", minNumRooms=7, maxNumRooms=7, maxRoomSize=8))),
    _grid("obstructed-maze-1dlh", minigrid("ObstructedMaze-1Dlh"), 1_000_000),
    *(
        _until_solved(
            f"deep-sea-{depth}",
            copies(partial(adapters.deep_sea, depth)),
            BSUITE_EPISODES * depth,
            GRID,
            best=0.99,
            package="bsuite",
        )
        for depth in (10, 20, 30)
    ),
    _until_solved("mountain-car", copies("MountainCarContinuous-v0"), 100_000, SINGLE, NORMALIZED, best=100, window=20),
    _until_solved(
        "point-maze-large",
        copies(partial(adapters.point_maze, "Large")),
        2_000_000,
        FAR_GOALS,
        NORMALIZED,
        package="gymnasium_robotics",
    ),
]

SLOW = CREDIT + EXPLORATION
