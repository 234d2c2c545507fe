"""The fusion model, which combines the classifier's logits with the lesions, and its thresholds."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from tqdm import tqdm

from retina_core.analysis import examine
from retina_core.datasets import labels
from retina_core.datasets.manifest import Sample, split_by_patient
from retina_core.disease.features import FEATURE_NAMES
from retina_core.disease.grading import FUSED_CLASS_NAMES, compute_scores
from retina_core.evaluation import thresholds
from retina_core.evaluation.bootstrap import bootstrap_metric
from retina_core.evaluation.metrics import compute_auc
from retina_core.exceptions import InputError
from retina_core.models.card import MetricIntervals, ModelDescription
from retina_core.models.registry import load_model
from retina_core.options import AnalysisParameters, Options
from retina_core.training.scored_visits import ScoredVisits
from retina_core.training.tasks.base import Estimator
from retina_core.utils.typing import Array

FOLD_COUNT = 5
L2_PENALTY = 10
MAX_OTHER_DISEASE_FALSE_POSITIVE_RATE = 0.01
# Most eyes with exudates have only a grade as their label, so the labelled ones understate the prevalence.
POSITIVE_WEIGHTS = {"exudates": 5}
# The prefixes of the features that each output uses.
FEATURE_PREFIXES = dict.fromkeys(FUSED_CLASS_NAMES, ("grade_", "resolved")) | {
    "other_disease": ("other_disease",),
    "exudates": ("exudates.", "haemorrhages.", "grade_1"),
}
MIN_CLASS_IMAGE_COUNT = 2
# The manifest's column for each output that is not a grade.
LABEL_COLUMNS = {"other_disease": "findings", "exudates": "exudates_present"}
MORE_LABELS_ADVICE = (
    "Label more images, or train the lesions and retinopathy models with a larger --validation."
)


class FusionNetwork(nn.Linear):
    """One logistic regression for each of `FUSED_CLASS_NAMES`."""

    def forward(self, features: Tensor) -> tuple[Tensor]:  # type: ignore[override]
        """Return the logits."""
        return (super().forward(features),)


class FusionEstimator(Estimator):
    """Fit the fusion model on the patients that the lesions and retinopathy models held out."""

    description = ModelDescription(
        purpose="Combines the lesions and the retinopathy model's logits into probabilities. Its settings "
        "are the operating point.",
        label="The publishers' grades on the international scale, and their findings for each eye. "
        "The figures are cross-validated among the patients that neither network was trained on.",
        inputs={"features": f"(1, {len(FEATURE_NAMES)}): {', '.join(FEATURE_NAMES)}"},
        outputs={"logits": f"of {', '.join(FUSED_CLASS_NAMES)}"},
        limits="Fit it again whenever the lesions or the retinopathy model changes. Disease was more common "
        "in its data than in screening. Other disease is often missed.",
    )
    input_shape = (1, len(FEATURE_NAMES))

    def __init__(self, samples: Sequence[Sample], models_directory: Path) -> None:
        cards = (load_model(name, models_directory).card for name in ("lesions", "retinopathy"))
        held_out = split_by_patient(samples, min(card.training["validation"] for card in cards))[1]
        _validate_labels(held_out)  # before the slow analysis
        progress = tqdm(held_out, unit="image", mininterval=5)
        rows = {sample: row for sample in progress if (row := extract_features(sample, models_directory))}
        self.samples = list(rows)
        self.features = np.array([features for features, _ in rows.values()])
        self.is_gradable = np.array([is_gradable for _, is_gradable in rows.values()])
        _validate_labels(self.samples)
        self.targets = _stack_targets(self.samples)
        weights, biases = _fit_regressions(self.features, self.targets)
        self.network = FusionNetwork(*weights.shape[::-1])
        self.network.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(biases)})

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether the sample is a colour image with a label for any output."""
        return sample.is_colour and any(target is not None for target in _get_targets(sample))

    def select_training_samples(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """Return the samples that the two networks held out."""
        return self.samples

    def validate(
        self, network: nn.Module, samples: Sequence[Sample]
    ) -> tuple[dict[str, float], MetricIntervals]:
        """Select the thresholds on cross-validated scores, and measure those scores."""
        patient_keys = [sample.patient_key for sample in self.samples]
        scores = self._cross_validate(np.unique(patient_keys, return_inverse=True)[1] % FOLD_COUNT)
        targets = dict(zip(FUSED_CLASS_NAMES, self.targets.T, strict=True))
        visits = self._score_visits(scores["grade_2"])
        point = thresholds.select_operating_point(
            visits.graded_visits, visits.scores, scores["grade_3"], thresholds.DEFAULT_SENSITIVITY
        )
        other_disease_threshold = thresholds.select_specific_threshold(
            scores["other_disease"][targets["other_disease"] == 0], MAX_OTHER_DISEASE_FALSE_POSITIVE_RATE
        )
        settings = point.model_dump() | {"other_disease": other_disease_threshold}
        settings |= visits.select_review_thresholds()
        metrics = visits.measure_triage(settings) | self._measure_left_out_sets(visits, settings)
        for name in FUSED_CLASS_NAMES:
            indices = np.flatnonzero(np.isfinite(targets[name]))
            labelled_keys = [patient_keys[index] for index in indices]
            metrics |= bootstrap_metric(
                f"{name} AUC", compute_auc, labelled_keys, targets[name][indices], scores[name][indices]
            )
        return settings, metrics

    def _measure_left_out_sets(self, visits: ScoredVisits, settings: dict[str, float]) -> MetricIntervals:
        """Measure each set with regressions and `review` thresholds that were fitted on the other sets."""
        set_names = np.array([sample.set_name for sample in self.samples])
        if len(set(set_names)) == 1:
            return {}
        transferred = self._score_visits(self._cross_validate(set_names)["grade_2"])
        metrics: MetricIntervals = {}
        for set_name in np.unique(visits.set_names):
            is_left_out = visits.set_names == set_name
            if (others := visits.select(~is_left_out)).has_both_classes:
                set_metrics = transferred.select(is_left_out).measure_triage(
                    settings | others.select_review_thresholds(), by_group=False
                )
                metrics |= {f"{name}, {set_name} left out": value for name, value in set_metrics.items()}
        return metrics

    def _score_visits(self, image_scores: Array) -> ScoredVisits:
        gradable_scores = np.where(self.is_gradable, image_scores, np.nan)
        resolutions = self.features[:, FEATURE_NAMES.index("resolved")]
        return ScoredVisits.from_images(self.samples, gradable_scores, resolutions)

    def _cross_validate(self, folds: Array) -> dict[str, Array]:
        """Return each output's scores, from regressions that were fitted without the image's fold."""
        logits = np.zeros(self.targets.shape)
        for fold in np.unique(folds):
            weights, biases = _fit_regressions(self.features[folds != fold], self.targets[folds != fold])
            logits[folds == fold] = self.features[folds == fold] @ weights.T + biases
        rows = list(map(compute_scores, logits))
        return {name: np.array([row[name] for row in rows]) for name in FUSED_CLASS_NAMES}


def extract_features(sample: Sample, models_directory: Path) -> tuple[Array, bool] | None:
    """Return the sample's feature vector and whether it is gradable, or None if the image is rejected."""
    parameters = AnalysisParameters(modality="colour")
    state = examine(sample.path.read_bytes(), parameters, Options(models=models_directory))
    if not (state.disease and state.disease.features):
        return None
    return state.disease.features.vector, state.result.status == "analysed"


def _validate_labels(samples: Sequence[Sample]) -> None:
    """Raise `InputError` unless `samples` have both classes of each output and of the graded visits."""
    for name, y_true in zip(FUSED_CLASS_NAMES, _stack_targets(samples).T, strict=True):
        if min(np.sum(y_true == 0), np.sum(y_true == 1)) < MIN_CLASS_IMAGE_COUNT:
            raise InputError(
                f"The verdicts model needs {MIN_CLASS_IMAGE_COUNT} held-out images with {name} and as many "
                f"without, according to the {LABEL_COLUMNS.get(name, 'dr_grade')} column. "
                + MORE_LABELS_ADVICE
            )
    if len({visit.is_referable for visit in thresholds.list_graded_visits(samples)}) < 2:
        raise InputError(
            "The verdicts model needs held-out patients with referable disease and without, whose images all "
            f"have a dr_grade. {MORE_LABELS_ADVICE}"
        )


def _stack_targets(samples: Sequence[Sample]) -> Array:
    """Return one row for each sample and one column for each output, with NaN for a missing label."""
    return np.array(list(map(_get_targets, samples)), float).reshape(-1, len(FUSED_CLASS_NAMES))


def _get_targets(sample: Sample) -> list[bool | None]:
    grades = [labels.has_grade_at_least(sample, grade) for grade in (1, 2, 3, 4)]
    return [*grades, labels.has_other_disease(sample), labels.has_exudates(sample)]


def _fit_regressions(features: Array, targets: Array) -> tuple[Array, Array]:
    """Return the weights and biases, for unscaled features, of one regression for each output."""
    scaler = StandardScaler().fit(features)
    weights, biases = np.zeros((len(FUSED_CLASS_NAMES), len(FEATURE_NAMES))), np.zeros(len(FUSED_CLASS_NAMES))
    for index, (name, y_true) in enumerate(zip(FUSED_CLASS_NAMES, targets.T, strict=True)):
        is_labelled = np.isfinite(y_true)
        is_used = [feature.startswith(FEATURE_PREFIXES[name]) for feature in FEATURE_NAMES]
        if len(np.unique(y_true[is_labelled])) == 2:  # one fold may hold every example of a rare grade
            design = scaler.transform(features)[is_labelled][:, is_used]
            class_weight = {0: 1, 1: POSITIVE_WEIGHTS.get(name, 1)}
            regression = LogisticRegression(alpha=L2_PENALTY, class_weight=class_weight)
            regression.fit(design, y_true[is_labelled])
            weights[index, is_used] = regression.coef_[0] / scaler.scale_[is_used]
            biases[index] = regression.intercept_[0] - weights[index] @ scaler.mean_
    return weights, biases
