"""Constructed landmarks on the working grid."""

import numpy as np

from retina_core.anatomy.disc import OpticDisc
from retina_core.anatomy.landmarks import Anatomy


def make_disc(centre, diameter=150, corner_count=40):
    angles = np.linspace(0, 2 * np.pi, corner_count, endpoint=False)
    outline = centre + diameter / 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    return OpticDisc(np.array(centre, float), diameter, outline.astype(np.float32), None, 1.0)


def make_left_eye_anatomy(tilt_degrees=8, distance=400, **disc_options):
    """Return landmarks with the disc on the left, and the fovea `tilt_degrees` below it."""
    angle = np.radians(tilt_degrees)
    disc = make_disc((150, 480), **disc_options)
    return Anatomy(disc, disc.centre + distance * np.array([np.cos(angle), np.sin(angle)]), 0.001)
