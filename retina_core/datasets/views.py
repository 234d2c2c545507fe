"""A sample and its labels, resampled to the resolution of the published methods."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retina_core.anatomy.landmarks import NOMINAL_FIELD_MICRONS
from retina_core.datasets.manifest import Sample
from retina_core.geometry.curves import sample_nearest
from retina_core.geometry.matching import match_points
from retina_core.imaging.grid import GRID_SIZE, GridImage
from retina_core.lifting.resampling import ResampledImage, microns_to_pixels
from retina_core.utils.typing import Array

# Scale augmentation, since a field of view is never exactly the nominal 45°. The analysis uses the first.
ZOOM_FACTORS = (1, 0.86, 0.93, 1.08, 1.16)
MATCH_RADIUS_MICRONS = 200


@dataclass(frozen=True)
class JunctionAnnotations:
    """The annotated junctions of a `SampleView`, in its pixels."""

    points: Array  # (N, 2) x and y
    is_crossing: Array  # (N,) bool
    labelled_mask: Array  # (H, W) bool: the region that was annotated

    def match_detections(self, detected_points: Array) -> tuple[Array, Array]:
        """Return the indices of the matches in `detected_points` and in `points`."""
        return match_points(detected_points, self.points, microns_to_pixels(MATCH_RADIUS_MICRONS))


@dataclass(frozen=True, eq=False)
class SampleView:
    """A sample whose field of view is taken to be `zoom` times the nominal width."""

    sample: Sample
    grid_image: GridImage
    zoom: float = 1

    @cached_property
    def resampled(self) -> ResampledImage:
        """The image at the resolution of the published methods."""
        return ResampledImage.from_grid_image(self.grid_image, self.zoom * NOMINAL_FIELD_MICRONS / GRID_SIZE)

    @cached_property
    def labelled_mask(self) -> Array:
        """The pixels of `resampled` in which vessels are labelled."""
        input_mask = self.sample.get_labelled_mask(self.grid_image.grid.input_shape)
        return np.asarray(self.compute_coverage(input_mask) > 0.5)

    @cached_property
    def junctions(self) -> JunctionAnnotations:
        """The annotated junctions inside `labelled_mask`."""
        input_points, is_crossing = self.sample.get_junctions()
        points = self.resampled.points_from_grid(self.grid_image.grid.points_from_input(input_points))
        is_labelled = sample_nearest(self.labelled_mask, points)
        return JunctionAnnotations(points[is_labelled], is_crossing[is_labelled], self.labelled_mask)

    def compute_coverage(self, input_mask: Array) -> Array:
        """Return the fraction of each pixel of `resampled` that `input_mask` covers."""
        grid_mask = self.grid_image.grid.image_from_input(input_mask * np.uint8(255))
        return np.asarray(self.resampled.image_from_grid(grid_mask) / 255)


def iterate_zoomed_views(sample: Sample, grid_image: GridImage) -> Iterator[SampleView]:
    """Yield a view of `sample` for each of `ZOOM_FACTORS`."""
    return (SampleView(sample, grid_image, zoom) for zoom in ZOOM_FACTORS)
