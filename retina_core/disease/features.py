"""The input features of the fusion model: classifier logits and lesion statistics."""

from dataclasses import dataclass

import numpy as np

from retina_core.disease.classifier import GRADE_CLASS_NAMES, ClassifierOutput
from retina_core.disease.lesions import LESION_TYPES, LesionMap
from retina_core.result import LesionType
from retina_core.utils.typing import Array

CONFIDENT_LOGIT = 2.5
CLASSIFIER_FEATURE_NAMES = (*GRADE_CLASS_NAMES, "other_disease", "exudates", "diabetes")
LESION_FEATURE_NAMES = tuple(
    f"{lesion_type}.{name}" for lesion_type in LESION_TYPES for name in ("area", "count", "max_logit")
)
FEATURE_NAMES = (
    *CLASSIFIER_FEATURE_NAMES,
    *LESION_FEATURE_NAMES,
    *(f"resolved.{name}" for name in LESION_FEATURE_NAMES),
    "resolved",
)
# Small lesions are not resolved in a field of the first diameter, and fully resolved from the second.
RESOLUTION_RANGE_PX = (512, 1024)


@dataclass(frozen=True)
class DiseaseFeatures:
    """The outputs of the disease networks for one colour image, before thresholding."""

    lesion_maps: dict[LesionType, LesionMap]
    classifier_output: ClassifierOutput
    field_diameter_px: float
    """The diameter of the field of view in the input image."""

    @property
    def resolution(self) -> float:
        """The degree to which small lesions are resolved, from 0 to 1."""
        return float(np.interp(self.field_diameter_px, RESOLUTION_RANGE_PX, (0, 1)))

    @property
    def vector(self) -> Array:
        """The feature values, in the order of `FEATURE_NAMES`. Only confident lesions are counted.

        The `resolved` features are scaled by the resolution, because the absence of small lesions is evidence
        of health only in an image that could show them.
        """
        lesion_statistics = [
            (
                np.log1p(lesion_map.area / 10),
                np.log1p(np.sum(lesion_map.peak_logits >= CONFIDENT_LOGIT)),
                lesion_map.max_logit,
            )
            for lesion_map in self.lesion_maps.values()
        ]
        logits = [self.classifier_output.logits[name] for name in CLASSIFIER_FEATURE_NAMES]
        lesion_features = np.concatenate(lesion_statistics)
        return np.concatenate([logits, lesion_features, self.resolution * lesion_features, [self.resolution]])

    @property
    def exudate_points(self) -> Array:
        """The (N, 2) pixel coordinates of the exudates that determine the macular grade.

        A single false positive could change the grade, so low-confidence lesions are included only if their
        peak is within 1 of the maximum logit.
        """
        exudates = self.lesion_maps["exudates"]
        return exudates.select_points(min(CONFIDENT_LOGIT, exudates.max_logit - 1))
