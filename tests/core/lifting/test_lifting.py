"""Tests of the mathematical properties of orientation scores."""

import numpy as np
import pytest
from scipy import fft, ndimage

from retina_core.lifting import (
    SECOND_ORDER_JET,
    CakeWavelets,
    OrientationScore,
    derivative,
    iterate_derivative_layers,
    lift,
    normalise,
)

DOUBLE_SIDED, SINGLE_SIDED = CakeWavelets(18), CakeWavelets(24, single_sided=True)
Y, X = np.mgrid[-48:49, -48:49]
CENTRE_CROP = np.s_[..., 36:61, 36:61]


def make_band_limited_noise(seed, cutoff=0.25):
    """Return noise band-limited to `cutoff` cycles per pixel, also under symmetric padding."""
    frequencies = np.arange(len(X)) / (2 * len(X))
    passband = np.hypot(frequencies, frequencies[:, None]) < cutoff
    return fft.idctn(np.random.default_rng(seed).normal(size=X.shape) * passband, norm="ortho")


def render_line(degrees, is_half_line=False):
    rotated_coordinates = (X + 1j * Y) * np.exp(-1j * np.radians(degrees))
    return np.exp(-(rotated_coordinates.imag**2) / 3) * ((rotated_coordinates.real >= 0) | (not is_half_line))


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def find_peak_degrees(score, count):
    layers, _ = score.peaks(count + 1, threshold=0.5 * score.values[:, 48, 48].max())
    return sorted(round(np.degrees(score.angles[layer])) for layer in layers[:, 48, 48] if layer >= 0)


@pytest.mark.parametrize("wavelets", [DOUBLE_SIDED, SINGLE_SIDED, CakeWavelets(5, taper=4), CakeWavelets(2)])
@pytest.mark.parametrize("mean", [0, 3])
def test_inverse_reconstructs_band_limited_image(wavelets, mean):
    image = make_band_limited_noise(wavelets.orientations)[:, ::-1] + mean
    score = lift(image, wavelets)
    assert score.values.dtype == np.float32
    assert compute_relative_error(score.inverse(), image) < 0.01


@pytest.mark.parametrize(
    ("wavelets", "layers"), [(DOUBLE_SIDED, 1), (DOUBLE_SIDED, 4), (SINGLE_SIDED, 2), (SINGLE_SIDED, 15)]
)
def test_lift_is_rotation_equivariant(wavelets, layers):
    def rotate_image(values):  # from x towards y, which on a screen is clockwise
        return ndimage.rotate(values, -np.degrees(wavelets.angles[layers]), axes=(-1, -2), reshape=False)

    image = make_band_limited_noise(layers, cutoff=0.15)
    expected = np.roll(rotate_image(lift(image, wavelets).values), layers, axis=0)
    assert (
        compute_relative_error(lift(rotate_image(image), wavelets).values[CENTRE_CROP], expected[CENTRE_CROP])
        < 0.02
    )


def test_lift_opposite_single_sided_layers_sum_to_double_sided_layer():
    image = make_band_limited_noise(0)
    forward, backward = np.split(lift(image, SINGLE_SIDED).values, 2)
    assert compute_relative_error(forward + backward, lift(image, CakeWavelets(12)).values) < 1e-4


@pytest.mark.parametrize(("axis_name", "expected", "sign"), [("xi", "eta", 1), ("eta", "xi", -1)])
def test_derivative_satisfies_commutation_relations(axis_name, expected, sign):
    def differentiate_score(score, name, angular_sigma=0):
        return OrientationScore(derivative(score, name, 1.5, angular_sigma), full_circle=True)

    score = differentiate_score(
        lift(make_band_limited_noise(1, cutoff=0.15), SINGLE_SIDED), "", angular_sigma=0.3
    )
    theta_last, theta_first = (
        differentiate_score(differentiate_score(score, axis_name), "theta"),
        differentiate_score(differentiate_score(score, "theta"), axis_name),
    )
    commutator = theta_last.values - theta_first.values
    assert (
        compute_relative_error(
            commutator[CENTRE_CROP],
            sign * differentiate_score(differentiate_score(score, ""), expected).values[CENTRE_CROP],
        )
        < 0.01
    )
    combined_derivative = derivative(score, f"theta {axis_name}", 1.5 * np.sqrt(2))
    assert compute_relative_error(combined_derivative[CENTRE_CROP], theta_last.values[CENTRE_CROP]) < 0.01


