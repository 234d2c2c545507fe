"""Synthetic vessels of known geometry."""

from functools import partial

import cv2
import numpy as np

from retina_core.grouping.affinity import compute_pair_affinity
from retina_core.models.registry import load_model
from retina_core.trees.builder import build_trees
from retina_core.vessels.graph import build_graph

SUPERSAMPLING = 4


def make_ray(start, degrees, length):
    return np.array(
        [start, start + length * np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])]
    )


def render_strokes(size, strokes):
    """Return the fraction of each pixel covered by the (points, width) `strokes`."""
    supersampled = np.zeros((size * SUPERSAMPLING, size * SUPERSAMPLING), np.uint8)
    for points, width in strokes:
        scaled_points = (np.asarray(points, float) + 0.5) * SUPERSAMPLING - 0.5
        tangents = np.gradient(scaled_points, axis=0)
        # OpenCV includes the outline pixels, which adds half a pixel on each side.
        half_width_offsets = (
            tangents[:, ::-1] * (-1, 1) / np.hypot(*tangents.T)[:, None] * (width * SUPERSAMPLING - 0.9) / 2
        )
        outline = np.vstack([scaled_points + half_width_offsets, (scaled_points - half_width_offsets)[::-1]])
        cv2.fillPoly(supersampled, [np.round(outline * 16).astype(np.int32)], 255, shift=4)
        cv2.circle(
            supersampled,
            np.round(scaled_points[0] * 16).astype(int).tolist(),
            int(width * SUPERSAMPLING * 8) - 8,
            255,
            -1,
            shift=4,
        )
    return cv2.resize(supersampled, (size, size), interpolation=cv2.INTER_AREA).astype(np.float32) / 255


def trace_strokes(
    size, arteries, veins=(), *, disc=None, kernel="5d", blur=0.8, noise=1.0, crossings=(), seed=0
):
    """Render the strokes dark on a background gradient, and return their vessel trees."""
    artery, vein = render_strokes(size, arteries), render_strokes(size, veins)
    coverage = cv2.GaussianBlur(np.maximum(artery, vein), (0, 0), blur)
    background = np.linspace(100, 130, size, dtype=np.float32)
    noise_image = np.random.default_rng(seed).normal(0, noise, coverage.shape).astype(np.float32)
    artery_logits = np.where(vein > artery, -4, 4).astype(np.float32)
    graph = build_graph(
        background * (1 - 0.35 * coverage) + noise_image,
        coverage > 0.4,
        artery_logits,
        np.reshape(crossings, (-1, 2)),
    )
    return build_phantom_trees(graph, coverage, disc, kernel)


def build_phantom_trees(graph, coverage, disc=None, kernel="5d"):
    return build_trees(graph, coverage, disc, partial(compute_pair_affinity, kernel, model=load_model))
