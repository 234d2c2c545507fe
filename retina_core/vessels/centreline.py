"""Vessel centrelines: ordered points with per-point measurements."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy.ndimage import median_filter

from retina_core.geometry import curves
from retina_core.utils.typing import Array


class CentrelineColumn(IntEnum):
    """The columns of `Centreline.table`. Lengths are in working-grid pixels."""

    X = 0
    Y = 1
    WIDTH = 2
    """Distance between the sub-pixel edges; NaN where it was not measured."""
    RADIUS = 3
    """Distance to the boundary of the vessel mask."""
    ARTERY_LOGIT = 4
    BRIGHTNESS = 5
    """Grey level, from 0 to 255."""


POINT_COLUMNS = slice(CentrelineColumn.X, CentrelineColumn.Y + 1)
WIDTH_WINDOW_POINTS = 31


@dataclass(frozen=True, eq=False)
class Centreline:
    """A vessel segment. `table` has a row about every pixel, and the columns of `CentrelineColumn`."""

    table: Array

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: slice) -> Centreline:
        return Centreline(self.table[rows])

    @classmethod
    def from_columns(
        cls, *, points: Array, widths: Array, radii: Array, artery_logits: Array, brightness: Array
    ) -> Centreline:
        """Build a centreline from (N, 2) `points` and one (N,) array per measurement."""
        return cls(np.column_stack([points, widths, radii, artery_logits, brightness]))

    @classmethod
    def from_gap(cls, start_row: Array, end_row: Array) -> Centreline:
        """Interpolate a straight centreline between two table rows, with no width or artery evidence."""
        table = curves.resample_curve(np.array([start_row, end_row]))
        table[:, CentrelineColumn.WIDTH] = np.nan
        table[:, CentrelineColumn.RADIUS] = min(
            start_row[CentrelineColumn.RADIUS], end_row[CentrelineColumn.RADIUS]
        )
        table[:, CentrelineColumn.ARTERY_LOGIT] = 0
        return cls(table)

    @classmethod
    def from_segments(cls, centrelines: Sequence[Centreline]) -> Centreline:
        """Concatenate consecutive centrelines, smoothing out the skeletonization artifacts at their nodes."""
        if len(centrelines) == 1:
            return centrelines[0]
        trimmed = [centrelines[0], *(centreline.trim_at_node() for centreline in centrelines[1:])]
        trimmed[:-1] = [centreline[::-1].trim_at_node()[::-1] for centreline in trimmed[:-1]]
        table = curves.resample_curve(np.concatenate([centreline.table for centreline in trimmed]))
        table[:, POINT_COLUMNS] = curves.smooth_curve(table[:, POINT_COLUMNS])
        return cls(table)

    @property
    def points(self) -> Array:
        """The (N, 2) coordinates (x, y)."""
        return self.table[:, POINT_COLUMNS]

    @property
    def widths(self) -> Array:
        """The (N,) edge-to-edge widths in pixels; NaN where not measured."""
        return self.table[:, CentrelineColumn.WIDTH]

    @property
    def radii(self) -> Array:
        """The (N,) distances to the boundary of the vessel mask, in pixels."""
        return self.table[:, CentrelineColumn.RADIUS]

    @property
    def artery_logits(self) -> Array:
        """The (N,) log odds of artery versus vein."""
        return self.table[:, CentrelineColumn.ARTERY_LOGIT]

    @property
    def brightness(self) -> Array:
        """The (N,) grey levels."""
        return self.table[:, CentrelineColumn.BRIGHTNESS]

    @cached_property
    def measured_indices(self) -> Array:
        """The indices of the points that have a width."""
        return np.flatnonzero(np.isfinite(self.widths))

    @cached_property
    def smoothed_widths(self) -> Array:
        """The running median of the measured widths, of which there must be one, at every point."""
        window = min(WIDTH_WINDOW_POINTS, len(self.measured_indices))
        medians = median_filter(self.widths[self.measured_indices], window, mode="reflect")
        return np.asarray(np.interp(np.arange(len(self)), self.measured_indices, medians))

    @cached_property
    def median_radius(self) -> float:
        """The upper median of `radii`."""
        return float(np.sort(self.radii)[len(self) // 2])

    def with_artery_logit(self, logit: float) -> Centreline:
        """Return a copy whose artery logit is `logit` at every point."""
        table = self.table.copy()
        table[:, CentrelineColumn.ARTERY_LOGIT] = logit
        return Centreline(table)

    def without_widths(self, radius: float) -> Centreline:
        """Return a copy with no measured widths and a constant mask `radius`."""
        table = self.table.copy()
        table[:, CentrelineColumn.WIDTH] = np.nan
        table[:, CentrelineColumn.RADIUS] = radius
        return Centreline(table)

    def trim_at_node(self) -> Centreline:
        """Drop the points that skeletonization bends towards the node at the start."""
        return self[int(count_bent_points(self.radii[0], len(self))) :]


def count_bent_points(node_radii: Array, point_counts: Array | int) -> Array:
    """Return how many points next to a node to drop from each segment: one radius, but keeping 8 points."""
    return np.asarray(np.maximum(np.minimum(np.rint(node_radii), point_counts - 8), 0), int)
