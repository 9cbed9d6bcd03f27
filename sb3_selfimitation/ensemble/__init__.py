"""Several SIPPO agents, trained as the particles of Stein variational gradient descent."""

from sb3_selfimitation.ensemble.svgd_ensemble import SVGDEnsemble

__all__ = ["SVGDEnsemble"]
