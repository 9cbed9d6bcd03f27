"""Bring the state in a file of an earlier format up to the current one."""

from collections.abc import Callable
from typing import Any

from sb3_selfimitation.seeding import minibatch_generator

State = dict[str, Any]


def _without(state: State, *names: str) -> State:
    return {name: value for name, value in state.items() if name not in names}


def _agent_from_1(old: State, action_rng: State) -> State:
    env = old["env_stream"]
    minibatches = minibatch_generator(old["rng"]["state"]["state"] % 2**32).bit_generator.state
    return {
        "generators": {"learning": old["rng"], "actions": action_rng, "minibatches": minibatches},
        "episodes": _without(old["best"], "guidance"),
        "state_moments": old["states"],
        "credit": env["redistribution"],
        "critics": {
            "env": _without(env, "redistribution") | {"credit_quality": old["best"]["guidance"]},
            "env_scale": old["env_scale"],
            "streams": {"imitation": old["stream"], "novelty": old["exploration_stream"]},
        },
        "imitation": {"discriminator": old["discriminator"]},
        "novelty": _without(old["novelty"], "rng"),
    }


def _from_1(kind: str, old: State) -> State:
    if kind == "SIPPO":
        return _agent_from_1(old["imitation"], old["action_rng"])
    if kind == "SVGDEnsemble":
        diversity = old["diversity"] | {"novelty": _without(old["diversity"]["novelty"], "rng")}
        return {"agents": [_from_1("SIPPO", agent) for agent in old["agents"]], "diversity": diversity}
    if kind == "SelfImitationCallback":
        learner = old["learner"]  # the callback draws no actions, so any state will do for that generator
        return _without(old, "learner") | {"agent": learner and _agent_from_1(learner, learner["rng"])}
    return old


# Each takes a file's kind and state from that format to the next.
MIGRATIONS: dict[int, Callable[[str, State], State]] = {1: _from_1}
