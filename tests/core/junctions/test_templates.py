"""Tests of the circular templates."""

import numpy as np
import pytest

from retina_core.imaging.grid import GRID_SIZE
from retina_core.junctions.templates import Skeleton
from retina_core.lifting.resampling import ResampledImage


def test_compute_template_distinguishes_crossing_from_parallel_vessels():
    vessel_probability = np.zeros((GRID_SIZE, GRID_SIZE), np.float32)
    vessel_probability[199:202] = vessel_probability[:, 199:202] = vessel_probability[
        595:598
    ] = vessel_probability[603:606] = 1
    skeleton = Skeleton.from_probability(
        ResampledImage(vessel_probability, vessel_probability >= 0), vessel_probability
    )
    crossing, parallel = skeleton.compute_template(np.array([[200, 200], [600, 600]]), radius_microns=150)
    assert crossing == pytest.approx([2 * np.pi * 6 / 4, 0, 4, 0], abs=0.01)
    assert parallel[[2, 3]] == pytest.approx([4, 4], abs=0.01)
