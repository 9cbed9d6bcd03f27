"""Optuna search spaces for the Zoo's ``-optimize``."""

from typing import Any

from optuna import Trial


def to_hyperparameters(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """Undo the changes of scale under which some values are sampled."""
    hyperparameters = {}
    for name, value in sampled_params.items():
        if name.startswith("one_minus_"):
            name, value = name.removeprefix("one_minus_"), 1 - value
        elif name.endswith("_pow"):
            name, value = name.removesuffix("_pow"), 2**value
        hyperparameters[name] = value
    return hyperparameters


def sample_si_ppo(trial: Trial, *_: Any) -> dict[str, Any]:
    trial.suggest_float("imitation_coef", 0.0, 0.8)
    trial.suggest_int("n_best_episodes", 3, 30, log=True)
    trial.suggest_float("learning_rate", 5e-5, 2e-3, log=True)
    trial.suggest_float("one_minus_gamma", 1e-4, 0.03, log=True)
    trial.suggest_float("one_minus_gae_lambda", 0.005, 0.1, log=True)
    trial.suggest_float("ent_coef", 1e-6, 0.03, log=True)
    trial.suggest_int("n_steps_pow", 7, 11)
    trial.suggest_int("batch_size_pow", 6, 9)
    trial.suggest_categorical("n_epochs", [3, 5, 10])
    trial.suggest_categorical("clip_range", [0.1, 0.2, 0.3])
    return to_hyperparameters(trial.params)


def sample_si_ensemble(trial: Trial, *_: Any) -> dict[str, Any]:
    trial.suggest_float("temperature", 0.02, 1.0, log=True)
    trial.suggest_float("repulsion_coef", 0.2, 5.0, log=True)
    return sample_si_ppo(trial)


def _sample_population(trial: Trial) -> dict[str, Any]:
    trial.suggest_int("pop_size_pow", 4, 7)
    trial.suggest_float("delta_std", 0.01, 0.3, log=True)
    return to_hyperparameters(trial.params)


def sample_cem(trial: Trial, *_: Any) -> dict[str, Any]:
    trial.suggest_float("learning_rate", 0.3, 1.0)
    trial.suggest_float("elite_fraction", 0.05, 0.5)
    return _sample_population(trial)


def sample_es(trial: Trial, *_: Any) -> dict[str, Any]:
    trial.suggest_float("learning_rate", 0.003, 0.1, log=True)
    return _sample_population(trial)


SAMPLERS = {"si_ppo": sample_si_ppo, "si_ensemble": sample_si_ensemble, "cem": sample_cem, "es": sample_es}
