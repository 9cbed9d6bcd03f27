"""Which runs make up each table. A method is a list of arguments for the Zoo's training command."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Run:
    task: str
    method: str
    seed: int
    steps: int
    arguments: tuple[str, ...]


def zoo(algo: str, *params: str, conf: str = "") -> tuple[str, ...]:
    return ("--algo", algo, *(("--conf-file", conf) if conf else ()), *(("--hyperparams", *params) if params else ()))


def grid(tasks: Mapping[str, float], methods: Mapping[str, tuple[str, ...]], n_seeds: int) -> list[Run]:
    """Seeds start at 100. Settings were chosen on seeds below that."""
    return [
        Run(task, method, seed, int(steps), arguments)
        for task, steps in tasks.items()
        for method, arguments in methods.items()
        for seed in range(100, 100 + n_seeds)
    ]


def named(form: str, tasks: Iterable[str]) -> dict[str, float]:
    return {f"{form}{task}-v5": BUDGETS[task] for task in tasks}


BUDGETS = {
    "Hopper": 1e6,
    "Walker2d": 1e6,
    "Swimmer": 1e6,
    "InvertedDoublePendulum": 5e5,
    "Humanoid": 2.5e6,
    "HumanoidStandup": 2.5e6,
    "HalfCheetah": 1e6,
    "Ant": 2.5e6,
}
# The scores of Gangwani, Liu and Peng (2019).
POSTER = {"Hopper": 2618, "Walker2d": 2996, "Swimmer": 173, "InvertedDoublePendulum": 8668}
LIGHT, HEAVY, UNPUBLISHED = list(BUDGETS)[:4], list(BUDGETS)[4:6], list(BUDGETS)[6:]
# SIPPO with both parts off makes PPO's update, as the tests show, in a fraction of the time.
PPO = ("imitation_coef:0", "redistribute:False")
FAIR = (
    *PPO,
    "gamma:1.0",
    "gae_lambda:0.99",
    "normalize:dict(clip_reward=1e9)",
    "vec_env_wrapper:'benchmarks.tasks.EndAtTimeLimit'",
)
FAIR_PPO = zoo("si_ppo", *FAIR)
CONSTANT = zoo(
    "si_ppo", "redistribute:False", "imitation_coef:0.8", "recipe:'paper'", "callback:'benchmarks.ablations.ConstantReward'"
)
PAPER = zoo("si_ppo", conf="si_ppo_paper.yml")

TABLES = {
    "episodic": [
        *grid(named("Episodic", LIGHT), {"SIPPO": zoo("si_ppo")}, 6),
        *grid(named("Episodic", HEAVY + UNPUBLISHED), {"SIPPO": zoo("si_ppo")}, 3),
        *grid(named("Episodic", LIGHT), {"fair PPO": FAIR_PPO}, 2),
        *grid(named("Episodic", HEAVY), {"fair PPO": FAIR_PPO}, 1),
        *grid(
            named("Episodic", LIGHT),
            {
                "authors' settings": PAPER,
                "CEM": zoo("cem"),
                "ES": zoo("es"),
            },
            2,
        ),
        *grid(named("Episodic", LIGHT[:2]), {"constant reward": CONSTANT}, 2),
    ],
    "dense": grid(named("", LIGHT), {"PPO": zoo("si_ppo", *PPO)}, 2),
    "paper": grid({"EpisodicHopper-v5": 5e6, "EpisodicSwimmer-v5": 5e6}, {"authors' settings": PAPER}, 1),
}
