"""Tests of the tortuosity metrics on phantoms."""

import cv2
import numpy as np
import pytest

from retina_core.biomarkers import tortuosity
from retina_core.geometry import curves
from retina_core.trees.tree import list_vessels
from tests.support.vessel_phantoms import trace_strokes


@pytest.mark.parametrize("degrees", [0, 22, 37, 45])
@pytest.mark.parametrize(("amplitude", "wavelength"), [(0, 100), (6, 100), (15, 120), (10, 60)])
def test_arc_chord_ratio_is_within_half_a_percent(amplitude, wavelength, degrees):
    x = np.linspace(-200, 200, 4000)
    rotation = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    wave = np.column_stack([x, amplitude * np.sin(2 * np.pi * x / wavelength)]) @ rotation.T + 220
    (vessel,) = list_vessels(trace_strokes(440, [(wave, 6)]))
    expected = tortuosity.compute_arc_chord_ratios(curves.resample_curve(wave), 120).mean()
    assert tortuosity.compute_arc_chord_ratios(vessel.points, 120).mean() == pytest.approx(
        expected, rel=0.005
    )


def test_circular_arc_has_constant_curvature_and_zero_tortuosity_density():
    angles = np.linspace(0, np.pi, 600)
    arc = 110 + 80 * np.column_stack([np.cos(angles), np.sin(angles)])
    (vessel,) = list_vessels(trace_strokes(220, [(arc, 5)]))
    assert np.abs(tortuosity.compute_curvature(vessel.points, 16)).mean() == pytest.approx(1 / 80, rel=0.03)
    assert tortuosity.compute_arc_chord_ratios(vessel.points, 160).mean() == pytest.approx(
        1 / np.sin(1), rel=0.005
    )
    assert tortuosity.compute_tortuosity_density(vessel.points, 16) == 0


def test_tortuosity_density_matches_alternating_half_circles():
    angles = np.linspace(np.pi, 0, 400, endpoint=False)
    curve = np.vstack(
        [np.column_stack([80 * k + 40 * np.cos(angles), (-1) ** k * 40 * np.sin(angles)]) for k in range(4)]
    )
    expected = 3 / 4 * 4 * (np.pi / 2 - 1) / (160 * np.pi)
    assert tortuosity.compute_tortuosity_density(curves.resample_curve(curve), 8) == pytest.approx(
        expected, rel=0.03
    )
