"""The readable fraction of the macula, the optic disc and the two temporal arcades."""

from dataclasses import dataclass

import numpy as np

from retina_core.anatomy.landmarks import (
    DISC_DIAMETER_MICRONS,
    DISC_TO_FOVEA_MICRONS,
    NOMINAL_FIELD_MICRONS,
    Anatomy,
)
from retina_core.anatomy.readability import Readability, compute_illumination_mask
from retina_core.coverage import RETINAL_PARTS, format_coverage_advice
from retina_core.imaging.grid import COARSE_SIZE, GRID_SIZE
from retina_core.result import Coverage, RetinalPart
from retina_core.utils.typing import Array

# Lengths are multiples of the disc-fovea distance.
DISC_DIAMETER = DISC_DIAMETER_MICRONS / DISC_TO_FOVEA_MICRONS
# An arcade is a band around the fovea, in sectors whose angles are measured from the direction of the disc.
ARCADE_RADII = (0.45, 0.9)
ARCADE_SECTORS_DEGREES = ((20, 70), (70, 120), (120, 180))
MIN_READABLE_FRACTIONS: dict[RetinalPart, float] = {
    "macula": 0.7,
    "disc": 0.5,
    "superior_arcade": 0.45,
    "inferior_arcade": 0.45,
}
# A 30° field clips the arcades, so a sector's area beyond the camera's aperture is not counted against it,
# up to this fraction.
MAX_CLIPPED_FRACTION = 0.7
# The aperture's height must include each arcade's apex, as a 30° field does and a cropped strip does not.
APEX_RADII = (0.7, 0.9)
APEX_DEGREES = (60, 120)


@dataclass(frozen=True)
class _RetinalFrame:
    """Polar coordinates on the grid. Points are complex numbers x + iy."""

    fovea: complex
    disc: complex

    def measure_sector(
        self, mask: Array, centre: complex, radii: tuple[float, float], degrees: tuple[float, float]
    ) -> float:
        """Return the fraction of an annular sector in the coarse `mask`; beyond the grid counts as 0."""
        steps = (np.arange(24) + 0.5) / 24
        # Equal steps of the squared radius give each sample the same area.
        radius = np.sqrt(radii[0] ** 2 + steps * (radii[1] ** 2 - radii[0] ** 2))[:, None]
        angle = np.radians(degrees[0] + steps * (degrees[1] - degrees[0]))
        points = (centre + (self.disc - self.fovea) * radius * np.exp(1j * angle)) * COARSE_SIZE / GRID_SIZE
        coordinates = np.floor([points.imag, points.real]).astype(int)
        y, x = coordinates[:, ((coordinates >= 0) & (coordinates < COARSE_SIZE)).all(axis=0)]
        return np.count_nonzero(mask[y, x]) / points.size


def measure_coverage(readability: Readability, anatomy: Anatomy, *, is_inverted: bool) -> Coverage:
    """Measure each part of the retina. The macula and the disc count only if they were detected."""
    fractions = dict.fromkeys(RETINAL_PARTS, 0.0)
    if frame := _build_frame(anatomy):
        if anatomy.fovea is not None:
            fractions["macula"] = frame.measure_sector(
                readability.mask, frame.fovea, (0, DISC_DIAMETER), (0, 360)
            )
        if anatomy.disc:  # a correctly exposed retina often has a saturated disc
            fractions["disc"] = frame.measure_sector(
                compute_illumination_mask(readability.image), frame.disc, (0, DISC_DIAMETER / 2), (0, 360)
            )
        # Angles increase clockwise on the screen, which is upwards from a disc on the left.
        superior_sign = 1 if (frame.disc.real < frame.fovea.real) != is_inverted else -1
        fractions["superior_arcade"] = _measure_arcade(readability, frame, superior_sign)
        fractions["inferior_arcade"] = _measure_arcade(readability, frame, -superior_sign)
    missing_parts = [part for part in RETINAL_PARTS if fractions[part] < MIN_READABLE_FRACTIONS[part]]
    return Coverage(
        readable_fraction=round(float(readability.mask[readability.aperture_mask].mean()), 3),
        parts={part: round(fraction, 3) for part, fraction in fractions.items()},
        missing_parts=missing_parts,
        advice=format_coverage_advice(missing_parts) if missing_parts else None,
    )


def _measure_arcade(readability: Readability, frame: _RetinalFrame, angle_sign: int) -> float:
    """Return the minimum readable fraction of the arcade's sectors, its apex and its half of the field."""
    aperture_mask = readability.aperture_mask
    is_upper_half = (frame.disc.real < frame.fovea.real) == (angle_sign > 0)
    half = np.s_[: COARSE_SIZE // 2] if is_upper_half else np.s_[COARSE_SIZE // 2 :]
    fractions = [float(readability.mask[half].sum() / max(aperture_mask[half].sum(), 1))]
    for start, end in ARCADE_SECTORS_DEGREES:
        readable_fraction, aperture_fraction = (
            frame.measure_sector(mask, frame.fovea, ARCADE_RADII, (angle_sign * start, angle_sign * end))
            for mask in (readability.mask, aperture_mask)
        )
        fractions.append(readable_fraction / max(aperture_fraction, 1 - MAX_CLIPPED_FRACTION))
    apex_degrees = (angle_sign * APEX_DEGREES[0], angle_sign * APEX_DEGREES[1])
    aperture_rows = np.broadcast_to(aperture_mask.any(axis=1, keepdims=True), aperture_mask.shape)
    return min(*fractions, frame.measure_sector(aperture_rows, frame.fovea, APEX_RADII, apex_degrees))


def _build_frame(anatomy: Anatomy) -> _RetinalFrame | None:
    """Return the frame, with an undetected landmark at its typical position, or None without either."""
    nasal_direction = 1 if anatomy.right_eye_probability > 0.5 else -1
    if anatomy.fovea is not None:
        fovea = complex(*anatomy.fovea)
        if anatomy.disc:
            return _RetinalFrame(fovea, complex(*anatomy.disc.centre))
        distance = GRID_SIZE * DISC_TO_FOVEA_MICRONS / NOMINAL_FIELD_MICRONS
        return _RetinalFrame(fovea, fovea + nasal_direction * distance)
    if anatomy.disc:
        disc = complex(*anatomy.disc.centre)
        return _RetinalFrame(disc - nasal_direction * anatomy.disc.diameter / DISC_DIAMETER, disc)
    return None
