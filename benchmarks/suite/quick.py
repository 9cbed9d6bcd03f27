"""The quick tier. The held-back tasks were chosen before any run of ours, and nothing is tuned on them."""

from dataclasses import replace
from functools import partial

import gymnasium as gym
from sb3_contrib import MaskablePPO

from benchmarks.suite.envs import adapters
from benchmarks.suite.envs.diagnostic import Clock, Cue, Decoy, Jobs, Lookup, Lottery, PayLate, Turncoat, Walk
from benchmarks.suite.envs.minigrid import minigrid
from benchmarks.suite.envs.practical import ConnectFour, Inventory, JobShop
from benchmarks.suite.envs.reaching import NoisyReturn, WorstMoment, approach, reach
from benchmarks.suite.task import (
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
from sb3_selfimitation.envs import DelayedReward, MaskedReward

MASKED = replace(BRISK, algorithm=MaskablePPO)
NARROW = WIDE.but(batch_size=64)
JOBS = Preset(8, {"n_steps": 250, "batch_size": 250, "n_epochs": 5, "learning_rate": 1e-3}, MaskablePPO, by_callback=True)

_late_pendulum = partial(reshaped, dense_name="pendulum")
_inventory = Task("inventory", copies(lambda: Inventory(on_credit=False)), 80_000, BRISK, NORMALIZED, window=200)

TUNING = [
    # Gymnasium gives FrozenLake8x8's optimum as 0.91.
    Task("lake", copies("FrozenLake8x8-v1"), 300_000, WIDE, best=0.91),
    Task("lottery", copies(Lottery), 20_000, NARROW, best=10),
    Task("turncoat", copies(Turncoat), 30_000, NARROW, best=10),
    reshaped("clock", Clock, 20_000, SINGLE, best=20),
    reshaped("lookup", Lookup, 30_000, NARROW, best=1, window=4000),
    # The optimum takes the shortest job first.
    reshaped("jobs", Jobs, 40_000, JOBS, best=-2.35),
    reshaped("cue", Cue, 30_000, LSTM, REWARDS_NORMALIZED, best=12),
    reshaped("walk", Walk, 20_000, SINGLE, best=5),
    _late_pendulum("step-cost", "Pendulum-v1", 200_000, WIDE, NORMALIZED, wrapper=partial(PayLate, now=lambda action: -0.01)),
    _late_pendulum("lag", "Pendulum-v1", 200_000, WIDE, NORMALIZED, wrapper=partial(PayLate, lag=40)),
    Task("reach", copies(reach), 150_000, WIDE, NORMALIZED, best=1, success=0),
    reshaped("noisy-return", approach, 100_000, BRISK, NORMALIZED, wrapper=NoisyReturn),
    Task("worst-moment", copies("Pendulum-v1", WorstMoment), 100_000, BRISK, NORMALIZED, late=True),
    Task("decoy", copies(Decoy), 60_000, BRISK, best=5),
    reshaped("job-shop", JobShop, 60_000, MASKED, NORMALIZED, best=-55),
    replace(_inventory, make_envs=copies(lambda: Inventory(on_credit=True)), late=True, dense=_inventory),
    Task("cartpole", copies("CartPole-v1"), 16_000, SINGLE, best=500, window=20),
    Task("lander", copies("LunarLander-v3"), 60_000, BRISK, NORMALIZED, window=50, package="Box2D"),
    reshaped("double-pendulum", "InvertedDoublePendulum-v5", 50_000, BRISK, NORMALIZED, package="mujoco"),
    reshaped("hopper-masked", "Hopper-v5", 40_000, BRISK, NORMALIZED, wrapper=MaskedReward, late=False, package="mujoco"),
    Task("door-key-5", minigrid("DoorKey-5x5"), 60_000, GRID, package="envpool"),
    Task("catch-noisy", copies(adapters.noisy_catch), 60_000, BRISK, best=1, window=400, package="bsuite"),
    reshaped(
        "higher-lower",
        "popgym:popgym-HigherLowerEasy-v0",
        60_000,
        BRISK,
        wrapper=partial(DelayedReward, delay=10),
        package="popgym",
    ),
    reshaped("breakout", partial(adapters.minatar, "breakout"), 80_000, GRID, package="minatar.gym"),
]

HELD_BACK = [
    Task("connect-four", copies(ConnectFour), 60_000, MASKED, window=400),
    Task("taxi", copies(adapters.MaskedTaxi), 60_000, MASKED, REWARDS_NORMALIZED),
    Task("blackjack", copies("Blackjack-v1", gym.wrappers.FlattenObservation), 40_000, BRISK, window=5000),
    reshaped(
        "cliff",
        partial(gym.make, "CliffWalking-v1", max_episode_steps=50),
        14_000,
        SINGLE,
        REWARDS_NORMALIZED,
        best=-13,
        window=30,
    ),
    Task("acrobot", copies("Acrobot-v1"), 60_000, BRISK, NORMALIZED, window=50),
    reshaped(
        "lander-delayed",
        "LunarLanderContinuous-v3",
        50_000,
        BRISK,
        NORMALIZED,
        wrapper=DelayedReward,
        window=50,
        package="Box2D",
    ),
    reshaped("reacher", "Reacher-v5", 60_000, BRISK, NORMALIZED, package="mujoco"),
    Task(
        "point-maze",
        copies(partial(adapters.point_maze, "UMaze")),
        50_000,
        replace(BRISK, policy="MultiInputPolicy"),
        NORMALIZED,
        best=1,
        window=50,
        package="gymnasium_robotics",
    ),
    Task("lava-gap", minigrid("LavaGapS6"), 60_000, GRID, package="envpool"),
    Task("lava-crossing", minigrid("LavaCrossingS9N1"), 150_000, GRID, package="envpool"),
    Task("discounting-chain", copies(adapters.discounting_chain), 80_000, BRISK, best=1.1, late=True, package="bsuite"),
    Task(
        "blind-cartpole",
        copies("popgym:popgym-PositionOnlyCartPoleEasy-v0"),
        24_000,
        LSTM,
        NORMALIZED,
        best=1,
        window=50,
        package="popgym",
    ),
    reshaped(
        "invaders-masked",
        partial(adapters.minatar, "space_invaders"),
        60_000,
        GRID,
        wrapper=partial(MaskedReward, mask_prob=0.5),
        late=False,
        package="minatar.gym",
    ),
]

QUICK = TUNING + [replace(task, held_back=True) for task in HELD_BACK]
