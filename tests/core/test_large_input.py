"""A large input is not kept in memory, and gives the same pixels as a small one would."""

import pickle
import weakref

import numpy as np
import pytest

from retina_core import analysis
from retina_core.imaging import grid
from retina_core.io.pixels import read_pixels
from retina_core.utils import memory
from tests.support.images import encode_png


def test_state_decodes_large_input_again(monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    references = []

    def read_and_track_pixels(*arguments):
        decoded = read_pixels(*arguments)
        references.append(weakref.ref(decoded))
        return decoded

    monkeypatch.setattr(memory, "LARGE_IMAGE_PIXEL_COUNT", 100)
    monkeypatch.setattr(analysis, "read_pixels", read_and_track_pixels)
    state = analysis.examine(encode_png(pixels))
    assert [reference() for reference in references] == [None]
    assert np.array_equal(state.input_pixels, pixels)


@pytest.mark.parametrize("large_image_pixel_count", [100, 10_000])
def test_state_can_be_pickled(monkeypatch, large_image_pixel_count):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    monkeypatch.setattr(memory, "LARGE_IMAGE_PIXEL_COUNT", large_image_pixel_count)
    state = pickle.loads(pickle.dumps(analysis.examine(encode_png(pixels))))
    assert np.array_equal(state.input_pixels, pixels)


def test_image_from_input_is_the_same_by_channel(monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (1100, 1300, 3), np.uint8)
    clipped_grid = grid.Grid(30, -50, 1200, pixels.shape[:2])
    expected = clipped_grid.image_from_input(pixels)
    monkeypatch.setattr(grid, "MAX_COLOUR_CROP_BYTES", 0)
    assert np.array_equal(clipped_grid.image_from_input(pixels), expected)
