"""The quality gate's logistic regression, and its threshold."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import StandardScaler
from torch import nn
from tqdm import tqdm

from retina_core.anatomy.localization import localize_landmarks
from retina_core.anatomy.readability import Readability
from retina_core.datasets.manifest import Sample, split_by_patient
from retina_core.evaluation.bootstrap import bootstrap_metric_by_group
from retina_core.evaluation.metrics import compute_auc
from retina_core.exceptions import InputError
from retina_core.models.card import MetricIntervals, ModelDescription
from retina_core.models.registry import ModelLoader, load_model
from retina_core.quality import QualityFeatures, extract_quality_features
from retina_core.training.tasks.base import Estimator
from retina_core.training.tasks.verdicts import FusionNetwork
from retina_core.utils.typing import Array
from retina_core.vessels.segmentation import predict_vessel_maps

FOLD_COUNT = 5
L2_PENALTY = 10
# The fit uses every image of this fraction of the patients, and the first images of each set and grade.
SAMPLED_PATIENT_FRACTION = 0.15
MAX_GRADED_COUNT = 80
# Images without a quality grade count as gradable, unless their findings say otherwise. They keep the fit
# valid for the cameras that have no grades. Each has this weight, and a small set has a minimum total.
UNGRADED_WEIGHT = 0.4
MIN_UNGRADED_SET_WEIGHT = 40
MAX_UNGRADED_WEIGHT = 2
POOR_QUALITY_FINDINGS = ("cataract", "low image quality")
# The threshold stops this fraction of the ungraded images that count as gradable.
UNGRADED_STOP_RATE = 0.07


class QualityEstimator(Estimator):
    """Fit the probability that a grader calls an image poor."""

    description = ModelDescription(
        purpose="Scores an image's quality from measured features. Its setting is the logit from which an "
        "image is ungradable.",
        label="The publishers' quality grades, poor against good. Images without a grade count as good, "
        "unless their findings name a cataract or low quality. The figures are cross-validated by patient.",
        inputs={"features": f"(1, {len(QualityFeatures._fields)}): {', '.join(QualityFeatures._fields)}"},
        outputs={"poor_quality": "logit of the grade poor"},
        limits="Fit it again whenever the vessels or the layout model changes. Only colour photographs have "
        "quality grades.",
    )
    input_shape = (1, len(QualityFeatures._fields))

    def __init__(self, samples: Sequence[Sample], models_directory: Path) -> None:
        self.samples = _select_samples(samples)
        self.is_poor = np.array(list(map(_is_poor, self.samples)))
        self.is_graded = np.array(list(map(_is_graded, self.samples)))
        if min(self.is_poor.sum(), (~self.is_poor).sum()) < FOLD_COUNT:
            raise InputError(
                f"The quality model needs at least {FOLD_COUNT} images whose quality is poor, and as many "
                f"others, not {self.is_poor.sum()} and {(~self.is_poor).sum()}."
            )
        get_model = partial(load_model, models_directory=models_directory)
        progress = tqdm(self.samples, unit="image", mininterval=5)
        self.features = np.array([extract_features(sample, get_model) for sample in progress])
        set_sizes = Counter(sample.set_name for sample in self.samples)
        set_weights = np.array([MIN_UNGRADED_SET_WEIGHT / set_sizes[s.set_name] for s in self.samples])
        self.sample_weights = np.where(
            self.is_graded, 1, set_weights.clip(UNGRADED_WEIGHT, MAX_UNGRADED_WEIGHT)
        )
        weights, bias = self._fit_regression(np.arange(len(self.samples)))
        self.network = FusionNetwork(len(weights), 1)
        self.network.load_state_dict({"weight": torch.tensor(weights[None]), "bias": torch.tensor([bias])})

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether the sample is a colour image that is not between good and poor."""
        return sample.is_colour and sample.quality != "usable"

    def select_training_samples(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """Return the samples whose features were measured."""
        return self.samples

    def validate(
        self, network: nn.Module, samples: Sequence[Sample]
    ) -> tuple[dict[str, float], MetricIntervals]:
        """Select the threshold on cross-validated logits, and measure those logits."""
        logits = np.zeros(len(self.samples))
        patient_keys = [sample.patient_key for sample in self.samples]
        for training_indices, test_indices in GroupKFold(FOLD_COUNT).split(logits, groups=patient_keys):
            weights, bias = self._fit_regression(training_indices)
            logits[test_indices] = self.features[test_indices] @ weights + bias
        is_ordinary = ~self.is_graded & ~self.is_poor
        threshold = (
            float(np.quantile(logits[is_ordinary], 1 - UNGRADED_STOP_RATE)) if is_ordinary.any() else 0
        )
        metrics: MetricIntervals = {}
        for name, metric, is_included, columns in (
            ("AUC", compute_auc, self.is_graded, (self.is_poor, logits)),
            ("poor images stopped", np.mean, self.is_graded & self.is_poor, (logits > threshold,)),
            ("good images stopped", np.mean, self.is_graded & ~self.is_poor, (logits > threshold,)),
            ("ungraded images stopped", np.mean, is_ordinary, (logits > threshold,)),
        ):
            if included := [self.samples[index] for index in np.flatnonzero(is_included)]:
                values = (column[is_included] for column in columns)
                metrics |= bootstrap_metric_by_group(name, metric, included, *values)
        return {"threshold": threshold}, metrics

    def _fit_regression(self, indices: Array) -> tuple[Array, float]:
        """Return the weights and the bias for unscaled features."""
        scaler = StandardScaler().fit(self.features[indices])
        regression = LogisticRegression(alpha=L2_PENALTY).fit(
            scaler.transform(self.features[indices]),
            self.is_poor[indices],
            sample_weight=self.sample_weights[indices],
        )
        weights = regression.coef_[0] / scaler.scale_
        return weights, float(regression.intercept_[0] - weights @ scaler.mean_)


def extract_features(sample: Sample, get_model: ModelLoader) -> QualityFeatures:
    """Return the sample's features, as the analysis computes them."""
    image = sample.load_grid_image()
    readability = Readability(image, predict_vessel_maps(image, get_model("vessels")).vessel)
    localization = localize_landmarks(image, get_model("layout"))
    return extract_quality_features(readability, localization, is_colour=True)


def _is_graded(sample: Sample) -> bool:
    return sample.quality is not None or sample.gradable is False


def _is_poor(sample: Sample) -> bool:
    if _is_graded(sample):
        return sample.quality == "poor" or sample.gradable is False
    return any(finding in sample.findings for finding in POOR_QUALITY_FINDINGS)


def _select_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Return a subset of `samples`, since each image costs a pass of the vessel network."""
    selected = set(split_by_patient(samples, SAMPLED_PATIENT_FRACTION)[1])
    groups = defaultdict(list)
    for sample in filter(_is_graded, samples):
        groups[sample.set_name, _is_poor(sample)].append(sample)
    selected.update(*(group[:MAX_GRADED_COUNT] for group in groups.values()))
    return [sample for sample in samples if sample in selected]
