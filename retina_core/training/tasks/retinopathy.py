"""The multi-output classifier: retinopathy grades, maculopathy, other disease, diabetes and image quality."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from torch import nn

from retina_core.datasets import labels
from retina_core.datasets.manifest import Sample
from retina_core.disease.classifier import GRADE_CLASS_NAMES
from retina_core.evaluation.bootstrap import bootstrap_metric, bootstrap_metric_by_group
from retina_core.evaluation.metrics import compute_auc
from retina_core.models.card import MetricIntervals, ModelDescription
from retina_core.training import diabetes_calibration
from retina_core.training.tasks.image_classifier import INPUT_DESCRIPTION, ImageClassifierTask, Labels

# Auxiliary outputs. They train the network to reject other findings, and are not reported.
FINDING_CLASS_NAMES = ("cataract", "glaucoma", "macular_degeneration", "myopia", "membrane", "drusen")
CLASS_NAMES = (
    *GRADE_CLASS_NAMES,
    "exudates",
    "macular_exudates",
    "other_disease",
    "diabetes",
    "poor_quality",
    *FINDING_CLASS_NAMES,
)
# A set is sampled in proportion to its size raised to this power.
SET_SIZE_EXPONENT = 0.75
# Added to an image's sampling weight of 1 for each grade that it reaches. Severe grades are rare.
GRADE_SAMPLING_BONUSES = (0.3, 0.4, 0.2, 0.6)


class RetinopathyTask(ImageClassifierTask):
    """Train on the publishers' labels, each of which covers only some of the classes."""

    description = ModelDescription(
        purpose="Classifies a colour image: retinopathy grades on the international scale, exudates, other "
        "disease, diabetes and image quality. The verdicts model combines it with the lesions.",
        inputs=INPUT_DESCRIPTION,
        class_names=list(CLASS_NAMES),
        outputs={"logits": f"of {', '.join(CLASS_NAMES)}", "evidence": "a coarse map for each logit"},
        limits="It can miss a single microaneurysm. Its training data has few proliferative eyes and few "
        "of each other disease, and is mostly of Chinese and Indian adults. It starts from ImageNet weights.",
    )
    class_weights: ClassVar = dict.fromkeys(CLASS_NAMES, 0.15) | {
        "grade_1": 1.2,
        "grade_2": 2,
        "grade_3": 1,
        "grade_4": 0.5,
        "exudates": 0.5,
        "macular_exudates": 0.5,
        "other_disease": 0.5,
        "diabetes": 0.5,
        "poor_quality": 0.8,
    }

    def __init__(
        self,
        samples: Sequence[Sample],
        models_directory: Path,
        backbone: str | None = None,
    ) -> None:
        self.diabetes_column = labels.select_diabetes_column(samples)
        label = diabetes_calibration.LABEL_DESCRIPTIONS[self.diabetes_column]
        self.description = self.description.model_copy(update={"label": label})
        super().__init__(samples, models_directory, "small", backbone)
        set_sizes = Counter(sample.set_name for sample in samples)
        grades = np.array([[row[name] or 0 for name in GRADE_CLASS_NAMES] for row in self.labels], float)
        weights = 1 + grades @ GRADE_SAMPLING_BONUSES
        weights *= [set_sizes[sample.set_name] ** (SET_SIZE_EXPONENT - 1) for sample in samples]
        self.sampling_probabilities = weights / weights.sum()

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether the sample is a colour image with a grade, an exudate label or a quality label."""
        label_values = (
            labels.has_grade_at_least(sample, 1),
            labels.has_exudates(sample),
            labels.get_poor_quality_target(sample),
        )
        return sample.is_colour and any(label is not None for label in label_values)

    def get_labels(self, sample: Sample) -> Labels:
        """Return the target of each of `CLASS_NAMES`."""
        return {
            **{name: labels.has_grade_at_least(sample, i) for i, name in enumerate(GRADE_CLASS_NAMES, 1)},
            **{name: labels.has_finding(sample, name) for name in FINDING_CLASS_NAMES},
            "exudates": labels.has_exudates(sample),
            "macular_exudates": labels.has_macular_exudates(sample),
            "other_disease": labels.has_other_disease(sample),
            "diabetes": labels.get_diabetes_label(sample, self.diabetes_column),
            "poor_quality": labels.get_poor_quality_target(sample),
        }

    def validate(
        self, network: nn.Module, samples: Sequence[Sample]
    ) -> tuple[dict[str, float], MetricIntervals]:
        """Calibrate the diabetes output if its labels allow, and measure each class's AUC."""
        logits = self.predict_logits(network, samples)
        rows = [self.get_labels(sample) for sample in samples]
        metrics: MetricIntervals = {}
        for name in CLASS_NAMES:
            targets = np.array([row[name] for row in rows], float)
            indices = np.flatnonzero(np.isin(targets, (0, 1))).tolist()
            labelled, columns = [samples[i] for i in indices], (targets[indices], logits[name][indices])
            if name in ("grade_2", "poor_quality"):
                metrics |= bootstrap_metric_by_group(f"{name} AUC", compute_auc, labelled, *columns)
            else:
                patient_keys = [sample.patient_key for sample in labelled]
                metrics |= bootstrap_metric(f"{name} AUC", compute_auc, patient_keys, *columns)
        if not diabetes_calibration.has_both_classes(samples, self.diabetes_column):
            return {}, metrics
        settings, diabetes_metrics = diabetes_calibration.fit_calibration(
            samples, logits["diabetes"], self.diabetes_column
        )
        return settings, metrics | {f"diabetes {name}": value for name, value in diabetes_metrics.items()}
