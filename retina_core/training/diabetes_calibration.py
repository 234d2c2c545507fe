"""Calibration of a diabetes logit to a probability at a stated prevalence."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from retina_core.datasets.labels import DiabetesColumn, get_diabetes_label
from retina_core.datasets.manifest import Sample, group_indices_by_patient
from retina_core.disease.diabetes import build_covariates, compute_probability
from retina_core.evaluation import bootstrap
from retina_core.evaluation.metrics import compute_auc, compute_confusion, compute_dice, compute_kappa
from retina_core.models.card import MetricIntervals
from retina_core.utils.typing import Array

DEFAULT_PREVALENCE = 0.1
# The manifest columns that can be the label, and the text that results quote for each.
LABEL_DESCRIPTIONS: dict[DiabetesColumn, str] = {
    "diabetes": "diabetes: diabetes status, as recorded by the programme that trained this model. "
    "The score is an estimate from the retina, and does not replace a glucose test.",
    "dr_in_person": "dr_in_person: diabetic retinopathy in either eye, not diabetes status. "
    "A high score is retinal evidence of diabetes; a low one does not rule diabetes out.",
}


def has_both_classes(
    samples: Sequence[Sample], column: DiabetesColumn, demographics: Sequence[str] = ()
) -> bool:
    """Return whether `column` is both 0 and 1 among the samples whose `demographics` are known."""
    usable = (sample for sample in samples if _get_covariates(sample, 0).keys() >= set(demographics))
    return {get_diabetes_label(sample, column) for sample in usable} >= {False, True}


def fit_calibration(
    samples: Sequence[Sample],
    logits: Array,
    column: DiabetesColumn,
    prevalence: float = DEFAULT_PREVALENCE,
    demographics: Sequence[str] = (),
) -> tuple[dict[str, float], MetricIntervals]:
    """Return the card's calibration settings, and the metrics by patient, on the samples with `column`."""
    indices = [
        index for index, sample in enumerate(samples) if get_diabetes_label(sample, column) is not None
    ]
    labelled = [samples[index] for index in indices]
    y_true = np.array([get_diabetes_label(sample, column) for sample in labelled])
    rows = [_get_covariates(samples[index], float(logits[index])) for index in indices]
    settings = {"prevalence": prevalence} | _fit_regression("picture", ["logit"], rows, y_true, prevalence)
    if demographics:
        settings |= _fit_regression("personal", ["logit", *demographics], rows, y_true, prevalence)
    scores = np.array([compute_probability(row, settings) for row in rows])
    return settings, _compute_patient_metrics(labelled, y_true, scores, prevalence)


def _get_covariates(sample: Sample, network_logit: float) -> dict[str, float]:
    return build_covariates(network_logit, sample.age, sample.sex)


def _fit_regression(
    prefix: str, names: list[str], rows: list[dict[str, float]], y_true: Array, prevalence: float
) -> dict[str, float]:
    design = np.array([[row.get(name, np.nan) for name in names] for row in rows])
    is_complete = np.isfinite(design).all(axis=1)
    regression = LogisticRegression(class_weight="balanced").fit(design[is_complete], y_true[is_complete])
    offset = regression.intercept_[0] + logit(prevalence)
    coefficients = zip(("offset", *names), (offset, *regression.coef_[0]), strict=True)
    return {f"{prefix}.{name}": round(float(value), 5) for name, value in coefficients}


def _compute_patient_metrics(
    samples: Sequence[Sample], y_true: Array, scores: Array, prevalence: float
) -> MetricIntervals:
    """Return AUC, κ and F1. A patient is predicted positive if their mean score exceeds `prevalence`."""
    groups = group_indices_by_patient(samples)
    patients = [samples[indices[0]] for indices in groups]
    is_positive = np.array([y_true[indices].any() for indices in groups])
    mean_scores = np.array([scores[indices].mean() for indices in groups])
    metrics = bootstrap.bootstrap_metric_by_group(
        "AUC by person", compute_auc, patients, is_positive, mean_scores
    )
    for name, compute_metric in (("κ", compute_kappa), ("F1", compute_dice)):
        metrics |= bootstrap.bootstrap_metric(
            f"{name} by person",
            lambda *columns, compute_metric=compute_metric: compute_metric(compute_confusion(*columns)),
            [patient.patient_key for patient in patients],
            is_positive,
            mean_scores > prevalence,
        )
    return metrics
