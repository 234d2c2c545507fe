"""JPEG files for the service to analyse."""

import os

import cv2
import numpy as np

from tests.support.vessel_phantoms import make_ray, render_strokes


def make_unique_copy(jpeg):
    """Return `jpeg` with a random comment segment, so that it is not a duplicate upload."""
    return jpeg[:2] + b"\xff\xfe\x00\x12" + os.urandom(16) + jpeg[2:]


def make_synthetic_jpeg():
    """Return a JPEG of a synthetic left eye with a disc, a fovea and branching vessels."""
    size, disc, fovea = 700, np.array([220, 345]), np.array([420, 355])
    curve_parameter = np.linspace(0, 1, 60)[:, None]
    strokes = []
    for trunk_index, angle in enumerate(np.radians(range(45, 330, 30))):
        bend = (200 if np.cos(angle) > -0.3 else 0, 0)  # the arcades curve towards the fovea
        trunk = disc + 300 * curve_parameter * (np.cos(angle), np.sin(angle)) + curve_parameter**2 * bend
        strokes.append((trunk, 4.5 if trunk_index % 2 else 6))
        for point_index, branch_angle in ((22, 45), (36, -45)):
            heading = np.degrees(np.arctan2(*(trunk[point_index + 1] - trunk[point_index])[::-1]))
            strokes.append((make_ray(trunk[point_index], heading + branch_angle, 60), 3))

    def compute_distance_map(point):
        return np.linalg.norm(
            np.moveaxis(np.mgrid[:size, :size][::-1], 0, -1) - point, axis=-1, keepdims=True
        )

    radius = compute_distance_map(size / 2) / (size / 2)
    colours = (1 - 0.3 * radius**2 - 0.35 * np.exp(-((compute_distance_map(fovea) / 40) ** 2))) * (
        45,
        100,
        190,
    )
    colours += np.clip((42 - compute_distance_map(disc)) / 6, 0, 1) * (80, 100, 65)
    colours *= 1 - cv2.GaussianBlur(render_strokes(size, strokes), (0, 0), 0.8)[..., None] * (0.4, 0.45, 0.2)
    return cv2.imencode(".jpg", (colours.clip(0, 255) * (radius < 0.985)).astype(np.uint8))[1].tobytes()
