"""The RL Zoo settings, installed as ``sb3_selfimitation.hyperparams``."""
