"""Registration with the RL Zoo. Both functions can be called more than once."""

from typing import Any

from sb3_selfimitation import CEM, ES, SIPPO, SVGDEnsemble

ALGORITHMS: dict[str, Any] = {"si_ppo": SIPPO, "si_ensemble": SVGDEnsemble, "cem": CEM, "es": ES}


def register_algorithms() -> None:
    """Make ``--algo`` accept our names."""
    from rl_zoo3.utils import ALGOS

    ALGOS.update(ALGORITHMS)


def register_manager() -> None:
    """Give the Zoo's training command our YAML files, search spaces and batched MuJoCo."""
    from rl_zoo3 import exp_manager

    from sb3_selfimitation.zoo import manager, search_spaces

    exp_manager.HYPERPARAMS_SAMPLER.update(search_spaces.SAMPLERS)
    exp_manager.HYPERPARAMS_CONVERTER.update(dict.fromkeys(ALGORITHMS, search_spaces.to_hyperparameters))
    manager.extend(exp_manager.ExperimentManager)
