"""The working grid: a square image in which every field of view has the same diameter."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from retina_core.imaging.field_of_view import FieldOfView, find_field_of_view
from retina_core.utils.typing import Array

GRID_SIZE = 1024
COARSE_SIZE = 128
EDGE_EROSION_PX = 3
# A larger image is padded one channel at a time, which is slower but needs a third of the memory.
MAX_COLOUR_CROP_BYTES = 32_000_000


def resize_square(image: Array, size: int) -> Array:
    """Resize an image to `size` pixels per side, without aliasing."""
    interpolation = cv2.INTER_AREA if size < min(image.shape[:2]) else cv2.INTER_CUBIC
    if image.dtype == np.float32 and image.shape[:2] == (2 * size, 2 * size):
        interpolation = cv2.INTER_LINEAR  # the same mean of four pixels, five times as fast
    return cv2.resize(image, (size, size), interpolation=interpolation)


def rescale_points(points: Array, factor: float | Array) -> Array:
    """Map pixel-centre coordinates to those of an image resized by `factor`."""
    return np.asarray((np.asarray(points) + 0.5) * factor - 0.5)


@dataclass(frozen=True)
class Grid:
    """The transform between input pixels and grid pixels. Points are (x, y).

    The grid covers the square of `side` input pixels whose top-left pixel is (`left`, `top`). In a
    stretched image it covers a rectangle, `side` high and `aspect_ratio` times as wide.
    """

    left: int
    top: int
    side: int
    input_shape: tuple[int, int]
    aspect_ratio: float = 1.0

    @classmethod
    def from_field_of_view(cls, field: FieldOfView, input_shape: tuple[int, int]) -> Grid:
        """Return the grid that bounds the circle of `field`."""
        side = max(1, round(2 * field.radius))
        size = np.array([round(side * field.aspect_ratio), side])
        left, top = np.round(field.centre - (size - 1) / 2).astype(int).tolist()
        return cls(left, top, side, input_shape, field.aspect_ratio)

    @property
    def step(self) -> float:
        """The height of one grid pixel, in input pixels."""
        return self.side / GRID_SIZE

    @property
    def size(self) -> tuple[int, int]:
        """The width and height that the grid covers, in input pixels."""
        return round(self.side * self.aspect_ratio), self.side

    def points_from_input(self, points: Array) -> Array:
        """Map `points` from input coordinates to grid coordinates."""
        return rescale_points(np.subtract(points, (self.left, self.top)), np.divide(GRID_SIZE, self.size))

    def points_to_input(self, points: Array) -> Array:
        """Map `points` from grid coordinates to input coordinates."""
        return np.add(rescale_points(points, np.divide(self.size, GRID_SIZE)), (self.left, self.top))

    def image_from_input(self, image: Array) -> Array:
        """Resample `image` from the input's pixels to the grid, padding with zeros."""
        input_slices, crop_slices = self._compute_overlap()
        overlap = image[input_slices]
        if overlap.shape[:2] == self.size[::-1]:
            return resize_square(overlap, GRID_SIZE)
        if image.ndim == 3 and overlap.nbytes > MAX_COLOUR_CROP_BYTES:
            return cv2.merge([self.image_from_input(channel) for channel in np.moveaxis(image, 2, 0)])
        crop = np.zeros((*self.size[::-1], *image.shape[2:]), image.dtype)
        crop[crop_slices] = overlap
        return resize_square(crop, GRID_SIZE)

    def image_to_input(self, image: Array, interpolation: int = cv2.INTER_LINEAR) -> Array:
        """Resample a square `image` of any resolution that covers the grid to the input's pixels."""
        crop = cv2.resize(image, self.size, interpolation=interpolation)
        output = np.zeros((*self.input_shape, *image.shape[2:]), image.dtype)
        input_slices, crop_slices = self._compute_overlap()
        output[input_slices] = crop[crop_slices]
        return output

    def _compute_overlap(self) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
        x0, x1 = max(self.left, 0), min(self.left + self.size[0], self.input_shape[1])
        y0, y1 = max(self.top, 0), min(self.top + self.side, self.input_shape[0])
        return np.s_[y0:y1, x0:x1], np.s_[y0 - self.top : y1 - self.top, x0 - self.left : x1 - self.left]


