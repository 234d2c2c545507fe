"""The eye that an image shows, and whether the image is rotated by 180°.

The disc is nasal to the fovea, so an inverted right eye resembles an upright left eye. The fovea also lies
below the disc's centre, which distinguishes the two.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from retina_core.anatomy.landmarks import Anatomy
from retina_core.options import Eye

MIN_EYE_PROBABILITY = 0.6
CONFIDENT_EYE_PROBABILITY = 0.95

# The angle by which the fovea lies below the disc in upright training images: the median, and the standard
# deviation that the interquartile range implies.
MEAN_TILT_DEGREES = 8.0
TILT_DEVIATION_DEGREES = 4.3
# Beyond this angle the image is on its side, and the position of the disc does not identify the eye.
MAX_TILT_DEGREES = 50
# The prior probabilities of an inverted image. A handheld lens inverts it, but many applications undo that.
CAMERA_INVERSION_PRIOR = 0.08
LENS_INVERSION_PRIOR = 0.5

INVERSION_WARNING = "The picture appears to be upside down."


@dataclass(frozen=True)
class Laterality:
    """The eye that an image shows."""

    eye: Eye | None
    """The stated eye, otherwise `inferred_eye`."""
    inferred_eye: Eye | None
    has_conflict: bool
    """Whether the image confidently contradicts the stated eye."""
    is_inverted: bool
    """Whether the image shows `eye` rotated by 180°."""

    @property
    def apparent_eye(self) -> Eye | None:
        """The eye whose upright image has the disc on the same side."""
        if self.eye and self.is_inverted:
            return "left" if self.eye == "right" else "right"
        return self.eye


def measure_tilt(anatomy: Anatomy) -> float | None:
    """Return the angle in degrees by which the fovea lies below the disc, or None without both."""
    if anatomy.disc is None or anatomy.fovea is None:
        return None
    dx, dy = anatomy.fovea - anatomy.disc.centre
    return float(np.degrees(np.arctan2(dy, abs(dx))))


def infer_laterality(
    anatomy: Anatomy, stated_eye: Eye | None, *, is_gradable: bool, inversion_prior: float
) -> Laterality:
    """Combine `stated_eye` with the anatomy, which must be conclusive for an ungradable image.

    Evidence of inversion can explain a disagreement with `stated_eye`, but never causes one.
    """
    tilt = measure_tilt(anatomy)
    if (anatomy.disc is None and anatomy.fovea is None) or abs(tilt or 0) > MAX_TILT_DEGREES:
        return Laterality(stated_eye, None, has_conflict=False, is_inverted=False)
    # The log-likelihood ratio of two normal distributions with opposite means.
    tilt_evidence = -2 * MEAN_TILT_DEGREES * (tilt or 0) / TILT_DEVIATION_DEGREES**2
    inversion_probability = float(expit(logit(inversion_prior) + tilt_evidence))
    upright_probability = anatomy.right_eye_probability
    right_probability = upright_probability + inversion_probability * (1 - 2 * upright_probability)

    confident_eye = _select_eye(right_probability, CONFIDENT_EYE_PROBABILITY)
    inferred_eye = _select_eye(right_probability, MIN_EYE_PROBABILITY) if is_gradable else confident_eye
    apparent_eye = _select_eye(upright_probability, MIN_EYE_PROBABILITY)
    eye = stated_eye or inferred_eye
    is_opposite = bool(eye and apparent_eye and eye != apparent_eye)
    has_conflict = is_opposite and confident_eye == apparent_eye
    return Laterality(eye, inferred_eye, has_conflict, is_inverted=is_opposite and not has_conflict)


def _select_eye(right_probability: float, min_probability: float) -> Eye | None:
    if max(right_probability, 1 - right_probability) < min_probability:
        return None
    return "right" if right_probability > 0.5 else "left"
