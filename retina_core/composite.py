"""Detection of composite images: two eyes, a stereo pair, a report page or a montage."""

from itertools import combinations

import cv2
import numpy as np

from retina_core.anatomy.localization import CONFIDENT_DISC_PROBABILITY, Localization, localize_landmarks
from retina_core.exceptions import RejectedImageError
from retina_core.imaging.conics import Ellipse, fit_ellipse
from retina_core.imaging.field_of_view import (
    MIN_CONTOUR_POINT_COUNT,
    select_interior_points,
)
from retina_core.imaging.grid import GRID_SIZE, GridImage
from retina_core.models.registry import Model
from retina_core.utils.typing import Array

TWO_EYES_REASON = (
    "The picture shows both eyes, side by side or on a report page. Export each eye's photograph as its own "
    "file."
)
STEREO_PAIR_REASON = (
    "The picture shows two photographs, such as a stereo pair or two eyes. Export each photograph as its own "
    "file."
)
MONTAGE_REASON = (
    "The picture joins several photographs, as a montage or a stereo pair does. Export each photograph as "
    "its own file."
)

# In 8-bit levels.
MIN_FOREGROUND_CHROMA = 10
MAX_BLACK_LEVEL = 25
GREY_FOREGROUND_RANGE = (14, 235)
# An image is not composite if one round field contains this fraction of the foreground.
MIN_EXPLAINED_FRACTION = 0.93
MIN_PANEL_AREA_RATIO = 0.3
MAX_PANEL_COUNT = 4
MIN_PANEL_SIZE_PX = 150
MAX_NOT_RETINA_PROBABILITY = 0.5
# In multiples of the shorter side of a panel. Closer detections are one disc that a cut divides.
MIN_DISC_SEPARATION = 0.45
MIN_FIELD_ARC_FRACTION = 0.17
MIN_FIELD_FILL_FRACTION = 0.93
MIN_FIELD_RADIUS_RATIO = 0.8
# The disc-fovea distance, in grid pixels, of a field of about 90°.
MIN_LANDMARK_DISTANCE_PX = 0.18 * GRID_SIZE


def validate_single_field(pixels: Array, thumbnail: Array, image: GridImage, layout_model: Model) -> None:
    """Raise `RejectedImageError` if `pixels`, whose largest field is `image`, contain several fields."""
    foreground = _find_foreground(thumbnail)
    step = pixels.shape[1] / thumbnail.shape[1]
    y, x = np.nonzero(foreground[::2, ::2])
    if not len(x):
        return
    grid_points = image.grid.points_from_input(2 * step * np.column_stack([x, y]))
    is_in_field = np.hypot(*(grid_points - GRID_SIZE / 2).T) < 0.51 * GRID_SIZE
    if image.is_round and is_in_field.mean() >= MIN_EXPLAINED_FRACTION:
        return

    contours = sorted(
        cv2.findContours(foreground, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0],
        key=cv2.contourArea,
        reverse=True,
    )
    min_area = MIN_PANEL_AREA_RATIO * cv2.contourArea(contours[0])
    contours = [contour for contour in contours[:MAX_PANEL_COUNT] if cv2.contourArea(contour) >= min_area]
    panels = _list_panels(contours) * step
    if not (views := _localize_retinal_panels(pixels, panels, layout_model)):
        return
    _validate_disc_count(views, MIN_DISC_SEPARATION * panels[:, 2:].min())
    fields = [field for contour in contours for field in _find_round_fields(contour, foreground)]
    for first, second in combinations(fields, 2):
        min_radius, max_radius = sorted((first.radius, second.radius))
        distance = np.hypot(*(first.centre - second.centre))
        if min_radius >= MIN_FIELD_RADIUS_RATIO * max_radius and distance > 0.25 * max_radius:
            raise RejectedImageError(MONTAGE_REASON if distance < 1.8 * min_radius else STEREO_PAIR_REASON)


