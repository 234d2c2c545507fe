"""Tests of the bifurcation geometry on phantoms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retina_core.biomarkers.bifurcations import (
    BifurcationGeometry,
    compute_junction_exponent,
    measure_bifurcations,
)
from tests.support.vessel_phantoms import make_ray, trace_strokes


def test_measure_bifurcations_is_within_5_percent_and_3_degrees():
    rng = np.random.default_rng(0)
    width_errors, angle_errors = [], []
    for seed in range(60):
        d0 = rng.uniform(6, 20)
        d1, d2 = d0 * rng.uniform(0.78, 0.92), max(3, d0 * rng.uniform(0.35, 0.68))
        heading, sign = rng.uniform(0, 360), rng.choice([-1, 1])
        theta1, theta2 = rng.uniform(15, 40), rng.uniform(35, 75)
        centre = 120 + rng.uniform(-1, 1, 2)
        arms = [(180, d0), (sign * theta1, d1), (-sign * theta2, d2)]
        strokes = [(make_ray(centre, heading + angle, 100), width) for angle, width in arms]
        trees = trace_strokes(240, strokes, blur=rng.uniform(0.5, 1.5), noise=rng.uniform(1, 4), seed=seed)
        (geometry,) = measure_bifurcations(trees, centre[None])
        width_errors.append(np.divide([geometry.d0, geometry.d1, geometry.d2], [d0, d1, d2]) - 1)
        angle_errors.append(
            [
                geometry.shape_metrics["theta"] - theta1 - theta2,
                geometry.theta1 - theta1,
                geometry.theta2 - theta2,
            ]
        )
    assert (np.median(np.abs(width_errors), axis=0) < 0.05).all()
    assert (np.median(np.abs(angle_errors), axis=0) < 3).all()


def test_shape_metrics_match_formulas():
    metrics = BifurcationGeometry(
        np.zeros(2), None, 1, 1, d0=10, d1=8, d2=6, theta1=30, theta2=45
    ).shape_metrics
    assert metrics == pytest.approx(
        {"theta": 75, "theta1": 30, "theta2": 45, "lambda": 0.75, "alpha": 0.5625}
        | {"lambda1": 0.8, "lambda2": 0.6, "gamma": 1, "chi": 2, "rho": 0.272 ** (1 / 3)}
    )
    wide_daughter_metrics = BifurcationGeometry(
        np.zeros(2), None, 1, 1, d0=10, d1=10, d2=5, theta1=0, theta2=80
    ).shape_metrics
    assert wide_daughter_metrics["chi"] is None
    assert wide_daughter_metrics["rho"] == pytest.approx(-0.5)


@settings(derandomize=True, deadline=None)
@given(st.floats(0.05, 0.9999), st.floats(0.05, 0.9999))
def test_junction_exponent_solves_equation(d1, d2):
    chi = compute_junction_exponent(1, d1, d2)
    assert d1**chi + d2**chi == pytest.approx(1)


def test_measure_bifurcations_is_empty_without_vessels():
    assert measure_bifurcations(trace_strokes(64, []), np.array([[30.0, 30.0]])) == []
