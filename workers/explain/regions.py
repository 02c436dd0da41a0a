"""XRAI: moves an image's attributions from its pixels to its regions (Kapishnikov et al., 2019)."""

import math

import numpy as np

from workers.explain.turns import Turns
from workers.tensors import Array

MAX_SIDE = 512

# The paper's settings, which are for a side of 224 pixels. Sizes here follow the image's own.
_SIDE = 224
_SCALES = (50, 100, 150, 250, 500, 1200)
_LEAST_PIXELS = 150
_BLUR = 0.8
_GROWTH = 5


def segment(image: Array) -> Turns[Array]:
    """Overlapping regions at several scales, each grown to hold its edges: regions by pixels."""
    from scipy.ndimage import maximum_filter
    from skimage.segmentation import felzenszwalb

    image = np.atleast_3d(image)
    zoom = math.sqrt(image.shape[0] * image.shape[1]) / _SIDE
    image = 2 * (image - image.min()) / (np.ptp(image) or 1) - 1
    least, width = max(1, round(_LEAST_PIXELS * zoom**2)), 2 * int(_GROWTH * zoom) + 1
    masks = []
    for scale in _SCALES:
        labels = felzenszwalb(image, scale * zoom**2, _BLUR * zoom, least)
        for label in range(labels.max() + 1):
            masks.append(maximum_filter(labels == label, width).reshape(-1))
            yield
    return np.array(masks)


def share_out(of_values: Array, masks: Array) -> Turns[Array]:
    """Take regions by the mean attribution of their free pixels, which all get that mean."""
    of_pixels = of_values.reshape(masks.shape[1], -1).sum(axis=1)
    sums, sizes = np.array([of_pixels[mask].sum() for mask in masks]), masks.sum(axis=1)
    shared, free = np.zeros(len(of_pixels)), np.ones(len(of_pixels), bool)
    while sizes.any():
        best = np.where(sizes > 0, sums / sizes.clip(1), -np.inf).argmax()
        taken = np.flatnonzero(masks[best] & free)
        shared[taken], free[taken] = of_pixels[taken].mean(), False
        overlaps = masks[:, taken]
        sums -= np.einsum("rp,p->r", overlaps, of_pixels[taken])
        sizes -= overlaps.sum(axis=1)
        yield
    channels = len(of_values) // len(shared)
    return (shared / channels).repeat(channels)
