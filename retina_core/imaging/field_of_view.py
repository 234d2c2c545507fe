"""Detection of the retinal field of view within the image border."""

from dataclasses import dataclass
from operator import itemgetter

import cv2
import numpy as np

from retina_core.imaging.conics import Ellipse, fit_ellipse
from retina_core.utils.typing import Array

SEARCH_SIZE = 400
# Candidate thresholds on the difference from the border colour. Dark retinas need the lowest and scanned film
# the highest; the threshold that yields the best circle is used.
BORDER_TOLERANCES = (3, 7, 14, 26, 38, 56)
MIN_ARC_FRACTION = 0.25
MIN_CONTOUR_POINT_COUNT = 30
MIN_SURROUNDINGS_BRIGHTNESS = 25
# An elliptical edge means a stretched image if it is this long, and this much longer than the best circle's.
MIN_ELLIPSE_ARC_FRACTION = 0.45
MIN_ELLIPSE_INLIER_GAIN = 1.4
MIN_STRETCH_FACTOR = 1.02


@dataclass(frozen=True)
class FieldOfView:
    """The intersection of a circle and a convex outline, in input pixels.

    In a stretched image the circle is an ellipse: `radius` is vertical, and `aspect_ratio` is width / height.
    """

    centre: Array
    radius: float
    outline: Array
    is_round: bool
    aspect_ratio: float = 1.0


@dataclass(frozen=True)
class _FieldCandidate:
    contour: Array
    ellipse: Ellipse
    arc_fraction: float
    """The fraction of the circumference that coincides with `contour`."""


def find_field_of_view(pixels: Array, thumbnail: Array | None = None) -> FieldOfView:
    """Locate a round, clipped or rectangular field on a black, grey or white border.

    A field without a circular edge is assigned its minimum enclosing circle, which is rotation-invariant.
    `thumbnail` is the result of `create_thumbnail`, if the caller already has it.
    """
    height, width = pixels.shape[:2]
    thumbnail = create_thumbnail(pixels) if thumbnail is None else thumbnail
    shape = _remove_borders(thumbnail)
    step = np.array([width / thumbnail.shape[1], height / thumbnail.shape[0]])
    if shape is None:
        outline = _get_image_corners(pixels)
    else:
        outline = (cv2.convexHull(shape.contour)[:, 0] + 0.5) * step - 0.5
        # Snap vertices within one search pixel of the image edge to that edge.
        outline = np.where(outline < step, -0.5, outline)
        outline = np.where(outline > (width, height) - step, np.subtract((width, height), 0.5), outline)
        if shape.arc_fraction >= MIN_ARC_FRACTION:
            centre = (shape.ellipse.centre + 0.5) * step - 0.5
            radius = float(shape.ellipse.radius * step.mean())
            return FieldOfView(centre, radius, outline, True, shape.ellipse.aspect_ratio)
    enclosing_centre, radius = cv2.minEnclosingCircle(outline.astype(np.float32))
    return FieldOfView(np.array(enclosing_centre), radius, outline, is_round=False)


