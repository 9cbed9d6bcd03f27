"""Say what each step of one episode earned."""

import numpy as np

from sb3_selfimitation.credit.redistribution import Mode, Redistribution
from sb3_selfimitation.experience.episodes import MAX_STORED_STEPS, Episode, GrowingEpisode
from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.steps import Steps

NO_PAYOUT_YET = (
    "`credit` needs a model of the rewards, and no payout has been learned from yet. "
    "Train for longer, with `redistribute=True`."
)


def _as_steps(episode: Episode, encoder: Encoder) -> Steps:
    """One env's steps. The last one gets what the model misses, so it needs no final observation or cause of its end."""
    time = np.arange(episode["length"])[:, None]
    states, actions = encoder.states(episode["observations"], len(time), 1), encoder.actions(episode["actions"][:, None])
    next_states, last = np.concatenate([states[1:], states[-1:]]), time == time[-1]
    return Steps(states, actions, next_states, episode["rewards"][:, None], time == 0, last, np.zeros_like(last))


def explain(credit: Redistribution, encoder: Encoder, played: GrowingEpisode) -> np.ndarray:
    """One reward for each step, with the same sum as the paid ones. It changes nothing.

    What is paid just for ending is spread evenly. What else the model misses of a payout stays at the step that got it.
    """
    timing, episode = credit.timing, played.finish()
    if not (credit.mode or credit.keeps_flags) and (
        timing.at_ends or timing.lag or not (timing.usual or timing.squares.any())
    ):
        raise ValueError(NO_PAYOUT_YET)
    if episode["stride"] > 1:
        raise ValueError(f"`credit` takes episodes of up to {MAX_STORED_STEPS} steps, not {episode['length']}")
    steps = _as_steps(episode, encoder)
    paid, earned = episode["rewards"], credit.rewards(steps)[:, 0].copy()
    if credit.mode != Mode.SPREAD:  # a masked reward is lost by chance, so no step owns the difference
        return earned + np.mean(paid - earned)
    dones = steps.dones[:, 0]
    closes = np.flatnonzero(timing.closes(timing.payouts(paid, dones), dones, np.arange(len(paid))))
    firsts = np.append(0, closes[:-1] + 1)
    earned[firsts[-1] :] += credit.pay_for_ending / (len(paid) - firsts[-1])
    earned[closes] += np.add.reduceat(paid - earned, firsts)
    return earned
