"""Validation of a file's pixel size against the anatomy."""

from retina_core.anatomy.landmarks import Anatomy
from retina_core.imaging.grid import Grid
from retina_core.result import Scale

# The largest factor between the true scale and that of an average eye. The disc-fovea distance varies by
# about 7% between adults, and the disc's diameter by 12%.
MAX_FACTOR_WITH_FOVEA = 1.35
MAX_FACTOR_WITHOUT_FOVEA = 1.5
# The retinal diameters of fields from about 12° to 75°.
FIELD_MICRONS_RANGE = (3_500, 22_000)


def find_scale_conflict(scale: Scale, anatomy: Anatomy, grid: Grid) -> str | None:
    """Return a warning if the anatomy rules out a file's `scale`. A scale from the caller is not checked."""
    if scale.source == "given":
        return None
    if anatomy.microns_per_pixel:
        factor = scale.microns_per_pixel * grid.step / anatomy.microns_per_pixel
        max_factor = MAX_FACTOR_WITHOUT_FOVEA if anatomy.fovea is None else MAX_FACTOR_WITH_FOVEA
        if 1 / max_factor <= factor <= max_factor:
            return None
        consequence = f"the eye {factor:.1f} times the usual size"
    else:
        field_microns = scale.microns_per_pixel * grid.side
        if FIELD_MICRONS_RANGE[0] <= field_microns <= FIELD_MICRONS_RANGE[1]:
            return None
        consequence = f"the field {field_microns / 1000:.1f} mm wide"
    return (
        f"The file's scale of {scale.microns_per_pixel:g} µm per pixel was ignored: it makes {consequence}."
    )
