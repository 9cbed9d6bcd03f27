"""SB3's NatureCNN, computed in the order and layout that suit a CPU."""

from copy import copy
from typing import Any

import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from torch import nn

from sb3_selfimitation.engine.stock import is_untouched
from sb3_selfimitation.functional.observations import Observations

_VALUES_PER_THREAD = 1 << 20  # in the images of one pass, so that its activations stay in the cache
_LAYERS = [*(nn.Conv2d, nn.ReLU) * 3, nn.Flatten, nn.Linear, nn.ReLU]


def _is_nature_cnn(module: nn.Module) -> bool:
    return type(module) is NatureCNN and [*map(type, module.cnn), *map(type, module.linear)] == _LAYERS


def _features(extractor: nn.Module, observations: Observations, space: Any, normalize: bool) -> th.Tensor:
    if type(extractor) is CombinedExtractor:
        parts = extractor.extractors.items()
        return th.cat([_features(part, observations[key], space[key], normalize) for key, part in parts], dim=1)
    if not isinstance(extractor, NatureCNN) or not _is_nature_cnn(extractor):
        return extractor(preprocess_obs(observations, space, normalize))
    n_images = th.get_num_threads() * max(1, _VALUES_PER_THREAD // observations[0].numel())
    passes = (part.contiguous(memory_format=th.channels_last) for part in observations.split(n_images))
    maps = th.cat([extractor.cnn(preprocess_obs(images, space, normalize)) for images in passes])
    return extractor.linear(maps.to_mkldnn()).to_dense()  # torch's BLAS leaves some CPUs' widest instructions unused


def with_quick_convolutions(policy: ActorCriticPolicy) -> ActorCriticPolicy:
    """A twin that shares the policy's weights and computes the same, for one update. Else the policy itself."""
    x86 = policy.device.type == "cpu" and th.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (x86 and th.backends.mkldnn.is_available() and any(map(_is_nature_cnn, policy.modules())) and is_untouched(policy)):
        return policy

    def extract_features(observations: Observations) -> Any:
        arguments = observations, policy.observation_space, policy.normalize_images
        if policy.share_features_extractor:
            return _features(policy.features_extractor, *arguments)
        return _features(policy.pi_features_extractor, *arguments), _features(policy.vf_features_extractor, *arguments)

    twin = copy(policy)
    vars(twin)["extract_features"] = extract_features
    return twin
