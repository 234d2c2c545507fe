import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from retina_core.geometry import curves

POINT_COUNTS = [2, 40, 3, 15, 29, 1]


@pytest.mark.parametrize("function", [curves.smooth_curve, curves.compute_tangents])
def test_concatenated_curves_are_independent(function):
    rng = np.random.default_rng(0)
    point_arrays = [rng.normal(size=(count, 2)).cumsum(axis=0) for count in POINT_COUNTS]
    expected = np.concatenate([function(points) for points in point_arrays])
    assert function(np.concatenate(point_arrays), POINT_COUNTS) == pytest.approx(expected)


@pytest.mark.parametrize("point_count", [15, 29, 40])
def test_smooth_curve_keeps_endpoints(point_count):
    points = np.random.default_rng(0).normal(size=(point_count, 2))
    assert curves.smooth_curve(points)[[0, -1]] == pytest.approx(points[[0, -1]])


@pytest.mark.parametrize("point_count", [0, 1, 1024, 40_000])
def test_sample_bilinear_matches_scipy(point_count):
    rng = np.random.default_rng(0)
    image = rng.random((30, 30), np.float32)
    x, y = rng.uniform(-3, 33, (2, point_count)).astype(np.float32)
    expected = map_coordinates(image, [y, x], order=1, cval=np.nan)
    np.testing.assert_allclose(curves.sample_bilinear(image, x, y), expected, atol=1e-5)