def validate_field_angle(localization: Localization) -> None:
    """Raise `RejectedImageError` if the landmarks are closer than `MIN_LANDMARK_DISTANCE_PX`."""
    disc, fovea = localization.disc, localization.fovea
    is_confident = min(disc.probability, fovea.probability) >= CONFIDENT_DISC_PROBABILITY
    if is_confident and np.hypot(*(disc.point - fovea.point)) < MIN_LANDMARK_DISTANCE_PX:
        raise RejectedImageError(
            "The picture is a montage or a wide-field picture. Send single 30° to 60° photographs."
        )


def _find_foreground(thumbnail: Array) -> Array:
    """Return the uint8 mask of the pixels that differ from a black, white or grey background."""
    red, green, blue = cv2.split(thumbnail)
    maximum, minimum = cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue)
    mask = maximum - minimum >= MIN_FOREGROUND_CHROMA
    border_level = np.median(np.concatenate([maximum[[0, -1]].ravel(), maximum[:, [0, -1]].ravel()]))
    if border_level < MAX_BLACK_LEVEL:  # a hazy retina can be almost neutral
        mask |= maximum > border_level + GREY_FOREGROUND_RANGE[0]
    elif mask.mean() < 0.02:
        mask = (maximum > GREY_FOREGROUND_RANGE[0]) & (minimum < GREY_FOREGROUND_RANGE[1])
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))


def _list_panels(contours: list[Array]) -> Array:
    """Return the (N, 4) left, top, width and height of each contour, or of the halves of a single one."""
    boxes = np.array([cv2.boundingRect(contour) for contour in contours], float)
    if len(boxes) > 1:
        return boxes
    origin, size = boxes.reshape(2, 2)
    offset = size / 2 * ((0, 1) if size[1] > 1.1 * size[0] else (1, 0))
    return np.array([[*origin, *size - offset], [*origin + offset, *size - offset]])


def _localize_retinal_panels(
    pixels: Array, panels: Array, layout_model: Model
) -> list[tuple[Array, Localization]]:
    """Return the disc's peak in input pixels, and the localization, of each panel that shows a retina."""
    views = []
    for left, top, width, height in panels[panels[:, 2:].min(axis=1) >= MIN_PANEL_SIZE_PX].astype(int):
        panel = GridImage.from_pixels(np.ascontiguousarray(pixels[top : top + height, left : left + width]))
        localization = localize_landmarks(panel, layout_model)
        if localization.class_probabilities["not_retina"] < MAX_NOT_RETINA_PROBABILITY:
            point = panel.grid.points_to_input(localization.disc.point) + np.array([left, top])
            views.append((point, localization))
    return views


def _validate_disc_count(views: list[tuple[Array, Localization]], min_separation: float) -> None:
    discs = [
        (point, localization.right_eye_probability)
        for point, localization in views
        if localization.disc.probability >= CONFIDENT_DISC_PROBABILITY
    ]
    for (first_point, first_probability), (second_point, second_probability) in combinations(discs, 2):
        if np.hypot(*(first_point - second_point)) >= min_separation:
            are_opposite_eyes = abs(first_probability - second_probability) > 0.8
            raise RejectedImageError(TWO_EYES_REASON if are_opposite_eyes else STEREO_PAIR_REASON)


def _find_round_fields(contour: Array, foreground: Array) -> list[Ellipse]:
    """Return the circles whose arcs form `contour`, and whose interior is foreground."""
    points = select_interior_points(contour[:, 0].astype(float), foreground.shape)
    filled = cv2.drawContours(np.zeros_like(foreground), [contour], 0, 1, cv2.FILLED)
    left, top, width, height = cv2.boundingRect(contour)
    y, x = np.mgrid[top : top + height : 3, left : left + width : 3].reshape(2, -1)
    fields = []
    for _ in range(MAX_PANEL_COUNT):
        if len(points) < MIN_CONTOUR_POINT_COUNT:
            break
        circle = fit_ellipse(points, 0.7 * min(width, height), is_circle=True)
        is_inside = circle.compute_distances(np.column_stack([x, y])) < 0
        if (
            circle.radius > 0.2 * min(width, height)
            and circle.compute_arc_fraction(points) >= MIN_FIELD_ARC_FRACTION
            and filled[y, x][is_inside].sum() > MIN_FIELD_FILL_FRACTION * is_inside.sum()
        ):
            fields.append(circle)
        points = points[~circle.find_inliers(points)]
    return fields
