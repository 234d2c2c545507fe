"""Tests of co-occurrence counting (thesis Algorithm 2) and the bundled kernel."""

import numpy as np
import pytest
from scipy import ndimage

from retina_core.grouping.cooccurrence import MAX_DISTANCE_PX, count_cooccurrences, load_learned_kernel
from retina_core.grouping.fourier import fit_resolvent
from retina_core.models.registry import load_model
from tests.support.grouping_phantoms import integrate_curve, render_points


def compute_histograms(*curves):
    """Return the histogram of all `curves` combined, followed by one per curve."""
    images = [render_points(curve[:, :2], 160) for curve in curves]
    combined_image = np.max(images, axis=0)
    return count_cooccurrences(combined_image, [image > 0.3 for image in (combined_image, *images)])


def make_centred_curve(degrees, curvature=0.0):
    return integrate_curve(np.full(121, curvature), (80, 80, np.radians(degrees)), anchor_index=60)


@pytest.mark.parametrize("degrees", [0, 25, 70, 130])
def test_count_cooccurrences_maps_straight_line_to_axis(degrees):
    counts = compute_histograms(make_centred_curve(degrees))[0]
    assert counts[MAX_DISTANCE_PX - 2 : MAX_DISTANCE_PX + 3, :, 0].sum() > 0.95 * counts.sum()


def test_count_cooccurrences_is_rotation_invariant():
    histograms = [
        compute_histograms(make_centred_curve(rotation, 0.01), make_centred_curve(rotation + 50))[0]
        for rotation in (0, 33)
    ]
    expected, actual = (
        ndimage.gaussian_filter(histogram / histogram.sum(), (3, 3, 1), mode="wrap")
        for histogram in histograms
    )
    assert np.abs(expected - actual).sum() < 0.25


def test_count_cooccurrences_excludes_pairs_across_masks():
    all_pairs, artery, vein = compute_histograms(make_centred_curve(10), make_centred_curve(100))
    perpendicular_fractions = [counts[..., 8].sum() / counts.sum() for counts in (all_pairs, artery + vein)]
    assert perpendicular_fractions[0] > 0.4
    assert perpendicular_fractions[1] < 0.1


@pytest.mark.parametrize(("by_vessel_type", "background"), [(True, False), (False, True)])
def test_fit_resolvent_approximates_learned_kernel(by_vessel_type, background):
    kernel = load_learned_kernel(load_model("cooccurrence"), by_vessel_type=by_vessel_type)
    fit = fit_resolvent(kernel, background=background)
    assert kernel.table.sum() == pytest.approx(1, abs=1e-3)
    assert fit.error <= fit.uniform_error / 2
