"""The vessel network's probability maps."""

from dataclasses import dataclass

import numpy as np

from retina_core.imaging.grid import GridImage
from retina_core.models.activations import compute_sigmoid
from retina_core.models.registry import Model
from retina_core.utils.typing import Array


@dataclass(frozen=True)
class VesselMaps:
    """Probability maps: `vessel` on the working grid, `junction` and `crossing` at half its resolution."""

    vessel: Array
    junction: Array
    crossing: Array


def predict_vessel_maps(grid_image: GridImage, model: Model) -> VesselMaps:
    """Run the vessel network with flip augmentation, and mask the maps to the field of view.

    With a single view, the calibres are measurably less repeatable.
    """
    logits = model.predict_with_flip(grid_image.contrast)
    return VesselMaps(
        vessel=np.asarray(compute_sigmoid(logits["vessel"][0]) * grid_image.fov_mask),
        junction=compute_sigmoid(logits["junction"][0]) * grid_image.fov_mask[::2, ::2],
        crossing=compute_sigmoid(logits["crossing"][0]),
    )
