"""SB3's NatureCNN, computed in the order and layout that suit a CPU."""

from copy import copy
from typing import Any, cast

import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from torch import nn
from torch.nn import functional as F

from sb3_selfimitation.engine.stock import is_untouched
from sb3_selfimitation.functional.observations import Observations

_VALUES_PER_THREAD = 1 << 20  # in the images of one pass, so that its activations stay in the cache
_LAYERS = [*(nn.Conv2d, nn.ReLU) * 3, nn.Flatten, nn.Linear, nn.ReLU]
_BLOCK = 4  # the stride of the first layer, and half of its kernel


def _is_nature_cnn(module: nn.Module) -> bool:
    if type(module) is not NatureCNN or [*map(type, module.cnn), *map(type, module.linear)] != _LAYERS:
        return False
    first = module.cnn[0]
    geometry = first.kernel_size, first.stride, first.padding, first.dilation, first.groups
    return geometry == ((2 * _BLOCK,) * 2, (_BLOCK,) * 2, (0, 0), (1, 1), 1)


def _blocks(images: th.Tensor) -> th.Tensor:
    """``pixel_unshuffle``, with the channels last in memory. Pixels move four bytes at a time, which is far quicker."""
    n_images, channels, height, width = *images.shape[:2], *(side // _BLOCK for side in images.shape[2:])
    words = images[..., : _BLOCK * height, : _BLOCK * width].contiguous().view(th.int32)
    words = words.view(n_images, channels, height, _BLOCK, width, -1).permute(0, 2, 4, 1, 3, 5).flatten()
    return words.view(images.dtype).view(n_images, height, width, -1).permute(0, 3, 1, 2).float()


def _features(extractor: nn.Module, observations: Observations, space: Any, normalize: bool) -> th.Tensor:
    if type(extractor) is CombinedExtractor:
        parts = extractor.extractors.items()
        return th.cat([_features(part, observations[key], space[key], normalize) for key, part in parts], dim=1)
    if not isinstance(extractor, NatureCNN) or not _is_nature_cnn(extractor):
        return extractor(preprocess_obs(observations, space, normalize))
    n_images = th.get_num_threads() * max(1, _VALUES_PER_THREAD // observations[0].numel())
    # Convolutions are slow on few channels, so the first layer reads each block of pixels as one pixel with many.
    first, rest = cast(nn.Conv2d, extractor.cnn[0]), extractor.cnn[1:]
    weight = F.pixel_unshuffle(first.weight, _BLOCK) / (255 if normalize and is_image_space(space) else 1)
    maps = th.cat([rest(F.conv2d(_blocks(images), weight, first.bias)) for images in observations.split(n_images)])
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
