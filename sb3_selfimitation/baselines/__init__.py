"""Black-box search over a policy's parameters, which needs nothing but episode returns."""

from sb3_selfimitation.baselines.algorithms import CEM, ES

__all__ = ["CEM", "ES"]
