"""Where the things in an image lie relative to each other, wherever they are."""

import numpy as np

_REACH, _N_SCALES = 3, 4
_OFFSETS = [(down, right) for down in range(_REACH + 1) for right in range(-_REACH, _REACH + 1) if (down, right) >= (0, 0)]
N_OFFSET_FEATURES = _N_SCALES * len(_OFFSETS)


def offset_features(images: np.ndarray) -> np.ndarray:
    """The autocorrelation of ``(n, height, width)`` images at short offsets, in ever coarser copies.

    Rewards in a picture mostly come from how near two things are, such as a ball and a bat. That is linear in these.
    """
    features = []
    for _ in range(_N_SCALES):
        height, width = images.shape[1:]
        padded = np.pad(images, ((0, 0), (0, _REACH), (_REACH, _REACH)))
        for down, right in _OFFSETS:
            shifted = padded[:, down : down + height, _REACH + right : _REACH + right + width]
            features.append(np.einsum("nij,nij->n", images, shifted))
        even = padded[:, : height + height % 2, _REACH : _REACH + width + width % 2]
        images = even[:, ::2, ::2] + even[:, 1::2, ::2] + even[:, ::2, 1::2] + even[:, 1::2, 1::2]
    return np.stack(features, axis=1)
