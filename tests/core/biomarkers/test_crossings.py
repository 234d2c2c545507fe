"""Tests of the crossing biomarkers on phantoms."""

import numpy as np
import pytest

from retina_core.biomarkers.crossings import measure_crossings
from retina_core.result import Missing
from tests.support.vessel_phantoms import make_ray, trace_strokes


@pytest.mark.parametrize("angle", [45, 70, 90])
@pytest.mark.parametrize("width_ratio", [1, 0.7])
def test_measure_crossings_recovers_angle_and_vein_narrowing(angle, width_ratio):
    centre = np.array([120.0, 120.0])
    artery = [(make_ray(centre, 10 + angle + offset, 110), 7) for offset in (0, 180)]
    vein = [(make_ray(centre, 10 + offset, 30), 10 * width_ratio) for offset in (0, 180)]
    vein += [(make_ray(make_ray(centre, 10 + offset, 30)[1], 10 + offset, 80), 10) for offset in (0, 180)]
    trees = trace_strokes(240, artery, vein, crossings=centre)
    assert sorted(tree.vessel_type for tree in trees) == ["artery", "vein"]
    values = measure_crossings(trees, centre[None])
    assert values["crossing_angle"] == pytest.approx(angle, abs=4)
    assert values["crossing_vein_ratio"] == pytest.approx(width_ratio, abs=0.06)


def test_measure_crossings_is_missing_without_vessels():
    values = measure_crossings(trace_strokes(64, []), np.array([[30.0, 30.0]]))
    assert isinstance(values["crossing_angle"], Missing)
