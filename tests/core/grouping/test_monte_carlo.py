"""Tests of the simulated kernels against analytic and Fourier solutions."""

from dataclasses import replace

import numpy as np
import pytest

from retina_core.grouping.fourier import compute_resolvent
from retina_core.grouping.monte_carlo import RandomWalk, simulate_kernel


@pytest.mark.parametrize(
    ("decay", "sigma", "steps"), [(0.05, 0.06, 150), (0.03, 0.15, 250), (0.0024, 0.0583, 2000)]
)
def test_simulate_kernel_matches_fourier_resolvent(decay, sigma, steps):
    expected_table = compute_resolvent(decay, sigma**2 / 2, radius=30, orientation_count=16, blur=1).table
    simulated_table = (
        simulate_kernel(RandomWalk(steps, sigma, decay=decay, path_count=8000), 30, 30, 16)
        .apply_blur(1, 0)
        .table
    )
    assert (
        np.abs(simulated_table / simulated_table.sum() - expected_table).sum() / np.abs(expected_table).sum()
        < 0.1
    )


def test_simulate_kernel_has_theoretical_angle_variance():
    """After s steps the variance of θ is σ² s in the direction process, and σ₀² s³ / 3 in the 5D one."""
    angles = np.fft.fftfreq(180) * np.pi
    for walk, variance in (
        (RandomWalk(30, 0.03), 0.03**2 * 20),
        (RandomWalk(30, 0, 0.002), 0.002**2 * 20**3 / 3),
    ):
        weights = (
            simulate_kernel(replace(walk, path_count=8000), 30, 10, 180).table[0, :, 30 + 20].sum(axis=0)
        )
        assert np.average(angles**2, weights=weights) == pytest.approx(variance, rel=0.1)


def test_simulate_kernel_is_determined_by_seed():
    table, same_seed_table, other_seed_table = (
        simulate_kernel(RandomWalk(10, 0.1, path_count=500, seed=seed), 10, 5, 8).table for seed in (0, 0, 1)
    )
    assert np.array_equal(table, same_seed_table)
    assert not np.array_equal(table, other_seed_table)
