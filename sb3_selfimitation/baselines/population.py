"""One ARS policy with other parameters in each env."""

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.ars.policies import ARSPolicy
from stable_baselines3.common.utils import obs_as_tensor

from sb3_selfimitation.functional.observations import Observations


class Population:
    def __init__(self, policy: ARSPolicy, n_envs: int):
        self._policy = policy
        self._stacked: dict[th.Tensor, th.Tensor] = {
            parameter: parameter.new_zeros(n_envs, *parameter.shape) for parameter in policy.parameters()
        }

    def assign(self, env: int, vector: np.ndarray) -> None:
        parts = th.as_tensor(vector).split([parameter.numel() for parameter in self._stacked])
        for stacked, part in zip(self._stacked.values(), parts, strict=True):
            stacked[env] = part.view(stacked.shape[1:])

    @th.no_grad()
    def act(self, observations: Observations) -> np.ndarray:
        """What ``policy.predict`` would return in each env, with that env's parameters."""
        policy, space = self._policy, self._policy.action_space
        x = policy.extract_features(obs_as_tensor(observations, policy.device), policy.features_extractor)
        for layer in policy.action_net:
            if isinstance(layer, th.nn.Linear):
                x = th.bmm(self._stacked[layer.weight], x[..., None])[..., 0]
                x = x if layer.bias is None else x + self._stacked[layer.bias]
            else:
                x = layer(x)
        outputs = x.cpu().numpy()
        if not isinstance(space, spaces.Box):
            return outputs.argmax(1)
        outputs = outputs.reshape(-1, *space.shape)
        return policy.unscale_action(outputs) if policy.squash_output else np.clip(outputs, space.low, space.high)
