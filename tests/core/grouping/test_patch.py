"""Tests of patch extraction and grouping on synthetic vessels."""

import numpy as np
import pytest

from retina_core.evaluation.patch_grouping import is_grouped
from retina_core.grouping.patch import PatchSource
from retina_core.grouping.perceptual import FOR_PICTURES
from retina_core.grouping.windows import Window
from tests.support.grouping_phantoms import integrate_curve, render_points

parametrize_methods = pytest.mark.parametrize("method", FOR_PICTURES.values(), ids=FOR_PICTURES)


def render_vessel(degrees, curvature=0.0):
    return render_points(
        integrate_curve(np.full(161, curvature), (50, 50, np.radians(degrees)), anchor_index=80)[:, :2],
        101,
        1.2,
    )


def make_patch_source(image, vessel):
    noise = np.random.default_rng(0).normal(0, 0.02, image.shape)
    return PatchSource(image + noise, image / 2, vessel)


@pytest.mark.parametrize("name", ["4d", "5d"])
@pytest.mark.parametrize("degrees", [0, 35, 110])
def test_group_separates_crossing_vessels(name, degrees):
    vein, artery = render_vessel(degrees, 0.005), render_vessel(degrees + 80)
    patch = make_patch_source(np.maximum(vein, 0.7 * artery), np.maximum(vein, artery)).patch(Window(50, 50))
    label_image = patch.paint(FOR_PICTURES[name].group(patch.elements).labels)
    assert is_grouped([label_image[vessel[25:76, 25:76] > 0.8] for vessel in (vein, artery)])


@parametrize_methods
def test_group_bridges_gap_and_separates_parallel_vessel(method):
    upper, lower = np.roll(render_vessel(0), -12, axis=0), np.roll(render_vessel(0), 12, axis=0) * 0.7
    vessel = np.maximum(upper, lower / 0.7)
    vessel[:50, 49:52] = 0
    patch = make_patch_source(upper + lower, vessel).patch(Window(50, 50))
    label_image = patch.paint(method.group(patch.elements).labels)
    assert is_grouped([label_image[13], label_image[37]])


def test_patch_mask_includes_low_probability_vessel():
    line = render_vessel(20)
    assert make_patch_source(line, 0.35 * line).patch(Window(50, 50)).mask[line[25:76, 25:76] > 0.8].all()


@parametrize_methods
def test_group_assigns_no_labels_in_empty_patch(method):
    patch = make_patch_source(np.zeros((60, 60)), np.random.default_rng(0).uniform(0, 0.05, (60, 60))).patch(
        Window(30, 30)
    )
    assert (patch.paint(method.group(patch.elements).labels) == -1).all()


def test_patch_clips_window_at_border_and_rejects_window_outside():
    source = make_patch_source(render_vessel(45), render_vessel(45))
    patch = source.patch(Window(5, 10))
    assert patch.mask.shape == (36, 31)
    assert np.median(patch.elements.angles) == pytest.approx(np.pi / 4, abs=0.05)
    with pytest.raises(ValueError, match="outside"):
        source.patch(Window(-80, 10))
