"""Width, tortuosity and density of the vessels in a region, in grid pixels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retina_core.biomarkers import tortuosity
from retina_core.biomarkers.averages import compute_trimmed_mean
from retina_core.result import Missing, VesselType
from retina_core.trees.tree import Tree
from retina_core.utils.typing import Array
from retina_core.vessels.centreline import Centreline

TORTUOSITY_WINDOW_MM = 1.5
CURVATURE_HALF_WINDOW_MM = 0.2
MIN_LENGTH_MM = 3.0
# A vessel's weight in the density rises from 0 to 1 over this range, below which detection is unreliable.
RESOLVED_WIDTH_RANGE_MM = (0.04, 0.07)
METRIC_NAMES = ("width", "tortuosity", "curvature", "tortuosity_density")
INSUFFICIENT_LENGTH = Missing(f"Less than {MIN_LENGTH_MM:g} mm of such vessels could be followed there.")


@dataclass(frozen=True)
class VesselSamples:
    """The local metrics at N centreline points, 1 px apart. A bool array of N selects points to average."""

    points: Array
    type_masks: dict[VesselType | None, Array]
    """The points of each vessel type. None selects every point."""
    metrics: dict[str, Array]
    """The values of each of `METRIC_NAMES`; NaN where the vessel is too short for the window."""
    pixels_per_mm: float

    @classmethod
    def from_trees(cls, trees: list[Tree], pixels_per_mm: float) -> VesselSamples:
        """Measure every vessel of `trees` that has a width."""
        window, half_window = (
            max(2, round(mm * pixels_per_mm)) for mm in (TORTUOSITY_WINDOW_MM, CURVATURE_HALF_WINDOW_MM)
        )
        vessels = [
            (tree, vessel) for tree in trees for vessel in tree.vessels if len(vessel.measured_indices)
        ]
        lengths = np.array([len(vessel) for _, vessel in vessels], int)
        type_masks: dict[VesselType | None, Array] = {None: np.ones(lengths.sum(), bool)}
        for vessel_type in ("artery", "vein"):
            has_type = np.array([tree.vessel_type == vessel_type for tree, _ in vessels], bool)
            type_masks[vessel_type] = np.repeat(has_type, lengths)
        table = np.hstack(
            [
                np.empty((len(METRIC_NAMES), 0)),
                *(_measure_vessel(vessel, window, half_window) for _, vessel in vessels),
            ]
        )
        points = np.vstack([np.empty((0, 2)), *(vessel.points for _, vessel in vessels)])
        return cls(points, type_masks, dict(zip(METRIC_NAMES, table, strict=True)), pixels_per_mm)

    def has_min_length(self, selection: Array) -> bool:
        """Return whether `selection` contains `MIN_LENGTH_MM` of vessel."""
        return bool(np.count_nonzero(selection) >= MIN_LENGTH_MM * self.pixels_per_mm)

    def compute_average(self, name: str, selection: Array) -> float | Missing:
        """Return the trimmed mean of metric `name` over `selection`."""
        order = self._sort_orders[name]
        if not self.has_min_length(selection[order]):
            return INSUFFICIENT_LENGTH
        indices = order[selection[order]]
        # Weight by width, because the detection of thin vessels depends on image quality.
        return compute_trimmed_mean(self.metrics[name][indices], self.metrics["width"][indices])

    def compute_area(self, selection: Array) -> float:
        """Return the area in square pixels of the resolved vessels in `selection`."""
        widths = self.metrics["width"][selection]
        return float(widths @ np.interp(widths / self.pixels_per_mm, RESOLVED_WIDTH_RANGE_MM, (0, 1)))

    @cached_property
    def _sort_orders(self) -> dict[str, Array]:
        """The indices of the finite values of each metric, by ascending value."""
        return {
            name: np.argsort(values)[: np.isfinite(values).sum()] for name, values in self.metrics.items()
        }


def _measure_vessel(vessel: Centreline, window: int, half_window: int) -> Array:
    """Return a row for each of `METRIC_NAMES`, with a column for each point of `vessel`."""
    table = np.full((len(METRIC_NAMES), len(vessel)), np.nan)
    widths, ratios, curvatures, densities = table
    widths[:] = vessel.smoothed_widths
    if len(vessel) > max(window, 2 * half_window):
        ratios[window // 2 :][: len(vessel) - window] = tortuosity.compute_arc_chord_ratios(
            vessel.points, window
        )
        curvatures[half_window:-half_window] = np.abs(
            tortuosity.compute_curvature(vessel.points, half_window)
        )
        densities[:] = tortuosity.compute_tortuosity_density(vessel.points, half_window)
    return table
