"""Tests of the inference of the eye and of an inverted image."""

import pytest

from retina_core.anatomy.laterality import CAMERA_INVERSION_PRIOR, LENS_INVERSION_PRIOR, infer_laterality
from tests.support.anatomy import make_left_eye_anatomy


@pytest.mark.parametrize(
    ("tilt_degrees", "stated_eye", "expected"),
    [
        (8, None, ("left", False, False)),
        (0, None, ("left", False, False)),
        (-2.8, None, (None, False, False)),
        (-8, None, ("right", False, True)),
        (70, None, (None, False, False)),
        (8, "right", ("right", True, False)),
        (-1, "right", ("right", False, True)),
        (-8, "right", ("right", False, True)),
        (-8, "left", ("left", False, False)),
    ],
)
def test_infer_laterality_uses_tilt_without_overruling_stated_eye(tilt_degrees, stated_eye, expected):
    laterality = infer_laterality(
        make_left_eye_anatomy(tilt_degrees),
        stated_eye,
        is_gradable=True,
        inversion_prior=CAMERA_INVERSION_PRIOR,
    )
    assert (laterality.eye, laterality.has_conflict, laterality.is_inverted) == expected


@pytest.mark.parametrize(
    ("prior", "tilt_degrees", "expected"), [(LENS_INVERSION_PRIOR, 0, None), (0, -8, "left")]
)
def test_infer_laterality_applies_device_prior(prior, tilt_degrees, expected):
    anatomy = make_left_eye_anatomy(tilt_degrees)
    assert infer_laterality(anatomy, None, is_gradable=True, inversion_prior=prior).eye == expected
