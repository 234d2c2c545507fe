"""Tests of the validation of a file's scale."""

import pytest

from retina_core.anatomy.landmarks import Anatomy
from retina_core.anatomy.scale import find_scale_conflict
from retina_core.imaging.grid import Grid
from retina_core.result import Scale
from tests.support.anatomy import make_left_eye_anatomy

GRID = Grid(0, 0, 1024, (1024, 1024))


@pytest.mark.parametrize(
    ("microns_per_pixel", "source", "has_conflict"),
    [
        (10, "dicom", False),
        (14.5, "vol", False),
        (25, "dicom", True),
        (6, "dicom", True),
        (25, "given", False),
    ],
)
def test_find_scale_conflict_compares_with_landmarks(microns_per_pixel, source, has_conflict):
    scale = Scale(microns_per_pixel=microns_per_pixel, source=source)
    assert bool(find_scale_conflict(scale, make_left_eye_anatomy(), GRID)) == has_conflict


def test_find_scale_conflict_without_landmarks_checks_field_width():
    anatomy = Anatomy(None, None)
    assert find_scale_conflict(Scale(microns_per_pixel=12, source="dicom"), anatomy, GRID) is None
    assert "51.2 mm" in find_scale_conflict(Scale(microns_per_pixel=50, source="dicom"), anatomy, GRID)
