"""Tests of the comparison of vessel signatures."""

import numpy as np
import pytest

from retina_core.signature import (
    ANGLE_COUNT,
    MIN_SAME_EYE_SIMILARITY,
    RING_COUNT,
    compute_signature_similarity,
    encode_signature,
    is_same_eye,
)
from tests.support.results import make_gradable_result

ALL_CELLS = np.ones((ANGLE_COUNT, RING_COUNT), bool)


def make_pattern(seed):
    return np.random.default_rng(seed).random(ALL_CELLS.shape) < 0.2


def make_signature(vessels, readable=ALL_CELLS):
    return encode_signature(*(np.packbits(bits, bitorder="little").tobytes() for bits in (vessels, readable)))


@pytest.mark.parametrize("angle_shift", [0, 7, ANGLE_COUNT // 2])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("ring_shift", [-3, 0, 2])
def test_compute_signature_similarity_is_invariant(angle_shift, direction, ring_shift):
    transformed = np.roll(make_pattern(0)[::direction], (angle_shift, ring_shift), axis=(0, 1))
    similarity = compute_signature_similarity(make_signature(make_pattern(0)), make_signature(transformed))
    assert similarity == pytest.approx(1)


def test_compute_signature_similarity_separates_unrelated_patterns():
    similarity = compute_signature_similarity(
        make_signature(make_pattern(0)), make_signature(make_pattern(1))
    )
    assert similarity < MIN_SAME_EYE_SIMILARITY / 2


@pytest.mark.parametrize(("readable_fraction", "expected"), [(0.5, 1), (0.2, 0)])
def test_compute_signature_similarity_uses_readable_cells(readable_fraction, expected):
    readable = ALL_CELLS & (np.arange(ANGLE_COUNT) < readable_fraction * ANGLE_COUNT)[:, None]
    partial_signature = make_signature(make_pattern(0) & readable, readable)
    similarity = compute_signature_similarity(make_signature(make_pattern(0)), partial_signature)
    assert similarity == pytest.approx(expected)


def test_is_same_eye_requires_both_signatures():
    result = make_gradable_result(vessel_signature=make_signature(make_pattern(0)))
    assert is_same_eye(result, result)
    assert not is_same_eye(result, make_gradable_result())
