"""Tests of orientation and curvature estimation on synthetic lines."""

import numpy as np
import pytest

from retina_core.grouping.curvature import compute_curvature
from retina_core.grouping.elements import compute_dominant_angles
from retina_core.lifting import lift

Y, X = np.mgrid[-90:91, -90:91]


def measure_line(distance, width, background=0):
    """Return the points, angles, curvatures and confidences on the zero level set of `distance`."""
    score = lift(np.exp(-((distance / width) ** 2) / 2) + background)
    points = np.argwhere(np.abs(distance) < 0.5)[:, ::-1]
    angles = compute_dominant_angles(score, points)
    return points - 90, angles, *compute_curvature(score, points, angles)


def compute_circle_errors(radius, width, background=0):
    points, angles, curvatures, _ = measure_line(np.hypot(X, Y) - radius, width, background)
    # The curvature is positive where the centre lies on the y side of the direction of travel.
    expected_signs = np.sign(np.sin(angles) * points[:, 0] - np.cos(angles) * points[:, 1])
    return np.abs(curvatures * expected_signs * radius - 1)


@pytest.mark.parametrize("radius", [10, 20, 40, 70])
@pytest.mark.parametrize("width", [0.8, 1.5, 2.5])
def test_compute_curvature_recovers_signed_circle_curvature(radius, width):
    assert compute_circle_errors(radius, width).max() < 0.1


def test_compute_curvature_tolerates_noise_and_crossing_line():
    background = 0.6 * np.exp(-(Y**2) / 3) + np.random.default_rng(0).normal(0, 0.05, X.shape)
    assert np.median(compute_circle_errors(30, 1.2, background)) < 0.1


@pytest.mark.parametrize("degrees", [0, 24, 93, 177])
def test_compute_curvature_is_zero_on_straight_line(degrees):
    angle = np.radians(degrees)
    points, angles, curvatures, confidences = measure_line(Y * np.cos(angle) - X * np.sin(angle), 1.5)
    is_interior = np.hypot(*points.T) < 50
    assert np.abs(np.sin(angles - angle))[is_interior].max() < np.radians(1.5)
    assert np.abs(curvatures[is_interior]).max() < 0.002
    assert confidences[is_interior].min() > 0
