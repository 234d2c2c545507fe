"""Metrics that combine several images of a patient. Each function takes the results of one set."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from retina_core.biomarkers.catalogue import MAIN_BIOMARKERS
from retina_core.datasets.labels import get_diabetes_label, select_diabetes_column
from retina_core.datasets.manifest import Sample
from retina_core.evaluation.calibration import decide_visit
from retina_core.evaluation.metrics import compute_auc, compute_icc, compute_ratio
from retina_core.evaluation.thresholds import GradedVisit, list_graded_visits
from retina_core.outcome import ScreeningDecision
from retina_core.result import Result
from retina_core.triage import triage_visit

_NO_OTHER_FINDING = re.compile("|normal fundus|mild non ?proliferative retinopathy")


@dataclass(frozen=True)
class ScreenedPatient:
    """A patient's reference standard, and the decision and score of their visit."""

    visit: GradedVisit
    decision: ScreeningDecision
    score: float


def list_screened_patients(results: Mapping[Sample, Result]) -> list[ScreenedPatient]:
    """Decide the visit of each patient who has graded images of both eyes.

    Patients without referable disease are excluded if their `findings` name anything but a normal fundus
    or mild retinopathy.
    """
    samples = list(results)
    patients = []
    for visit in list_graded_visits(samples):
        visit_samples = [samples[index] for index in visit.indices]
        has_other_finding = not all(_NO_OTHER_FINDING.fullmatch(sample.findings) for sample in visit_samples)
        has_both_eyes = {sample.eye for sample in visit_samples} == {"left", "right"}
        if has_both_eyes and (visit.is_referable or not has_other_finding):
            visit_results = [results[sample] for sample in visit_samples]
            score = triage_visit([(result.eye, result) for result in visit_results]).score or 0
            patients.append(ScreenedPatient(visit, decide_visit(visit_results), score))
    return patients


def count_screening_outcomes(patients: Sequence[ScreenedPatient]) -> dict[str, tuple[int, int]]:
    """Return the numerator and the denominator of each rate. Any outcome but `no_referral` is a catch."""
    referable = [patient.decision.outcome for patient in patients if patient.visit.is_referable]
    severe = [patient.decision.outcome for patient in patients if patient.visit.is_severe]
    healthy = [patient.decision.outcome for patient in patients if not patient.visit.is_referable]
    urgent_count = sum(patient.decision.urgent for patient in patients if patient.visit.is_severe)
    return {
        "person_caught": (len(referable) - referable.count("no_referral"), len(referable)),
        "person_severe_caught": (len(severe) - severe.count("no_referral"), len(severe)),
        "person_severe_urgent": (urgent_count, len(severe)),
        "person_referred": (referable.count("refer"), len(referable)),
        "person_cleared": (healthy.count("no_referral"), len(healthy)),
        "person_false_referrals": (healthy.count("refer"), len(healthy)),
        "person_retakes": ((referable + healthy).count("retake"), len(patients)),
    }


def compute_screening_metrics(results: Mapping[Sample, Result]) -> dict[str, float]:
    """Score the visit outcomes, if the set has both referable and other patients."""
    patients = list_screened_patients(results)
    y_true = np.array([patient.visit.is_referable for patient in patients])
    if len(set(y_true)) < 2:
        return {}
    rates = {name: compute_ratio(*counts) for name, counts in count_screening_outcomes(patients).items()}
    return rates | {"person_auc": compute_auc(y_true, np.array([patient.score for patient in patients]))}


def compute_diabetes_metrics(results: Mapping[Sample, Result]) -> dict[str, float]:
    """Compute the AUC of each patient's mean diabetes score.

    The label is `diabetes` if any sample has it, otherwise `dr_in_person`.
    """
    column = select_diabetes_column(list(results))
    scores_by_patient = defaultdict(list)
    for sample, result in results.items():
        if (label := get_diabetes_label(sample, column)) is not None and result.diabetes:
            scores_by_patient[sample.patient_key, label].append(result.diabetes.score)
    y_true = np.array([label for _, label in scores_by_patient])
    mean_scores = np.array([np.mean(scores) for scores in scores_by_patient.values()])
    return {"diabetes_auc": compute_auc(y_true, mean_scores)}


def compute_repeatability(results: Mapping[Sample, Result]) -> dict[str, float]:
    """Compute ICC(1,1) over the images of each eye, if at least two eyes were measured repeatedly.

    If the set has `eye` labels, images without one are excluded. Otherwise each patient counts as one eye.
    An undefined ICC counts as 0 in `icc_median` and `icc_lowest`.
    """
    has_eye_labels = any(sample.eye for sample in results)
    biomarkers_by_eye = defaultdict(list)
    for sample, result in results.items():
        if result.biomarkers and (sample.eye or not has_eye_labels):
            biomarkers_by_eye[sample.patient_key, sample.eye].append(result.biomarkers)
    repeated_eyes = [images for images in biomarkers_by_eye.values() if len(images) > 1]
    if len(repeated_eyes) < 2:
        return {}
    iccs = {
        f"icc_{name}": compute_icc(
            [
                [value for image in images if (value := image.get(name)) is not None]
                for images in repeated_eyes
            ]
        )
        for name in MAIN_BIOMARKERS
    }
    icc_values = np.nan_to_num(list(iccs.values()))
    is_filled = [
        (result.biomarkers or {}).get(name) is not None
        for result in results.values()
        if result.status == "analysed"
        for name in MAIN_BIOMARKERS
    ]
    return iccs | {
        "icc_median": float(np.median(icc_values)),
        "icc_lowest": float(icc_values.min()),
        "biomarkers_filled": compute_ratio(sum(is_filled), len(is_filled)),
    }
