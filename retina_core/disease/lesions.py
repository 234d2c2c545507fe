"""Segmentation of the four lesion types of diabetic retinopathy."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, get_args

import cv2
import numpy as np

from retina_core.anatomy.disc import OpticDisc
from retina_core.disease.lesion_input import LESION_INPUT_CHANNELS, build_lesion_input
from retina_core.imaging.field_inference import predict_field
from retina_core.imaging.grid import GridImage
from retina_core.models.registry import Model
from retina_core.result import LesionType
from retina_core.utils.typing import Array

LESION_TYPES: tuple[LesionType, ...] = get_args(LesionType)
# Logits are quantized to uint8 as ZERO_POINT + LEVELS_PER_LOGIT * logit.
LEVELS_PER_LOGIT = 10
ZERO_POINT = 128
MIN_LOGIT = -4.0


class _LesionPixels(NamedTuple):
    points: Array
    logits: Array
    component_indices: Array


@dataclass(frozen=True)
class LesionMap:
    """The uint8 logits of one lesion type on the grid. A lesion is a connected component of `mask`."""

    quantized_logits: Array

    @classmethod
    def empty_like(cls, template: LesionMap) -> Self:
        """Return a map of the same shape as `template`, without lesions."""
        return cls(np.zeros_like(template.quantized_logits))

    @cached_property
    def mask(self) -> Array:
        """The pixels whose logit is not negative."""
        return np.asarray(self.quantized_logits >= ZERO_POINT)

    @cached_property
    def peak_logits(self) -> Array:
        """The maximum logit of each lesion."""
        peak_logits = np.zeros(self._pixels.component_indices.max(initial=-1) + 1)
        np.maximum.at(peak_logits, self._pixels.component_indices, self._pixels.logits)
        return peak_logits

    @cached_property
    def max_logit(self) -> float:
        """The maximum logit of the map, which also ranks images without lesions."""
        return max((int(self.quantized_logits.max()) - ZERO_POINT) / LEVELS_PER_LOGIT, MIN_LOGIT)

    @property
    def area(self) -> int:
        """The total lesion area, in grid pixels."""
        return len(self._pixels.points)

    def shift_logits(self, offset: float) -> LesionMap:
        """Return the map with `offset` added to every logit, which lowers the detection threshold."""
        if not offset:
            return self
        return LesionMap(cv2.convertScaleAbs(self.quantized_logits, beta=offset * LEVELS_PER_LOGIT))

    def select_points(self, min_peak_logit: float) -> Array:
        """Return the (x, y) of every pixel of the lesions whose peak is at least `min_peak_logit`."""
        is_selected = self.peak_logits[self._pixels.component_indices] >= min_peak_logit
        return np.asarray(self._pixels.points[is_selected])

    @cached_property
    def _pixels(self) -> _LesionPixels:
        y, x = np.divmod(np.flatnonzero(self.mask), self.mask.shape[1])
        component_indices = cv2.connectedComponents(self.mask.view(np.uint8))[1][y, x] - 1 if len(y) else y
        logits = (self.quantized_logits[y, x] - np.float32(ZERO_POINT)) / LEVELS_PER_LOGIT
        return _LesionPixels(np.column_stack([x, y]), logits, component_indices)


def segment_lesions(retina: GridImage, disc: OpticDisc | None, model: Model) -> dict[LesionType, LesionMap]:
    """Segment each lesion type within the field of view, excluding the optic disc."""
    search_mask = retina.fov_mask.astype(np.uint8)
    if disc:  # disc pallor and vessel reflexes cause false positives
        cv2.fillConvexPoly(search_mask, disc.outline.round().astype(np.int32), 0)
    has_band_channel = model.input_channel_count == LESION_INPUT_CHANNELS
    inputs = build_lesion_input(retina) if has_band_channel else retina.contrast
    logit_maps = predict_field(model, inputs, retina)["lesions"]
    return {
        lesion_type: LesionMap(_quantize_logits(logits) * search_mask)
        for lesion_type, logits in zip(LESION_TYPES, logit_maps, strict=True)
    }


def _quantize_logits(logits: Array) -> Array:
    return cv2.addWeighted(logits, LEVELS_PER_LOGIT, logits, 0, ZERO_POINT - 0.5, dtype=cv2.CV_8U)
