"""Local features of segment ends, and the costs of joining two ends."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from retina_core.geometry import curves
from retina_core.grouping.elements import Elements
from retina_core.utils.typing import Array
from retina_core.vessels.centreline import POINT_COLUMNS, CentrelineColumn, count_bent_points
from retina_core.vessels.graph import VesselGraph

type AffinityFunction = Callable[[Elements, Elements], Array]

ENDPOINT_WINDOW_PX = 24
MAX_BEND_COST = 3.0
NO_KERNEL_COST = 1.0


@dataclass(frozen=True)
class EndpointFeatures:
    """Features of N segment ends. `inward_directions` are unit vectors from each end into its segment."""

    points: Array
    inward_directions: Array
    curvatures: Array
    brightness: Array
    radii: Array

    def __getitem__(self, rows: Array) -> EndpointFeatures:
        return EndpointFeatures(
            self.points[rows],
            self.inward_directions[rows],
            self.curvatures[rows],
            self.brightness[rows],
            self.radii[rows],
        )

    @classmethod
    def from_graph(cls, graph: VesselGraph) -> EndpointFeatures:
        """Measure every end of `graph` over its first `ENDPOINT_WINDOW_PX` points."""
        point_counts = graph.point_counts.repeat(2)
        starts = count_bent_points(graph.table[graph.end_rows, CentrelineColumn.RADIUS], point_counts)
        window_sizes = np.minimum(point_counts - starts, ENDPOINT_WINDOW_PX)
        # Sample nine evenly spaced rows per end, so that segments of any length give the same shape.
        offsets = starts[:, None] + np.arange(9) * (window_sizes[:, None] - 1) // 8
        row_steps = np.tile([1, -1], len(graph.segments))
        rows = graph.table[graph.end_rows[:, None] + row_steps[:, None] * offsets]
        points = rows[..., POINT_COLUMNS]
        near_chords, far_chords = points[:, 4] - points[:, 0], points[:, 8] - points[:, 4]
        lengths = np.hypot(*(near_chords + far_chords).T)
        # Curvature estimates from short segments are noisy, so shrink them towards zero.
        curvatures = (
            2
            * curves.compute_signed_angle(near_chords, far_chords)
            * lengths
            / (lengths**2 + ENDPOINT_WINDOW_PX**2)
        )
        inward_directions = curves.normalize_vectors(
            points[:, 5] + points[:, 6] - points[:, 0] - points[:, 1]
        )
        return cls(
            points[:, 3],
            inward_directions,
            curvatures,
            rows[..., CentrelineColumn.BRIGHTNESS].mean(axis=1),
            np.median(rows[..., CentrelineColumn.RADIUS], axis=1),
        )

    def to_elements(self) -> Elements:
        """Convert the ends to line elements, the input of the connectivity kernels."""
        return Elements(
            self.points, np.arctan2(*self.inward_directions.T[::-1]), self.curvatures, self.brightness / 255
        )


def compute_bend_cost(
    first_ends: EndpointFeatures, second_ends: EndpointFeatures, affinity: AffinityFunction | None
) -> Array:
    """Return the cost of each pair: 0 for an ideal continuation, up to `MAX_BEND_COST` at low affinity."""
    if affinity is None or not len(first_ends.points):
        return np.full(len(first_ends.points), NO_KERNEL_COST)
    cost = np.log1p(np.maximum(-np.log(affinity(first_ends.to_elements(), second_ends.to_elements())), 0))
    # The kernels are undirected, but two ends that point the same way cannot continue each other.
    return np.where(
        (first_ends.inward_directions * second_ends.inward_directions).sum(axis=1) > 0,
        MAX_BEND_COST,
        np.minimum(cost, MAX_BEND_COST),
    )


def compute_width_cost(first_ends: EndpointFeatures, second_ends: EndpointFeatures) -> Array:
    """Return the absolute log ratio of the radii of each pair."""
    return np.asarray(np.abs(np.log((first_ends.radii + 0.5) / (second_ends.radii + 0.5))))
