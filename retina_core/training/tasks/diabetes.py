"""A dedicated diabetes classifier, for custom labels (thesis 8)."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from torch import nn

from retina_core.datasets import labels
from retina_core.datasets.manifest import Sample
from retina_core.exceptions import InputError
from retina_core.models.card import MetricIntervals, ModelDescription
from retina_core.training import diabetes_calibration
from retina_core.training.diabetes_calibration import DEFAULT_PREVALENCE, LABEL_DESCRIPTIONS
from retina_core.training.tasks.image_classifier import INPUT_DESCRIPTION, ImageClassifierTask, Labels


class DiabetesTask(ImageClassifierTask):
    """Train the model that replaces the diabetes output of the retinopathy model."""

    description = ModelDescription(
        purpose="Estimates from a colour image whether the patient has the label. Average by patient.",
        inputs=INPUT_DESCRIPTION,
        class_names=["diabetes"],
        outputs={"logits": "of the label, before calibration", "evidence": "a coarse map of the logit"},
        limits="Other causes of haemorrhages raise the score. It is calibrated for one prevalence, "
        "and for the cameras and population of its training data.",
    )
    class_weights: ClassVar = {"diabetes": 1.0}

    def __init__(
        self,
        samples: Sequence[Sample],
        models_directory: Path,
        architecture: str = "small",
        backbone: str | None = None,
        prevalence: float = DEFAULT_PREVALENCE,
        views: int = 8,
        inputs: Sequence[str] = (),
    ) -> None:
        if not 0 < prevalence < 1:
            raise InputError(f"--prevalence must be between 0 and 1, not {prevalence:g}.")
        if views < 1:
            raise InputError(f"--views must be at least 1, not {views}.")
        self.prevalence, self.demographics = prevalence, sorted(set(inputs))
        self.column = labels.select_diabetes_column(samples)
        self.description = self.description.model_copy(update={"label": LABEL_DESCRIPTIONS[self.column]})
        super().__init__(self.select_training_samples(samples), models_directory, architecture, backbone)
        self.view_count = views

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether the sample is a colour image with either diabetes label."""
        return sample.is_colour and any(
            labels.get_diabetes_label(sample, column) is not None for column in LABEL_DESCRIPTIONS
        )

    def select_training_samples(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """Return the samples that have the selected label."""
        return [sample for sample in samples if labels.get_diabetes_label(sample, self.column) is not None]

    def check_validation_samples(self, samples: Sequence[Sample]) -> None:
        """Require both classes, with the requested demographics, for the calibration."""
        if not diabetes_calibration.has_both_classes(samples, self.column, self.demographics):
            raise InputError(
                f"Calibration needs held-out patients with {self.column} 0 and with 1"
                f"{''.join(f', with their {name}' for name in self.demographics)}. "
                "Raise --validation, or label more images."
            )

    def get_labels(self, sample: Sample) -> Labels:
        """Return the diabetes target."""
        return {"diabetes": labels.get_diabetes_label(sample, self.column)}

    def validate(
        self, network: nn.Module, samples: Sequence[Sample]
    ) -> tuple[dict[str, float], MetricIntervals]:
        """Calibrate the logit, and measure it by patient."""
        labelled = self.select_training_samples(samples)
        logits = self.predict_logits(network, labelled)["diabetes"]
        return diabetes_calibration.fit_calibration(
            labelled, logits, self.column, self.prevalence, self.demographics
        )
