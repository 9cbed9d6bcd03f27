"""Tasks with delayed, sparse and deceptive rewards. Importing this module registers their ids."""

from sb3_selfimitation.envs.batched import make_mujoco_vec_env
from sb3_selfimitation.envs.maze import DeceptiveMaze
from sb3_selfimitation.envs.minigrid import OneHotView
from sb3_selfimitation.envs.registry import register_envs
from sb3_selfimitation.envs.wrappers import DelayedReward, EpisodicReward, MaskedReward, SparseForwardReward

register_envs()

__all__ = [
    "DeceptiveMaze",
    "DelayedReward",
    "EpisodicReward",
    "MaskedReward",
    "OneHotView",
    "SparseForwardReward",
    "make_mujoco_vec_env",
]
