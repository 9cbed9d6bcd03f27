"""Bring the state in a file of an earlier format up to the current one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_selfimitation.saving.state import FRESH

type State = dict[str, Any]


def _without(state: State, *names: str) -> State:
    return {name: value for name, value in state.items() if name not in names}


def _fresh(*names: str) -> State:
    return dict.fromkeys(names, FRESH)


def _agent_from_1(old: State, action_rng: Any) -> State:
    env, best = old["env_stream"], old["best"]
    trials = {"n_rounds": 0.0, "trial_ends": [20.0] * len(best["episodes"])}
    new_in_env = {
        "credit_quality": best["guidance"],
        "value_size": float(env["redistribution"]["mode"] != 0),
        "time_limit": FRESH,
    }
    streams = {"imitation": old["stream"], "novelty": old["exploration_stream"]}
    return {
        "layout": (256, 0, math.inf, 256, 0, False, False),
        "generators": {"learning": old["rng"], "actions": action_rng, "minibatches": FRESH},
        "episodes": _without(best, "guidance", "recent_lengths") | trials,
        "state_moments": old["states"],
        "credit": env["redistribution"]
        | _fresh("timing", "lag_watch", "by_start", "by_early_steps", "decided_early", "prefers_early", "late_fine"),
        "critics": {
            "env": _without(env, "redistribution") | new_in_env,
            "env_scale": old["env_scale"],
            "streams": {name: stream | _fresh("products", "endings") for name, stream in streams.items()} | _fresh("ending"),
        },
        "imitation": {"discriminator": old["discriminator"]},
        "novelty": {"uncounted": old["novelty"]["archive"]}
        | _fresh("cells", "table", "n_steps", "next_fit", "last_frontier", "known_share", "repeats"),
        **_fresh("ending", "furthest", "signal", "randomness", "demonstrations", "tutor"),
    }


def _diversity_from_1(old: State) -> State:
    """Each agent that was not exploring is a team of its own. The lowest return stands for the first ones."""
    roles, n_agents = old["roles"], len(old["divergence"])
    lowest, highest = roles["lowest"], roles["highest"]
    return _without(old, "recent_returns") | {
        "novelty": _without(old["novelty"], "rng"),
        "roles": _without(roles, "since_discovery", "lowest", "highest")
        | {"captains": np.arange(n_agents), "ages": roles["since_discovery"]}
        | _fresh("finds", "curves", "since_worthy", "since_pay", "since_sizing"),
        "scores": {
            "recent": old["recent_returns"],
            "first": [lowest] * (lowest <= highest),
            "lowest": lowest,
            "highest": highest,
        },
        "behaviours": FRESH,
    }


def _from_1(kind: str, old: State) -> State:
    if kind == "SIPPO":
        return _agent_from_1(old["imitation"], old["action_rng"])
    if kind == "SVGDEnsemble":
        diversity = _diversity_from_1(old["diversity"])
        return {"agents": [_from_1("SIPPO", agent) for agent in old["agents"]], "diversity": diversity}
    if kind == "SelfImitationCallback":
        waiting = [[dict(zip(("observations", "actions", "rewards"), each, strict=True))] for each in old["demonstrations"]]
        agent = old["learner"] and _agent_from_1(old["learner"], FRESH)
        return _without(old, "learner") | {"replay_shares": ()} | {"agent": agent, "demonstrations": waiting}
    return old


def _from_2(kind: str, old: State) -> State:
    if kind != "SVGDEnsemble":
        return old
    diversity = old["diversity"]
    expedition = {"visited": diversity["novelty"]} | _fresh("visits", "atlas", "n_celebrated", "reliability")
    return old | {"diversity": _without(diversity, "novelty") | {"expedition": expedition}}


# Each takes a file's kind and state from that format to the next.
MIGRATIONS: dict[int, Callable[[str, State], State]] = {1: _from_1, 2: _from_2}
