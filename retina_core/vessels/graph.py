"""The centreline graph: measured segments between nodes."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import cv2
import numpy as np

from retina_core.geometry import curves
from retina_core.utils.typing import Array
from retina_core.vessels.centreline import POINT_COLUMNS, Centreline, CentrelineColumn
from retina_core.vessels.skeleton import trace_paths
from retina_core.vessels.widths import find_edges


@dataclass(frozen=True)
class VesselGraph:
    """An undirected multigraph of centreline segments.

    Segment i has ends 2i and 2i + 1, so `end // 2` is an end's segment and `end ^ 1` its opposite end.
    """

    segments: list[Centreline]
    nodes: list[int]
    """The node id of each end."""

    def get_outgoing_centreline(self, end: int) -> Centreline:
        """Return the segment of `end`, ordered to start at `end`."""
        segment = self.segments[end // 2]
        return segment[::-1] if end % 2 else segment

    @cached_property
    def ends_by_node(self) -> dict[int, list[int]]:
        """The ends at each node."""
        ends_by_node = defaultdict(list)
        for end, node in enumerate(self.nodes):
            ends_by_node[node].append(end)
        return ends_by_node

    def get_adjacent_ends(self, end: int) -> list[int]:
        """Return the other ends at the node of `end`."""
        return [adjacent_end for adjacent_end in self.ends_by_node[self.nodes[end]] if adjacent_end != end]

    @cached_property
    def table(self) -> Array:
        """The concatenated tables of the segments."""
        return np.concatenate(
            [np.empty((0, len(CentrelineColumn))), *(segment.table for segment in self.segments)]
        )

    @cached_property
    def point_counts(self) -> Array:
        """The number of points of each segment."""
        return np.array([len(segment.table) for segment in self.segments], int)

    @cached_property
    def end_rows(self) -> Array:
        """The row of each end in `table`."""
        stops = self.point_counts.cumsum()
        return np.column_stack([stops - self.point_counts, stops - 1]).ravel()

    @property
    def end_points(self) -> Array:
        """The (x, y) of each end."""
        return np.asarray(self.table[self.end_rows, POINT_COLUMNS])

    @cached_property
    def mean_artery_logits(self) -> Array:
        """The mean log odds of artery versus vein along each segment."""
        sums = np.add.reduceat(self.table[:, CentrelineColumn.ARTERY_LOGIT], self.end_rows[::2])
        return np.asarray(sums / self.point_counts)

    @cached_property
    def artery_scores(self) -> Array:
        """The artery score of each segment, from −1 (certain vein) to 1 (certain artery)."""
        return np.asarray(np.tanh(self.mean_artery_logits / 2))

    def contract_degree_two_nodes(self) -> VesselGraph:
        """Merge each chain of segments joined by degree-2 nodes into one segment. Drop isolated cycles."""
        segments, nodes, visited_ends = [], [], set()
        for start in range(len(self.nodes)):
            if start in visited_ends or len(self.get_adjacent_ends(start)) == 1:
                continue
            chain = [start]
            while len(next_ends := self.get_adjacent_ends(chain[-1] ^ 1)) == 1:
                chain += next_ends
            visited_ends.add(chain[-1] ^ 1)
            segments.append(Centreline.from_segments([self.get_outgoing_centreline(end) for end in chain]))
            nodes += [self.nodes[start], self.nodes[chain[-1] ^ 1]]
        return VesselGraph(segments, nodes)


def build_graph(
    brightness: Array, mask: Array, artery_logits: Array, crossings: Array, magnification: float = 1.0
) -> VesselGraph:
    """Trace the vessels of `mask` and measure their widths.

    Parameters
    ----------
    brightness : (H, W) float array
        Grey levels with dark vessels; NaN outside the field of view.
    mask : (H, W) bool array
    artery_logits : (H, W) float array
        Log odds of artery versus vein.
    crossings : (N, 2) float array
        The (x, y) of detected crossings, in pixels.
    magnification : float
        The size of the eye in pixels, relative to an average eye in a 45° field on the working grid.

    Returns
    -------
    VesselGraph
    """
    radius_map = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    paths = trace_paths(mask, radius_map, crossings)
    if not paths:
        return VesselGraph([], [])
    # The segments are concatenated and measured together, because most are too short to fill an array call.
    pixel_counts = [len(path.pixels) for path in paths]
    smoothed = curves.smooth_curve(np.concatenate([path.pixels for path in paths]), pixel_counts)
    resampled = [curves.resample_curve(smoothed[rows]) for rows in _list_slices(pixel_counts)]
    points, point_counts = np.concatenate(resampled), [len(curve) for curve in resampled]
    pixel_indices = curves.to_pixel_indices(points, mask.shape)
    radii = np.maximum(radius_map[pixel_indices], 1, dtype=float)
    tangents = curves.compute_tangents(points, point_counts)
    edges = find_edges(brightness, mask, points, tangents, radii, magnification)
    segment_slices = _list_slices(point_counts)
    for rows in segment_slices:
        # The width is undefined inside a junction.
        start_radius, end_radius = round(radii[rows.start]), round(radii[rows.stop - 1])
        edges[rows][: start_radius + 2] = edges[rows][-end_radius - 2 :] = np.nan
    centreline = Centreline.from_columns(
        points=curves.smooth_curve(_centre_between_edges(points, tangents, edges), point_counts),
        widths=edges.sum(axis=1),
        radii=radii,
        artery_logits=artery_logits[pixel_indices],
        brightness=np.fmax(brightness[pixel_indices], 0),
    )
    nodes = [node for path in paths for node in (path.start_node, path.end_node)]
    return VesselGraph([centreline[rows] for rows in segment_slices], nodes)


def _list_slices(sizes: list[int]) -> list[slice]:
    """Return the consecutive slices of `sizes`."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def _centre_between_edges(points: Array, tangents: Array, edges: Array) -> Array:
    """Shift `points` by at most 1 px towards the midpoint of the measured edges."""
    offsets = np.nan_to_num((edges[:, 0] - edges[:, 1]) / 2).clip(-1, 1)
    return np.asarray(points + offsets[:, None] * tangents[:, ::-1] * (-1, 1))
