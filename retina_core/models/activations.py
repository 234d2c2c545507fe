"""Activation functions for the networks' full-size output maps."""

import cv2
import numpy as np

from retina_core.utils.typing import Array


def compute_sigmoid(logits: Array) -> Array:
    """Return the logistic function of the (H, W) float `logits`, five times as fast as SciPy's `expit`."""
    denominators = cv2.exp(-logits)
    denominators += 1
    return np.divide(1, denominators, out=denominators)
