"""Square windows around junctions (thesis 4.4.1), in its pixels of 25 µm."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import distance

from retina_core.utils.typing import Array

MIN_SIDE_PX, MAX_SIDE_PX = 10, 100


@dataclass(frozen=True)
class Window:
    """A square window: its centre and side length, in pixels."""

    x: float
    y: float
    side: float = 51

    def get_slices(self, shape: tuple[int, ...], margin: int = 0) -> tuple[slice, slice]:
        """Return the row and column slices of the window, padded by `margin` and clipped to `shape`."""
        half_side, centre = int(self.side // 2) + margin, np.rint([self.y, self.x]).astype(int)
        (top, left), (bottom, right) = np.clip(
            [centre - half_side, centre + half_side + 1], 0, shape[:2]
        ).tolist()
        return slice(top, bottom), slice(left, right)


def junction_windows(junctions: Array, smallest: float = MIN_SIDE_PX) -> list[Window]:
    """Return a window of side at least `smallest` around each (x, y) junction, merging nearby windows.

    In order of distance, two windows merge if one contains the other's centre. The merged side is three
    times the largest distance between their junctions; no merge may exceed `MAX_SIDE_PX`.

    Examples
    --------
    >>> junction_windows(np.array([[20, 20], [24, 20], [80, 20]]))
    [Window(x=22.0, y=20.0, side=12.0), Window(x=80.0, y=20.0, side=10.0)]
    """

    def create_window(points: Array) -> Window:
        x, y = points.mean(axis=0).tolist()
        return Window(x, y, float(max(smallest, 3 * distance.pdist(points).max(initial=0))))

    clusters = [point[None] for point in np.asarray(junctions, float)]
    windows = [create_window(cluster) for cluster in clusters]
    while len(windows) > 1:
        window_table = np.array([(window.x, window.y, window.side) for window in windows])
        distances = distance.cdist(window_table[:, :2], window_table[:, :2])
        overlapping_pairs = np.argwhere(
            np.triu(distances < np.maximum.outer(window_table[:, 2], window_table[:, 2]) / 2, 1)
        )
        for first_index, second_index in sorted(
            overlapping_pairs.tolist(), key=lambda pair: distances[tuple(pair)]
        ):
            merged_points = np.vstack([clusters[first_index], clusters[second_index]])
            if (window := create_window(merged_points)).side <= MAX_SIDE_PX:
                clusters[first_index], windows[first_index] = merged_points, window
                del clusters[second_index], windows[second_index]
                break
        else:
            break
    return windows
