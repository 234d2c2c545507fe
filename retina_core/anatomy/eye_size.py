"""The size of the eye on the grid, estimated from the fovea, the disc and the field of view together.

Each is evidence about the logarithm of the disc-fovea distance, and the estimate is its posterior mean. A
distinct fovea dominates. A fovea under a shadow, which is common in a disc-centred image, does not.
"""

import numpy as np

from retina_core.imaging.grid import GRID_SIZE
from retina_core.utils.typing import Array

# Deviations are of the natural logarithm, fitted to pairs of views of training eyes.
DISC_DEVIATION = 0.1
MIN_FOVEA_DEVIATION = 0.02
FOVEA_DEVIATION_PER_UNCERTAINTY = 0.6
DISC_DEGREES_OF_FREEDOM, FOVEA_DEGREES_OF_FREEDOM = 10, 4

# Most round fields span about 45°. The wide component of the prior covers the other cameras.
STANDARD_FIELD_DISTANCE_PX = 0.389 * GRID_SIZE
STANDARD_FIELD_DEVIATION, OTHER_FIELD_DEVIATION = 0.055, 0.35
FIELD_DEGREES_OF_FREEDOM = 100
STANDARD_FIELD_PROBABILITY = 0.8
# A missing fovea is evidence of a narrower field.
STANDARD_FIELD_PROBABILITY_WITHOUT_FOVEA = 0.4
# Limits on the prior's bias for other cameras, in natural logarithms: the difference from the standard
# distance at which the disc and the fovea together rule it out, and its largest effect on the estimate.
MIN_OTHER_FIELD_DIFFERENCE = 0.15
MAX_FIELD_ADJUSTMENT = 0.07

_LOG_OFFSETS = np.linspace(-1.5, 1.5, 601)


def estimate_disc_fovea_distance(
    expected_distance: float | None,
    fovea_distance: float | None,
    fovea_probability: float,
    is_round_field: bool,
) -> float | None:
    """Estimate the distance from the disc to the fovea, in grid pixels.

    Parameters
    ----------
    expected_distance : float or None
        Distance in an average eye with this disc, in grid pixels. None if the outline is unreliable.
    fovea_distance : float or None
        Distance from the disc to the detected fovea, in grid pixels.
    fovea_probability : float
        Probability that the fovea is at the detected position.
    is_round_field : bool
        Whether the grid spans the camera's aperture. The size of a cropped image is no evidence.

    Returns
    -------
    float or None
        None if both `expected_distance` and `fovea_distance` are None.
    """
    observations = []
    if fovea_distance:
        deviation = MIN_FOVEA_DEVIATION + FOVEA_DEVIATION_PER_UNCERTAINTY * (1 - fovea_probability)
        observations.append((fovea_distance, deviation, FOVEA_DEGREES_OF_FREEDOM))
    if expected_distance:
        observations.append((expected_distance, DISC_DEVIATION, DISC_DEGREES_OF_FREEDOM))
    if not observations:
        return None
    distances = observations[0][0] * np.exp(_LOG_OFFSETS)
    posterior = np.prod([_compute_density(distances, *observation) for observation in observations], axis=0)
    log_offset = np.average(_LOG_OFFSETS, weights=posterior)
    if is_round_field and not _is_other_field(expected_distance, fovea_distance):
        weight = STANDARD_FIELD_PROBABILITY if fovea_distance else STANDARD_FIELD_PROBABILITY_WITHOUT_FOVEA
        standard_density, other_density = (
            _compute_density(distances, STANDARD_FIELD_DISTANCE_PX, deviation, FIELD_DEGREES_OF_FREEDOM)
            for deviation in (STANDARD_FIELD_DEVIATION, OTHER_FIELD_DEVIATION)
        )
        posterior *= weight * standard_density + (1 - weight) * other_density
        adjustment = np.average(_LOG_OFFSETS, weights=posterior) - log_offset
        log_offset += np.clip(adjustment, -MAX_FIELD_ADJUSTMENT, MAX_FIELD_ADJUSTMENT)
    return float(observations[0][0] * np.exp(log_offset))


def suggests_wide_field(expected_distance: float) -> bool:
    """Return whether a disc with `expected_distance` is too small for an average eye in a standard field."""
    return bool(np.log(STANDARD_FIELD_DISTANCE_PX / expected_distance) > MIN_OTHER_FIELD_DIFFERENCE)


def _is_other_field(expected_distance: float | None, fovea_distance: float | None) -> bool:
    """Return whether both distances indicate a wider field than the standard one, or both a narrower one."""
    if not (expected_distance and fovea_distance):
        return False
    differences = np.log(np.array([expected_distance, fovea_distance]) / STANDARD_FIELD_DISTANCE_PX)
    return bool(max(differences.min(), -differences.max()) > MIN_OTHER_FIELD_DIFFERENCE)


def _compute_density(distances: Array, median: float, deviation: float, degrees_of_freedom: int) -> Array:
    """Return the Student's t density of log(`distances`), up to a factor of `degrees_of_freedom` alone."""
    scores = np.log(distances / median) / deviation
    return np.asarray((1 + scores**2 / degrees_of_freedom) ** (-(degrees_of_freedom + 1) / 2) / deviation)
