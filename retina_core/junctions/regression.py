"""Location regression: junctions as minima of a kNN distance estimate (Proc. SPIE 7965, 796507)."""

import numpy as np
from scipy.special import expit

from retina_core.junctions.non_max_suppression import suppress_non_maxima
from retina_core.junctions.peaks import Junctions
from retina_core.junctions.regression_features import CentrelinePixels
from retina_core.lifting.resampling import ResampledImage, microns_to_pixels
from retina_core.models.registry import Model
from retina_core.utils.typing import Array

SMOOTHING_MICRONS = 50
SUPPRESSION_RADIUS_MICRONS = 200
JUNCTION_TYPE_RADIUS_MICRONS = 115


def find_by_regression(resampled: ResampledImage, model: Model, vessel_probability: Array) -> Junctions:
    """Detect junctions on the skeleton of `vessel_probability`, a working-grid probability map."""
    centreline_pixels = CentrelinePixels.from_image(resampled, vessel_probability)
    if not len(centreline_pixels.points):
        return Junctions(centreline_pixels.points, np.empty(0))
    outputs = [model.run(batch) for batch in centreline_pixels.iterate_batches()]
    distance, crossing = (
        np.concatenate([output[name] for output in outputs]) for name in ("distance", "crossing")
    )
    points = centreline_pixels.points[
        find_local_minima(centreline_pixels, distance, model.card.settings["threshold_microns"])
    ]
    return Junctions(
        resampled.points_to_grid(points),
        expit(centreline_pixels.pool_neighbourhood(crossing, points, JUNCTION_TYPE_RADIUS_MICRONS)),
    )


def find_local_minima(
    centreline_pixels: CentrelinePixels, distances: Array, max_distance_microns: float
) -> Array:
    """Return the indices of the local minima of the smoothed `distances` below `max_distance_microns`."""
    smoothed = centreline_pixels.pool_neighbourhood(distances, centreline_pixels.points, SMOOTHING_MICRONS)
    return suppress_non_maxima(
        centreline_pixels.points,
        -smoothed,
        microns_to_pixels(SUPPRESSION_RADIUS_MICRONS),
        -max_distance_microns,
    )
