"""A retinal patch, lifted to positions, orientations, curvatures and intensities (thesis 4.4.1, 6.2.4)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree
from skimage.filters import threshold_otsu
from skimage.morphology import skeletonize

from retina_core.grouping.curvature import compute_curvature
from retina_core.grouping.elements import Elements, compute_dominant_angles
from retina_core.grouping.windows import Window
from retina_core.imaging.grid import GridImage
from retina_core.lifting import lift
from retina_core.lifting.resampling import ResampledImage
from retina_core.options import Modality
from retina_core.utils.typing import Array

# Padding around a window, for the support of the filters.
MARGIN_PX = 14
# Otsu's method returns a threshold even for a patch with no vessel.
MIN_THRESHOLD = 0.1
# Per pixel. Higher curvatures are mostly junction corners, and would link crossing vessels.
MAX_CURVATURE = 0.05
GAMMA, SLO_GAMMA = 1.5, 1.8


@dataclass(frozen=True, eq=False)
class Patch:
    """The vessel mask of a window and its line elements, in window coordinates."""

    mask: Array
    elements: Elements

    def paint(self, labels: Array) -> Array:
        """Return a label image: each vessel pixel has its nearest element's label, and the background −1."""
        label_image = np.full(self.mask.shape, -1)
        if len(labels):
            label_image[self.mask] = labels[
                KDTree(self.elements.points).query(np.argwhere(self.mask)[:, ::-1])[1]
            ]
        return label_image


@dataclass(frozen=True, eq=False)
class PatchSource:
    """The green and red channels (vessels are bright) and the vessel probability, at 25 µm per pixel."""

    green: Array
    red: Array
    vessel: Array
    gamma: float = GAMMA

    @classmethod
    def of(
        cls, grid_image: GridImage, vessel_probability: Array, microns_per_pixel: float, modality: Modality
    ) -> PatchSource:
        """Resample `grid_image` and `vessel_probability`, whose scale is `microns_per_pixel`."""
        channel_swapped = replace(grid_image, pixels=grid_image.pixels[..., [1, 0, 2]])
        green, red = (
            ResampledImage.from_grid_image(image, microns_per_pixel)
            for image in (grid_image, channel_swapped)
        )
        gamma = SLO_GAMMA if modality == "slo" else GAMMA
        return cls(green.image, red.image, green.image_from_grid(vessel_probability), gamma)

    def patch(self, window: Window) -> Patch:
        """Threshold `window` by Otsu's method, and lift its vessel pixels (eq. 6.22).

        The intensity is √(I_g² + I_r²) of the enhanced channels, divided by its maximum.
        """
        window_slices, padded_slices = (
            window.get_slices(self.vessel.shape),
            window.get_slices(self.vessel.shape, MARGIN_PX),
        )
        if not (probability := self.vessel[window_slices]).size:
            raise ValueError(f"window {window} is outside the image of shape {self.vessel.shape}.")
        mask = probability > max(threshold_otsu(probability), MIN_THRESHOLD)
        # The skeleton plus a checkerboard subsample clusters as well as all pixels, in a third of the time.
        element_mask = skeletonize(mask) | (mask & (np.indices(mask.shape).sum(axis=0) % 2 == 0))
        points = np.argwhere(element_mask)[:, ::-1]
        padded_points = points + np.array(
            [window_slices[axis].start - padded_slices[axis].start for axis in (1, 0)]
        )
        green, red = lift(self.green[padded_slices]), lift(self.red[padded_slices])
        angles = compute_dominant_angles(green, padded_points)
        curvatures = compute_curvature(green, padded_points, angles)[0].clip(-MAX_CURVATURE, MAX_CURVATURE)
        enhanced = np.hypot(*(score.enhanced(self.gamma).inverse() for score in (green, red)))
        intensities = enhanced[padded_points[:, 1], padded_points[:, 0]]
        return Patch(mask, Elements(points, angles, curvatures, intensities / intensities.max(initial=1e-6)))
