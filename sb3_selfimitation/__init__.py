"""Self-imitation, return redistribution and diverse ensembles for Stable-Baselines3."""

from sb3_selfimitation import envs
from sb3_selfimitation.baselines import CEM, ES
from sb3_selfimitation.callbacks import SelfImitationCallback
from sb3_selfimitation.ensemble import SVGDEnsemble
from sb3_selfimitation.maskable import MaskableSIPPO
from sb3_selfimitation.sippo import SIPPO

__version__ = "0.1.0"
__all__ = ["CEM", "ES", "SIPPO", "MaskableSIPPO", "SVGDEnsemble", "SelfImitationCallback", "envs"]
