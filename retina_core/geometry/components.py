"""Filtering of the connected components of a boolean mask by size."""

from dataclasses import dataclass

import cv2
import numpy as np

from retina_core.utils.typing import Array


@dataclass(frozen=True)
class _LabelRuns:
    """A label image as horizontal runs, whose statistics cost far less than OpenCV's per-pixel ones."""

    shape: tuple[int, ...]
    label_count: int
    labels: Array
    """The label of each run; 0 is the background."""
    starts: Array
    """The flat index of each run's first pixel."""
    lengths: Array

    @classmethod
    def from_mask(cls, mask: Array, connectivity: int) -> _LabelRuns:
        label_count, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=connectivity)
        is_start = np.ones(mask.shape, bool)
        is_start[:, 1:] = mask[:, 1:] != mask[:, :-1]
        starts = np.flatnonzero(is_start)
        return cls(mask.shape, label_count, labels.take(starts), starts, np.diff(starts, append=mask.size))

    def compute_extents(self, starts: Array, stops: Array) -> Array:
        """Return, for each label, the distance from the minimum of `starts` to the maximum of `stops`."""
        minima, maxima = np.full(self.label_count, max(self.shape)), np.zeros(self.label_count, int)
        np.minimum.at(minima, self.labels, starts)
        np.maximum.at(maxima, self.labels, stops)
        return np.asarray(maxima - minima)

    def draw_components(self, is_selected: Array) -> Array:
        """Return the mask of the components whose label `is_selected`."""
        return np.asarray(
            (is_selected[self.labels] & (self.labels > 0)).repeat(self.lengths).reshape(self.shape)
        )


def remove_small_components(mask: Array, min_area_px: int, connectivity: int) -> Array:
    """Remove the 4- or 8-connected components of `mask` with fewer than `min_area_px` pixels."""
    runs = _LabelRuns.from_mask(mask, connectivity)
    return runs.draw_components(np.bincount(runs.labels, runs.lengths) >= min_area_px)


def remove_short_components(mask: Array, min_extent_px: float) -> Array:
    """Remove the 8-connected components whose bounding-box diagonal is at most `min_extent_px`."""
    runs = _LabelRuns.from_mask(mask, connectivity=8)
    y, x = np.divmod(runs.starts, mask.shape[1])
    widths, heights = runs.compute_extents(x, x + runs.lengths), runs.compute_extents(y, y + 1)
    return runs.draw_components(np.hypot(widths, heights) > min_extent_px)
