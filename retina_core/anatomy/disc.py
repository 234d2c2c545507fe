"""Segmentation of the optic disc and cup around an estimated centre."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from retina_core.anatomy.localization import normalize_exposure
from retina_core.imaging.grid import GridImage, rescale_points, resize_square
from retina_core.models.registry import Model
from retina_core.utils.typing import Array

CROP_SIZE = 160
DISC_CROP_FRACTION = 0.45
NOMINAL_DIAMETER_PX = 165
# The cup is detected by its pallor, which is lost in an overexposed disc.
MAX_SATURATED_FRACTION = 0.3
# Outlines are traced at this multiple of the crop's resolution.
CONTOUR_UPSAMPLING = 4


@dataclass(frozen=True)
class OpticDisc:
    """The optic disc in grid pixels. `diameter` is that of a circle with the same area as `outline`."""

    centre: Array
    diameter: float
    outline: Array
    cup: Array | None
    visible_fraction: float

    @classmethod
    def from_outline(cls, outline: Array, cup: Array | None, visible_fraction: float) -> Self:
        """Create the disc with the centroid and the area of `outline`."""
        moments = cv2.moments(outline)
        centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        return cls(centroid, float(2 * np.sqrt(moments["m00"] / np.pi)), outline, cup, visible_fraction)

    @property
    def irregularity(self) -> float:
        """The area between `outline` and its best-fitting ellipse, relative to the area of the disc."""
        if len(self.outline) < 5:
            return 0.0
        (x, y), axes, angle = cv2.fitEllipse(self.outline)
        semi_axes = (round(axes[0] / 2), round(axes[1] / 2))
        ellipse = np.array(cv2.ellipse2Poly((0, 0), semi_axes, round(angle), 0, 360, 10)) + np.array([x, y])
        ellipse = cv2.convexHull(ellipse.astype(np.float32))
        area = cv2.contourArea(self.outline)
        intersection_area = cv2.intersectConvexConvex(self.outline, ellipse)[0]
        return (area + cv2.contourArea(ellipse) - 2 * intersection_area) / area


def segment_disc(retina: GridImage, centre: Array, model: Model) -> OpticDisc | None:
    """Segment the disc twice: the first pass estimates the centre and diameter that define the final crop."""
    estimate = _segment_disc_crop(retina, centre, NOMINAL_DIAMETER_PX, model)
    return estimate and _segment_disc_crop(retina, estimate.centre, estimate.diameter, model)


def _segment_disc_crop(retina: GridImage, centre: Array, diameter: float, model: Model) -> OpticDisc | None:
    crop_side = round(diameter / DISC_CROP_FRACTION)
    crop_origin = np.round(centre - crop_side / 2)
    translation = np.column_stack([np.eye(2), -crop_origin])
    pixels = resize_square(
        cv2.warpAffine(retina.pixels, translation, (crop_side, crop_side), flags=cv2.INTER_NEAREST), CROP_SIZE
    )
    crop = normalize_exposure(pixels)
    unflipped, flipped = (model.predict_image(view)["outlines"] for view in (crop, crop[:, ::-1]))
    disc, cup = (
        resize_square(logits, CONTOUR_UPSAMPLING * CROP_SIZE) > 0 for logits in unflipped + flipped[..., ::-1]
    )
    outline, cup_outline = (_trace_outline(mask, crop_side, crop_origin) for mask in (disc, cup & disc))
    if outline is None:
        return None
    colours, disc_area = resize_square(pixels, len(disc)), np.count_nonzero(disc)
    is_black = cv2.inRange(colours, np.zeros(3), np.zeros(3)) > 0
    visible_fraction = np.count_nonzero(disc & ~is_black) / disc_area
    if np.count_nonzero(disc & (cv2.extractChannel(colours, 1) > 248)) / disc_area > MAX_SATURATED_FRACTION:
        cup_outline = None
    return OpticDisc.from_outline(outline, cup_outline, float(visible_fraction))


def _trace_outline(mask: Array, crop_side: int, crop_origin: Array) -> Array | None:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    largest_contour = max(contours, key=cv2.contourArea, default=None)
    if largest_contour is None or cv2.contourArea(largest_contour) < 0.002 * mask.size:
        return None
    return np.asarray(
        rescale_points(cv2.convexHull(largest_contour)[:, 0], crop_side / len(mask)) + crop_origin, np.float32
    )
