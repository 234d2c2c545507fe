"""The detector of local contrast enhancement, trained on simulated exports."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from sklearn.model_selection import GroupKFold
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from tqdm import tqdm

from retina_core.datasets.manifest import Sample
from retina_core.evaluation.bootstrap import bootstrap_metric_by_group
from retina_core.exceptions import InputError
from retina_core.imaging.enhancement import ENHANCEMENT_FEATURE_COUNT, extract_enhancement_features
from retina_core.imaging.grid import GridImage
from retina_core.models.card import MetricIntervals, ModelDescription
from retina_core.training.tasks.base import Estimator
from retina_core.utils.typing import Array

FOLD_COUNT = 5
HIDDEN_SIZE = 24
L2_PENALTY = 1.0
# A set contributes this multiple of the square root of its size, so that every camera is represented.
SAMPLE_COUNT_FACTOR = 4
MAX_FALSE_POSITIVE_RATE = 0.003
# The variants of an image: unaltered, with a colour cast, and each of the two enhanced.
IS_ENHANCED = np.array([False, False, True, True])


class EnhancementNetwork(nn.Module):
    """A perceptron with one hidden layer."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(ENHANCEMENT_FEATURE_COUNT, HIDDEN_SIZE)
        self.output = nn.Linear(HIDDEN_SIZE, 1)

    def forward(self, features: Tensor) -> tuple[Tensor]:
        """Return the logit."""
        return (self.output(self.hidden(features).relu()),)


class EnhancementEstimator(Estimator):
    """Fit the detector on colour images and their copies with CLAHE."""

    description = ModelDescription(
        purpose="Detects local contrast enhancement in a colour image. Its setting is the logit from which "
        "an image counts as enhanced.",
        label="Simulated: CLAHE with a clip limit of 1.5 to 4. The figures are cross-validated by patient.",
        inputs={"features": f"(1, {ENHANCEMENT_FEATURE_COUNT}) band amplitudes and correlations in CIELAB"},
        outputs={"enhanced": "logit of enhancement"},
        limits="It has seen no enhancement other than CLAHE, and no export of a real viewer.",
    )
    input_shape = (1, ENHANCEMENT_FEATURE_COUNT)

    def __init__(self, samples: Sequence[Sample], models_directory: Path) -> None:
        self.samples = _select_samples(samples)
        if (patient_count := len({sample.patient_key for sample in self.samples})) < FOLD_COUNT:
            raise InputError(f"The enhancement model needs {FOLD_COUNT} patients, not {patient_count}.")
        rng = np.random.default_rng(0)
        progress = tqdm(self.samples, unit="image", mininterval=5)
        self.features = np.array([extract_variant_features(sample, rng) for sample in progress], np.float32)
        self.network = _fit_network(self.features)

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether the sample is a colour image that is not known to be unreadable."""
        return sample.is_colour and sample.gradable is not False and sample.quality != "poor"

    def select_training_samples(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """Return the samples whose features were measured."""
        return self.samples

    def validate(
        self, network: nn.Module, samples: Sequence[Sample]
    ) -> tuple[dict[str, float], MetricIntervals]:
        """Select the threshold on cross-validated logits, and measure those logits."""
        logits = np.zeros(self.features.shape[:2])
        patient_keys = [sample.patient_key for sample in self.samples]
        for training_indices, test_indices in GroupKFold(FOLD_COUNT).split(logits, groups=patient_keys):
            (fold_logits,) = _fit_network(self.features[training_indices])(
                torch.from_numpy(self.features[test_indices])
            )
            logits[test_indices] = fold_logits.detach().numpy()[..., 0]
        threshold = float(np.quantile(logits[:, ~IS_ENHANCED], 1 - MAX_FALSE_POSITIVE_RATE))
        metrics: MetricIntervals = {}
        for name, index in (("unaltered images flagged", 0), ("enhanced images flagged", 2)):
            metrics |= bootstrap_metric_by_group(name, np.mean, self.samples, logits[:, index] > threshold)
        return {"threshold": threshold}, metrics


def extract_variant_features(sample: Sample, rng: np.random.Generator) -> list[Array]:
    """Return the features of each variant, in the order of `IS_ENHANCED`."""
    image = sample.load_grid_image()
    gains = rng.uniform(0.5, 1.2) * np.exp(rng.normal(0, (0.25, 0.15, 0.4)))
    tone_curves = 255 * gains * np.linspace(0, 1, 256)[:, None] ** rng.uniform(0.75, 1.3)
    tinted = replace(image, pixels=cv2.LUT(image.pixels, tone_curves.clip(0, 255).astype(np.uint8)[None]))
    variants = (image, tinted, _apply_clahe(image, rng), _apply_clahe(tinted, rng))
    return list(map(extract_enhancement_features, variants))


def _apply_clahe(image: GridImage, rng: np.random.Generator) -> GridImage:
    """Enhance the lightness or, in one of four calls, each RGB channel."""
    clahe = cv2.createCLAHE(rng.uniform(1.5, 4), rng.integers(5, 11, 2).tolist())
    if rng.random() < 0.25:
        return replace(image, pixels=cv2.merge([clahe.apply(plane) for plane in cv2.split(image.pixels)]))
    lightness, *chroma = cv2.split(cv2.cvtColor(image.pixels, cv2.COLOR_RGB2LAB))
    return replace(
        image, pixels=cv2.cvtColor(cv2.merge([clahe.apply(lightness), *chroma]), cv2.COLOR_LAB2RGB)
    )


def _fit_network(features: Array) -> EnhancementNetwork:
    """Fit (N, 4, F) `features`, and fold their standardization into the hidden layer."""
    rows = features.reshape(-1, ENHANCEMENT_FEATURE_COUNT).astype(float)
    scaler = StandardScaler().fit(rows)
    classifier = MLPClassifier(
        (HIDDEN_SIZE,), solver="lbfgs", alpha=L2_PENALTY, max_iter=5000, random_state=0
    )
    classifier.fit(scaler.transform(rows), np.tile(IS_ENHANCED, len(features)))
    hidden_weights = classifier.coefs_[0].T / scaler.scale_
    parameters = {
        "hidden.weight": hidden_weights,
        "hidden.bias": classifier.intercepts_[0] - hidden_weights @ scaler.mean_,
        "output.weight": classifier.coefs_[1].T,
        "output.bias": classifier.intercepts_[1],
    }
    network = EnhancementNetwork()
    network.load_state_dict({name: torch.tensor(values) for name, values in parameters.items()})
    return network


def _select_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Return evenly spaced samples of each set."""
    sets = defaultdict(list)
    for sample in samples:
        sets[sample.set_name].append(sample)
    return [
        sample
        for group in sets.values()
        for sample in group[:: max(1, round(np.sqrt(len(group)) / SAMPLE_COUNT_FACTOR))]
    ]