def create_thumbnail(pixels: Array) -> Array:
    """Downsample `pixels` so that no side exceeds `SEARCH_SIZE`."""
    height, width = pixels.shape[:2]
    scale_factor = min(1.0, SEARCH_SIZE / max(height, width))
    size = max(1, round(width * scale_factor)), max(1, round(height * scale_factor))
    # Area averaging is slow at 50 megapixels, and 4 × 4 samples per output pixel suffice for an outline.
    if pixels.shape[1] > 4 * size[0]:
        pixels = cv2.resize(pixels, (4 * size[0], 4 * size[1]), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def _remove_borders(thumbnail: Array) -> _FieldCandidate | None:
    """Remove up to three nested borders, such as a black frame on a white page, and return the interior."""
    region: Array = np.ones(thumbnail.shape[:2], np.uint8)
    rectangle = None
    for _ in range(3):
        colour = _estimate_border_colour(thumbnail, region)
        if colour is None:
            break
        red, green, blue = cv2.split(cv2.absdiff(thumbnail, colour.astype(float)))
        distance = np.maximum(np.maximum(red, green), blue) * region
        shapes = [
            shape
            for tolerance in BORDER_TOLERANCES
            if (shape := _find_largest_component(distance > tolerance))
        ]
        if not shapes:
            break
        # Rank by arc length, because the optic disc of a dark retina also fits a circle well.
        arc_lengths = [shape.arc_fraction * shape.ellipse.radius for shape in shapes]
        min_arc_length = max(0.93 * max(arc_lengths), 0.05 * np.sqrt(cv2.contourArea(shapes[0].contour)))
        if circular_shapes := [
            shape
            for shape, arc_length in zip(shapes, arc_lengths, strict=True)
            if arc_length >= min_arc_length and shape.arc_fraction >= MIN_ARC_FRACTION
        ]:
            return circular_shapes[-1]
        shape = max(shapes[:3], key=_compute_rectangularity)
        if _compute_rectangularity(shape) < 0.95:
            # A uniform bright region at the edge of a borderless image is retina, not border.
            return rectangle or (shape if colour.max() < 40 else None)
        rectangle = shape
        region = np.zeros_like(region)
        cv2.fillConvexPoly(region, cv2.convexHull(shape.contour), 1)
        region = cv2.erode(region, np.ones((3, 3), np.uint8))
    return rectangle


def _estimate_border_colour(thumbnail: Array, region: Array) -> Array | None:
    """Return the neutral colour that covers over 15% of the edge of `region`, or None."""
    interior = cv2.erode(region, np.ones((7, 7), np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=0)
    edge_colours = thumbnail.reshape(-1, 3)[np.flatnonzero(region > interior)].astype(np.int16)
    neutral = edge_colours[np.ptp(edge_colours, axis=1) < 32]
    if not len(neutral):
        return None
    dark = neutral[neutral.max(axis=1) < 40]
    green = neutral[:, 1]
    uniform = neutral[np.abs(green - np.bincount(green).argmax()) <= 2]
    for candidates in (uniform, dark):
        if len(candidates) > 0.15 * len(edge_colours):
            return np.asarray(np.median(candidates, axis=0), np.uint8)
    return None


def _find_largest_component(mask: Array) -> _FieldCandidate | None:
    # Morphological opening removes burnt-in text that touches the field.
    opened = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    contours, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    contour = max(contours, key=cv2.contourArea, default=None)
    if contour is None or cv2.contourArea(contour) < 0.01 * mask.size:
        return None
    points = contour[:, 0].astype(float)
    interior_points = select_interior_points(points, mask.shape)
    if len(interior_points) < MIN_CONTOUR_POINT_COUNT:
        return _FieldCandidate(contour, Ellipse(np.zeros(2), 0.0), 0.0)
    max_radius = 0.55 * np.hypot(*mask.shape)

    def fit_candidate(is_circle: bool) -> _FieldCandidate:
        ellipse = fit_ellipse(interior_points, max_radius, is_circle=is_circle)
        is_outside = ellipse.compute_distances(points) > 0.04 * ellipse.radius
        is_plausible = is_outside.mean() < 0.1 and ellipse.radius < max_radius
        return _FieldCandidate(contour, ellipse, is_plausible * ellipse.compute_arc_fraction(interior_points))

    circular = fit_candidate(is_circle=True)
    min_inlier_count = MIN_ELLIPSE_INLIER_GAIN * circular.ellipse.find_inliers(interior_points).sum()
    if min_inlier_count > len(interior_points):
        return circular
    elliptical = fit_candidate(is_circle=False)
    aspect_ratio = elliptical.ellipse.aspect_ratio
    is_stretched = (
        elliptical.arc_fraction >= MIN_ELLIPSE_ARC_FRACTION
        and elliptical.ellipse.find_inliers(interior_points).sum() >= min_inlier_count
        and max(aspect_ratio, 1 / aspect_ratio) >= MIN_STRETCH_FACTOR
    )
    return elliptical if is_stretched else circular


def select_interior_points(points: Array, image_shape: tuple[int, ...]) -> Array:
    """Return the contour `points` that are not on the edge of the image."""
    return np.asarray(points[((points > 0) & (points < np.subtract(image_shape[::-1], 1))).all(axis=1)])


def _compute_rectangularity(shape: _FieldCandidate) -> float:
    width, height = cv2.minAreaRect(shape.contour)[1]
    return cv2.contourArea(shape.contour) / (width * height)


def find_lens_aperture(pixels: Array, thumbnail: Array) -> FieldOfView | None:
    """Locate the field within a handheld lens, on any background, or return None if there is no circle.

    The mount and its rim form concentric circles, of which the innermost bounds the retina.
    """
    if (thumbnail == thumbnail[..., :1]).all():
        return None  # lens images are in colour, and the search takes a second in the speckle of a laser scan
    min_side = min(thumbnail.shape[:2])
    circles = cv2.HoughCircles(
        cv2.GaussianBlur(thumbnail.max(axis=2), (0, 0), 1),
        cv2.HOUGH_GRADIENT_ALT,
        dp=1.5,
        minDist=1,
        param1=100,
        param2=0.8,
        minRadius=min_side // 7,
        maxRadius=round(0.6 * min_side),
    )
    if circles is None:
        return None
    circles = circles.reshape(-1, 3)  # the most confident comes first
    is_concentric = np.hypot(*(circles[:, :2] - circles[0, :2]).T) < 0.06 * circles[0, 2]
    x, y, radius = min(
        circles[is_concentric & (circles[:, 2] > 0.6 * circles[0, 2])].tolist(), key=itemgetter(2)
    )
    rows, columns = np.indices(thumbnail.shape[:2])
    surroundings = thumbnail[np.hypot(columns - x, rows - y) > 1.15 * radius]
    if not surroundings.size or np.percentile(surroundings.max(axis=1), 80) < MIN_SURROUNDINGS_BRIGHTNESS:
        return None  # a black border belongs to a fundus camera
    step = pixels.shape[1] / thumbnail.shape[1]
    centre = (np.array([x, y]) + 0.5) * step - 0.5
    return FieldOfView(centre, (radius - 1) * step, _get_image_corners(pixels), is_round=True)


def _get_image_corners(pixels: Array) -> Array:
    height, width = pixels.shape[:2]
    return np.subtract([[0, 0], [width, 0], [width, height], [0, height]], 0.5)