def test_derivative_layers_match_analytic_jet_of_polynomial():
    theta = SINGLE_SIDED.angles[:, None, None]
    xi, eta = X * np.cos(theta) + Y * np.sin(theta), Y * np.cos(theta) - X * np.sin(theta)
    ones = np.ones_like(xi)
    expected = {
        **{"xi": eta, "eta": xi, "theta": eta**2 - xi**2},
        **{"xi xi": 0 * ones, "eta eta": 0 * ones, "xi eta": ones, "theta theta": -4 * xi * eta},
        **{"theta xi": -xi, "xi theta": -2 * xi, "theta eta": eta, "eta theta": 2 * eta},
    }
    layers = iterate_derivative_layers(
        OrientationScore(xi * eta, full_circle=True), SECOND_ORDER_JET, sigma=2
    )
    for name, actual in zip(SECOND_ORDER_JET, np.stack(list(layers), axis=1), strict=True):
        np.testing.assert_allclose(actual[CENTRE_CROP], expected[name][CENTRE_CROP], atol=0.01, err_msg=name)


@pytest.mark.parametrize("degrees", [(0, 90), (20, 80), (100, 140), (10, 160)])
def test_peaks_separate_crossing_lines(degrees):
    assert find_peak_degrees(lift(np.maximum(*map(render_line, degrees))), 2) == list(degrees)


def test_peaks_of_single_sided_score_match_bifurcation_arms():
    bifurcation = np.max([render_line(degrees, is_half_line=True) for degrees in (30, 105, 240)], axis=0)
    assert find_peak_degrees(lift(bifurcation, SINGLE_SIDED), 3) == [30, 105, 240]


def test_lift_gives_imaginary_edge_and_real_ridge_responses():
    on_ridge, on_edge = (lift(image, edges=True).values[0, 48, 48] for image in (render_line(0), np.sign(Y)))
    assert abs(on_ridge.imag) < 0.01 * on_ridge.real
    assert abs(on_edge.real) < 0.01 * abs(on_edge.imag)


def test_peaks_are_sorted_periodic_and_separated():
    column = np.array([5, 1, 4, 1, 0, 0, 3, 3, 0, 0, 1, 2], float)[:, None, None]
    score = OrientationScore(column, full_circle=True)
    assert [part.ravel().tolist() for part in score.peaks(4)] == [[0, 2, 6, -1], [5, 4, 3, 0]]
    assert score.peaks(2, min_separation=np.pi / 3)[0].ravel().tolist() == [0, 6]
    assert score.peaks(2, threshold=4)[0].ravel().tolist() == [0, -1]


def test_enhanced_increases_signal_to_noise_ratio():
    def compute_snr(image):
        return image[48].mean() / image[np.abs(Y) > 15].std()

    noisy = render_line(0) + 0.5 * make_band_limited_noise(2)
    mild, strong = (lift(noisy, edges=True).enhanced(gamma).inverse() for gamma in (1.5, 2))
    assert compute_snr(strong) > 1.25 * compute_snr(mild) > 1.25**2 * compute_snr(noisy)


def test_normalise_corrects_illumination_and_ignores_masked_pixels():
    fov_mask = np.hypot(X, Y) < 46
    unevenly_illuminated = (1 + 0.05 * make_band_limited_noise(3) - 0.4 * render_line(0)) * (100 + X)
    normalized = normalise(np.where(fov_mask, unevenly_illuminated, 255), span=8, fov_mask=fov_mask)
    np.testing.assert_allclose(
        normalized, normalise(unevenly_illuminated * fov_mask, span=8, fov_mask=fov_mask), atol=1e-4
    )
    assert normalized[48, 15:35].mean() == pytest.approx(normalized[48, 62:82].mean(), rel=0.25)
    assert normalized[48, 15:82].mean() < -5
    assert np.abs(normalise(np.full((40, 60), 7), span=8)).max() < 0.01


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: lift(np.zeros((9, 9, 3))), "two-dimensional"),
        (lambda: lift(np.full((9, 9), np.nan)), "finite"),
        (lambda: CakeWavelets(9, single_sided=True), "even"),
        (lambda: CakeWavelets(1), "at least two"),
        (lambda: derivative(lift(render_line(0)), "x", 1), "xi, eta or theta"),
        (lambda: derivative(lift(render_line(0)), "xi", 0), "at least 0.5 px"),
    ],
)
def test_lifting_functions_reject_invalid_arguments(invalid_call, message):
    with pytest.raises(ValueError, match=message):
        invalid_call()
