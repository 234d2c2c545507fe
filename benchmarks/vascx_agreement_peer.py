"""Measure masks with VascX for `vascx_agreement.py`, which runs this file in VascX's own environment.

The input is a JSON list of requests. For each, the output has VascX's values, and the values of its segments
when they are selected and weighted as in this project.
"""

import contextlib
import json
import sys

import numpy as np
from PIL import Image
from vascx.fundus.features.bifurcation_angles import BifurcationAngles
from vascx.fundus.features.bifurcation_counts import BifurcationCount
from vascx.fundus.features.caliber import Caliber
from vascx.fundus.features.cre import CREMode
from vascx.fundus.features.cre_knudtson import CREKnudtson, recursive_knudtson_cre
from vascx.fundus.features.tortuosity import Tortuosity, TortuosityMeasure
from vascx.fundus.features.vascular_densities import VascularDensity
from vascx.fundus.retina import Retina
from vascx.shared.aggregators import LengthWeightedAggregator

LAYERS = (("arteries", "artery_", "crae", 0.88), ("veins", "vein_", "crve", 0.95))
TORTUOSITY = Tortuosity(aggregator=LengthWeightedAggregator())
CURVATURE = Tortuosity(measure=TortuosityMeasure.Curvature, aggregator=LengthWeightedAggregator())
TORTUOSITY_WINDOW_MICRONS = 1500
RESOLVED_WIDTH_RANGE_MICRONS = (40, 70)
MIN_POINT_COUNT = 25
TRIMMED_FRACTION = 0.1


def measure_layer(layer):
    return {
        "calibre": CREKnudtson(CREMode.Full).compute(layer),
        "width": Caliber(aggregator=LengthWeightedAggregator()).compute(layer),
        "tortuosity": TORTUOSITY.compute(layer),
        "curvature": CURVATURE.compute(layer),
        "vessel_density": VascularDensity().compute(layer),
        "bifurcation_count": BifurcationCount().compute(layer),
        "bifurcation_theta_mean": BifurcationAngles().compute(layer),
    }


def measure_aligned_layer(layer, region_mask, microns_per_pixel, coefficient):
    def clip_to_region(segments):
        clipped_segments = layer._clip_segments_to_mask(segments, region_mask)
        return [segment for segment in clipped_segments if len(segment.skeleton) >= MIN_POINT_COUNT]

    vessels = clip_to_region(layer.get_region_resolved_segments())
    window_px = TORTUOSITY_WINDOW_MICRONS / microns_per_pixel
    windows = [
        part
        for vessel in vessels
        if vessel.length >= window_px
        for part in vessel.split_equal_length(window_px)
    ]
    bifurcations = [
        node for node in layer.bifurcations if region_mask[int(node.position.y), int(node.position.x)]
    ]
    return {
        "calibre": measure_calibre_on_circles(layer, coefficient),
        "width": compute_trimmed_mean(
            clip_to_region(layer.segments), lambda segment: segment.get_median_diameter()
        ),
        "tortuosity": compute_trimmed_mean(windows, TORTUOSITY._compute_for_segment),
        "curvature": compute_trimmed_mean(vessels, CURVATURE._compute_for_segment),
        "vessel_density": compute_resolved_area(layer, region_mask, microns_per_pixel) / region_mask.sum(),
        "bifurcation_count": len(bifurcations),
        "bifurcation_theta_mean": np.mean(
            [node.angle(20) for node in bifurcations if node.outgoing_min_length > 20]
        ),
    }


def compute_resolved_area(layer, region_mask, microns_per_pixel):
    """Return the sum of length times width over the region's segments, without the thinnest."""
    area = 0
    for segment in layer._clip_segments_to_mask(layer.segments, region_mask):
        if spline := segment.get_spline():
            width = segment.get_median_diameter()
            area += (
                spline.length()
                * width
                * np.interp(width * microns_per_pixel, RESOLVED_WIDTH_RANGE_MICRONS, (0, 1))
            )
    return area


def compute_trimmed_mean(segments, measure):
    """Return the trimmed mean of `measure` over `segments`, weighted by length and width."""
    rows = np.array(
        [(measure(segment), segment.length * segment.get_median_diameter()) for segment in segments]
    )
    values, weights = rows[np.isfinite(rows).all(axis=1)].T
    order = np.argsort(values)
    cumulative_weights = np.append(0, np.cumsum(weights[order])) / weights.sum()
    trimmed_weights = np.diff(cumulative_weights.clip(TRIMMED_FRACTION, 1 - TRIMMED_FRACTION))
    return np.average(values[order], weights=trimmed_weights)


def measure_calibre_on_circles(layer, coefficient):
    """Return the mean equivalent calibre of the six widest segments that intersect each circle of zone B."""
    disc = layer.retina.disc
    centre = (disc.center_of_mass.y, disc.center_of_mass.x)
    distances = [np.hypot(*(np.array(segment.skeleton) - centre).T) for segment in layer.segments]
    calibres = []
    for radius in np.linspace(2, 3, 12) * disc.circle.r:
        widths = sorted(
            segment.get_median_diameter()
            for segment, distance in zip(layer.segments, distances, strict=True)
            if distance.min() <= radius < distance.max()
        )
        if len(widths) >= 4:
            calibres.append(recursive_knudtson_cre(widths[-6:], coefficient))
    return np.mean(calibres)


def measure_request(request):
    retina, microns_per_pixel = Retina.from_file(**request["retina"]), request["microns_per_pixel"]
    region_mask = np.asarray(Image.open(request["region_path"]))
    # VascX multiplies curvature by the disc-fovea distance.
    curvature_factor = 1000 / (retina.disc_fovea_distance * microns_per_pixel)
    factors = {"calibre": microns_per_pixel, "width": microns_per_pixel, "curvature": curvature_factor}
    rows = {}, {}
    for layer_name, prefix, calibre_name, coefficient in LAYERS:
        layer = retina.layers[layer_name]
        aligned_values = measure_aligned_layer(layer, region_mask, microns_per_pixel, coefficient)
        for row, values in zip(rows, (measure_layer(layer), aligned_values), strict=True):
            for name, value in values.items():
                column = calibre_name if name == "calibre" else prefix + name
                row[column] = np.nan if value is None else float(value) * factors.get(name, 1)
    return [row | {"avr": row["crae"] / row["crve"]} for row in rows]


with contextlib.redirect_stdout(sys.stderr):
    responses = [measure_request(request) for request in json.load(sys.stdin)]
print(json.dumps(responses))
