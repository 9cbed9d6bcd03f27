"""The features from which a step's reward is modelled."""

import numpy as np

from sb3_selfimitation.credit.offsets import N_OFFSET_FEATURES, offset_features
from sb3_selfimitation.credit.recall import n_memories
from sb3_selfimitation.experience.features import Encoder
from sb3_selfimitation.experience.steps import Steps
from sb3_selfimitation.saving.state import Stateful

_N_STEP_UNITS, _N_CHOICE_UNITS, _N_STATE_UNITS = 128, 64, 32
_MAX_COORDINATES = 32  # a wider state is no list of coordinates
_FARTHEST = 1e4  # standard deviations: squares of more could overflow
TERMINATED, CONSTANT = 1, 2  # indices of features. The constant is always 1, so its sum is a length.


class RewardBasis(Stateful):
    """Fixed features of a step, in groups.

    They are: whether it ended the episode, whether it terminated it, a constant, the state, its change, the action,
    squares of action and state, random ReLU units of both, and the change in random ReLU units of the state.
    Changes add up to a function of the last state, so a payout for where the agent ended is spread too.
    Last come units of the action and the state in which it was chosen, and their products if those are few.
    A discrete action also gets a hashed table of its combinations with symbols.
    For a policy with memory, there are products of the action and what the step recalls.
    """

    saved = ("mean", "std", "step_units", "choice_units", "state_units")

    def __init__(self, encoder: Encoder, rng: np.random.Generator):
        n_states, n_actions = encoder.n_state_features, encoder.n_action_features
        self.mean, self.std = np.zeros(n_states, np.float32), np.ones(n_states, np.float32)
        self.step_units = self._random_units(n_states + n_actions, _N_STEP_UNITS, rng)
        self.state_units = self._random_units(n_states, _N_STATE_UNITS, rng)
        self.choice_units = self._random_units(n_states + n_actions, _N_CHOICE_UNITS, rng)
        self._n_multiplied = n_states if n_states * n_actions <= encoder.layout.max_products else 0
        self._n_buckets = encoder.layout.n_buckets * encoder.has_one_choice
        self._salt = np.random.default_rng(0).integers(1 << 16, size=(n_states + n_actions, 2)).astype(np.float64)
        self.n_memories = n_memories(n_states, n_actions) if encoder.layout.recall else 0
        sizes = [1, 1, 1, n_states, n_states, n_actions, n_actions, n_states, _N_STEP_UNITS, _N_STATE_UNITS]
        sizes += [_N_CHOICE_UNITS, self._n_multiplied * n_actions, self._n_buckets, *[n_states * n_actions] * self.n_memories]
        self._images = encoder.image_columns() if encoder.layout.geometry else []
        n_offsets = len(self._images) * N_OFFSET_FEATURES
        self._multiplies_offsets = n_offsets * n_actions <= encoder.layout.max_products
        self._n_distances = n_states * (encoder.layout.geometry and n_states <= _MAX_COORDINATES)
        sizes += [n_offsets, n_offsets * n_actions * self._multiplies_offsets, *[self._n_distances] * 5]
        self.groups = np.repeat(np.arange(len(sizes)), sizes)
        self.is_last_distance = self.groups == len(sizes) - 4  # the second of the five groups of `_distances`

    @staticmethod
    def _random_units(n_inputs: int, n_units: int, rng: np.random.Generator) -> np.ndarray:
        """Weights, and a last row of biases. Most units read few inputs, as most terms of a reward do."""
        fan_in = rng.choice([1, 2, 3, n_inputs], n_units)
        weights = rng.standard_normal((n_inputs, n_units)) * (rng.random((n_inputs, n_units)).argsort(0) < fan_in)
        return np.vstack([weights / np.linalg.norm(weights, axis=0), rng.standard_normal(n_units)]).astype(np.float32)

    def _standardized(self, states: np.ndarray, n_rows: int) -> np.ndarray:
        return np.clip((states.reshape(-1, len(self.mean)) - self.mean) / self.std, -_FARTHEST, _FARTHEST).reshape(n_rows, -1)

    def _table(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Two entries for each combination of an action and a state's whole numbers, so that one collision spoils nothing."""
        symbols = np.hstack([np.clip(states, -1e4, 1e4) * (states == np.rint(states)), actions])
        entries = (symbols @ self._salt).astype(np.int64) % 65521 % self._n_buckets
        table = np.zeros((len(states), self._n_buckets), np.float32)
        np.put_along_axis(table, entries, 1, axis=1)
        return table

    def _offsets(self, states: np.ndarray) -> np.ndarray:
        """Of what departs from the usual picture, in any channel."""
        departures = states.reshape(-1, len(self.mean)) - self.mean
        images = [np.abs(departures[:, columns]).sum(1) / self.std[columns].max() for columns in self._images]
        return np.hstack([offset_features(image) for image in images])

    def _distances(self, steps: Steps) -> list[np.ndarray]:
        """Progress toward the origin, how near it a terminated episode ended, whether exactly there, and its last move."""
        before, after = (states.reshape(-1, len(self.mean)) / self.std for states in (steps.states, steps.next_states))
        before, after = before.clip(-_FARTHEST, _FARTHEST), after.clip(-_FARTHEST, _FARTHEST)
        terminated, progress = steps.terminated.reshape(-1, 1), np.abs(after) - np.abs(before)
        return [~terminated * progress, *(terminated * part for part in (np.abs(after), after == 0, progress, after - before))]

    def __call__(self, steps: Steps, recalled: np.ndarray | None = None) -> np.ndarray:
        """One more axis than the steps have."""

        def units(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return np.maximum(inputs @ weights[:-1] + weights[-1], 0)

        dones, terminated = steps.dones, steps.terminated
        before, after = (self._standardized(states, dones.size) for states in (steps.states, steps.next_states))
        actions = steps.actions.reshape(dones.size, -1)
        flags = np.stack([dones.ravel(), terminated.ravel(), np.ones(dones.size, bool)], axis=1)
        nonlinear = units(np.hstack([after, actions]), self.step_units)
        # A crash throws the state about, and is seldom paid as progress is. So a terminating move has features of its own.
        moved = np.where(terminated.reshape(-1, 1), before, after) if self._n_distances else after
        progress = units(moved, self.state_units) - units(before, self.state_units)
        parts = [flags, after, moved - before, actions, actions**2, after**2, nonlinear, progress]
        parts.append(units(np.hstack([before, actions]), self.choice_units))
        parts.append((before[:, : self._n_multiplied, None] * actions[:, None]).reshape(dones.size, -1))
        if self._n_buckets:
            parts.append(self._table(steps.states.reshape(dones.size, -1), actions))
        if self.n_memories:
            n_recalled = self.n_memories * len(self.mean)
            memories = np.zeros((dones.size, n_recalled)) if recalled is None else self._standardized(recalled, dones.size)
            parts.append((memories[:, :, None] * actions[:, None]).reshape(dones.size, -1))
        if self._images:
            parts.append(offsets := self._offsets(steps.states))
            if self._multiplies_offsets:
                parts.append((offsets[:, :, None] * actions[:, None]).reshape(dones.size, -1))
        if self._n_distances:
            parts += self._distances(steps)
        return np.concatenate(parts, axis=1, dtype=np.float32).reshape(*dones.shape, -1)