@dataclass(frozen=True)
class GridImage:
    """A uint8 RGB image on the working grid, black outside the boolean `fov_mask`."""

    pixels: Array
    fov_mask: Array
    grid: Grid
    is_round: bool

    @classmethod
    def from_pixels(cls, pixels: Array) -> GridImage:
        """Detect the field of view in the (H, W, 3) uint8 `pixels`, and resample it to the grid."""
        return cls.from_field_of_view(pixels, find_field_of_view(pixels))

    @classmethod
    def from_field_of_view(cls, pixels: Array, field: FieldOfView) -> GridImage:
        """Resample `field` of the (H, W, 3) uint8 `pixels` to the grid."""
        grid = Grid.from_field_of_view(field, (pixels.shape[0], pixels.shape[1]))
        fov_mask: Array = np.zeros((GRID_SIZE, GRID_SIZE), np.uint8)
        cv2.fillConvexPoly(fov_mask, grid.points_from_input(field.outline).round().astype(np.int32), 1)
        if field.is_round:
            radius = GRID_SIZE // 2
            fov_mask &= cv2.circle(np.zeros_like(fov_mask), (radius, radius), radius, 1, cv2.FILLED)
        # The outermost pixels are blended with the border, whose colour must not affect the result.
        kernel = cv2.getStructuringElement(
            cv2.MORPH_ELLIPSE, (2 * EDGE_EROSION_PX + 1, 2 * EDGE_EROSION_PX + 1)
        )
        fov_mask = cv2.erode(fov_mask, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=0)
        grid_pixels = grid.image_from_input(pixels)
        return cls(
            cv2.copyTo(grid_pixels, fov_mask),
            fov_mask.view(bool),
            grid,
            field.is_round,
        )

    @cached_property
    def coarse_pixels(self) -> Array:
        """The image downsampled to `COARSE_SIZE`."""
        return resize_square(self.pixels, COARSE_SIZE)

    @property
    def coarse_fov_mask(self) -> Array:
        """The field-of-view mask subsampled to `COARSE_SIZE`."""
        stride = GRID_SIZE // COARSE_SIZE
        return self.fov_mask[stride // 2 :: stride, stride // 2 :: stride]

    @property
    def background(self) -> Array:
        """The local mean colour, over a window much wider than a vessel. Each access returns a new array."""
        return cv2.resize(self._coarse_background, (GRID_SIZE, GRID_SIZE))

    @cached_property
    def _coarse_background(self) -> Array:
        weight = cv2.GaussianBlur(resize_square(self.fov_mask.astype(np.float32), COARSE_SIZE), (0, 0), 3)
        weighted_sum = cv2.GaussianBlur(resize_square(self.pixels.astype(np.float32), COARSE_SIZE), (0, 0), 3)
        return np.asarray(weighted_sum / (weight[..., None] + 1e-4))

    @cached_property
    def contrast(self) -> Array:
        """The relative deviation from `background`, scaled so that the green channel's spread is about 1."""
        subsample = np.s_[2::4, 2::4]
        sampled_mask = self.fov_mask[subsample]
        if not sampled_mask.any():
            return np.zeros(self.pixels.shape, np.float32)
        # The floor limits the amplification of noise in nearly black channels and regions.
        floor = np.float32(
            0.25 * np.mean(cv2.mean(self.pixels[subsample], sampled_mask.view(np.uint8))[:3]) + 2
        )
        # The operations are in place, because each array has 12 MB.
        background = self.background
        contrast = self.pixels - background
        background += floor
        contrast /= background
        spread = 1.5 * np.abs(contrast[..., 1][subsample][sampled_mask]).mean() + 0.005
        contrast *= np.float32(1 / spread)
        return cv2.copyTo(contrast.clip(-8, 8, out=contrast), self.fov_mask.view(np.uint8))

    @cached_property
    def green_contrast(self) -> Array:
        """The green channel of `contrast`, as a contiguous array."""
        return cv2.extractChannel(self.contrast, 1)
