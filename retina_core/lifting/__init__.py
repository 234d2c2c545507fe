"""Orientation scores: images lifted to positions and orientations, which separates crossing vessels.

See section 2.2 of S. Abbasi-Sureshjani, *Contextual and Deep Learning Approaches for Retinal Image
Analysis* (TU Eindhoven), cited as "the thesis". Angles are in radians from the x axis (columns) towards
the y axis (rows). Lengths are in pixels.

Examples
--------
>>> import numpy as np
>>> cross = np.zeros((65, 65))
>>> cross[32, :] = cross[:, 32] = 1
>>> score = lift(cross, CakeWavelets(orientations=12))
>>> layers, _ = score.peaks(2)
>>> sorted(np.degrees(score.angles[layers[:, 32, 32]]).round().tolist())
[0.0, 90.0]
"""

from retina_core.lifting.derivatives import SECOND_ORDER_JET, derivative, iterate_derivative_layers
from retina_core.lifting.normalization import normalise
from retina_core.lifting.score import OrientationScore, lift
from retina_core.lifting.wavelets import CakeWavelets

__all__ = [
    "SECOND_ORDER_JET",
    "CakeWavelets",
    "OrientationScore",
    "derivative",
    "iterate_derivative_layers",
    "lift",
    "normalise",
]
