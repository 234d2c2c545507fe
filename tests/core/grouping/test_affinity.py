"""Tests of the geometric properties of the pairwise affinity."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from retina_core.grouping.affinity import Elements, KernelName, compute_pair_affinity
from retina_core.grouping.fourier import compute_resolvent
from retina_core.models.registry import load_model

parametrize_kernels = pytest.mark.parametrize("kernel", get_args(KernelName))


def make_elements(x, y=0, angles=0, curvatures=0, intensities=0.5):
    x, y, *features = np.broadcast_arrays(np.atleast_1d(x), y, angles, curvatures, intensities)
    return Elements(np.column_stack([x, y]), *features)


def make_random_elements(seed, count=400):
    rng = np.random.default_rng(seed)
    return make_elements(
        *rng.uniform(0, 49, (2, count)), *rng.uniform((0, -0.04, 0), (np.pi, 0.04, 1), (count, 3)).T
    )


def compute_affinity_from_origin(kernel, second_elements, **features):
    return compute_pair_affinity(
        kernel, make_elements(np.zeros(len(second_elements)), **features), second_elements, load_model
    )


@parametrize_kernels
def test_pair_affinity_is_symmetric_and_positive(kernel):
    first_elements, second_elements = make_random_elements(0), make_random_elements(1)
    affinity = compute_pair_affinity(kernel, first_elements, second_elements, load_model)
    assert affinity == pytest.approx(
        compute_pair_affinity(kernel, second_elements, first_elements, load_model)
    )
    assert 0 < affinity.min() < affinity.max() < 1.1


@parametrize_kernels
def test_pair_affinity_is_invariant_to_rigid_motion_and_reversal(kernel):
    def transform_elements(elements, half_turns):
        x, y = elements.points.T
        positions = (x + 1j * y) * np.exp(0.7j) + 100
        angles, curvatures = (
            elements.angles + 0.7 + np.pi * half_turns,
            elements.curvatures * (-1) ** half_turns,
        )
        return make_elements(positions.real, positions.imag, angles, curvatures, elements.intensities)

    first_elements, second_elements = make_random_elements(2), make_random_elements(3)
    expected = compute_pair_affinity(kernel, first_elements, second_elements, load_model)
    assert compute_pair_affinity(
        kernel, transform_elements(first_elements, 1), transform_elements(second_elements, 0), load_model
    ) == pytest.approx(expected, rel=0.1, abs=0.005)


@parametrize_kernels
def test_pair_affinity_is_one_for_collinear_elements(kernel):
    assert compute_affinity_from_origin(kernel, make_elements(np.arange(3, 71))) == pytest.approx(1, abs=0.01)


@parametrize_kernels
@pytest.mark.parametrize("distance", [5, 20, 60])
def test_pair_affinity_decreases_with_angle_offset_and_intensity_difference(kernel, distance):
    steps = np.linspace(0, 1, 6)
    rotated, shifted = (
        make_elements(distance, angles=0.8 * steps),
        make_elements(distance, y=0.4 * distance * steps),
    )
    for second_elements in (rotated, shifted, make_elements(distance, intensities=0.5 + steps / 2)):
        assert (np.diff(compute_affinity_from_origin(kernel, second_elements)) < 0).all()


@pytest.mark.parametrize("curvature", [0.04, -0.04])
def test_pair_affinity_5d_exceeds_4d_at_high_curvature(curvature):
    angles = curvature * np.array([20, 35, 50])
    on_circle = make_elements(np.sin(angles) / curvature, (1 - np.cos(angles)) / curvature, angles, curvature)
    assert compute_affinity_from_origin("5d", on_circle, curvatures=curvature).min() > 0.7
    assert compute_affinity_from_origin("4d", on_circle, curvatures=curvature).max() < 0.2
    assert (
        compute_affinity_from_origin(
            "5d", replace(on_circle, curvatures=-on_circle.curvatures), curvatures=-curvature
        ).max()
        < 0.02
    )


def test_kernel_functions_reject_invalid_arguments():
    with pytest.raises(ValueError, match="finite"):
        make_elements(1, angles=np.nan)
    with pytest.raises(ValueError, match="points must have shape"):
        Elements(np.zeros((2, 2)), *np.zeros((3, 3)))
    with pytest.raises(ValueError, match="equal lengths, got 2 and 1"):
        compute_pair_affinity("4d", make_elements([1, 2]), make_elements(1), load_model)
    with pytest.raises(ValueError, match="one of"):
        compute_affinity_from_origin("3d", make_elements(1))
    with pytest.raises(ValueError, match="positive"):
        compute_resolvent(0, 0.001, 10, 8)
