from dataclasses import replace

import numpy as np
import pytest

from retina_core.imaging.field_inference import predict_field
from retina_core.imaging.grid import GRID_SIZE, GridImage, resize_square
from retina_core.models.registry import load_model


class IdentityModel:
    """Returns its input, at full and at half resolution."""

    def predict_image(self, image):
        assert len(image) % 32 == 0
        maps = image.transpose(2, 0, 1)
        return {"full": maps, "half": maps[:, ::2].reshape(len(maps), len(image) // 2, -1, 2).mean(axis=3)}


@pytest.fixture(scope="module")
def grid_image(fundus_image):
    return GridImage.from_pixels(fundus_image)


def mirror_image(image):
    return replace(image, pixels=image.pixels[:, ::-1].copy(), fov_mask=image.fov_mask[:, ::-1].copy())


@pytest.mark.parametrize("seed", range(8))
def test_predict_field_covers_every_row_of_truncated_field(grid_image, seed):
    rng = np.random.default_rng(seed)
    top, bottom = rng.integers(0, 300), GRID_SIZE - rng.integers(0, 300)
    fov_mask = np.zeros_like(grid_image.fov_mask)
    fov_mask[top:bottom] = True
    image = replace(mirror_image(grid_image) if seed % 2 else grid_image, fov_mask=fov_mask)
    inputs = rng.random((GRID_SIZE, GRID_SIZE, 2), np.float32) * fov_mask[..., None]
    inputs = resize_square(inputs, rng.choice([512, GRID_SIZE]))
    maps = predict_field(IdentityModel(), inputs, image)
    for name, expected in IdentityModel().predict_image(inputs).items():
        assert np.array_equal(maps[name], expected)


def test_predict_field_of_mirrored_image_returns_mirrored_maps(grid_image):
    model, inputs = load_model("vessels"), resize_square(grid_image.contrast, 256)
    maps = predict_field(model, inputs, grid_image)
    mirrored_maps = predict_field(model, inputs[:, ::-1].copy(), mirror_image(grid_image))
    assert maps["vessel"].max() > 0
    assert all(np.array_equal(maps[name][..., ::-1], mirrored_maps[name]) for name in maps)
