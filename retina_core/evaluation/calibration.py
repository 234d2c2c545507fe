"""Selection of an operating point on a programme's graded images, for `retina calibrate`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
from tqdm import tqdm

from retina_core.datasets.manifest import Sample, group_indices_by_patient
from retina_core.evaluation import thresholds
from retina_core.evaluation.sample_metrics import raise_worker_crash
from retina_core.evaluation.thresholds import GradedVisit
from retina_core.exceptions import InputError
from retina_core.models.card import find_model_path, list_model_paths, read_model
from retina_core.options import Options
from retina_core.outcome import ImageAssessment, ScreeningDecision, decide_outcome
from retina_core.result import OperatingPoint, Result
from retina_core.triage import apply_operating_point
from retina_core.utils.files import write_atomically
from retina_core.utils.parallel import map_unordered

# The thresholds apply to the scores of these models together.
SCORING_MODEL_NAMES = ("lesions", "retinopathy", "verdicts")


@dataclass(frozen=True)
class Calibration:
    """A proposed operating point, and the decision for each visit under the current one and under it."""

    current_settings: Mapping[str, float]
    proposed_point: OperatingPoint
    visits: list[GradedVisit]
    current_decisions: list[ScreeningDecision]
    proposed_decisions: list[ScreeningDecision]
    excluded_patient_count: int
    """The number of patients who have an image without a `dr_grade`."""


def calibrate_operating_point(
    samples: Sequence[Sample], sensitivity: float, options: Options, process_count: int
) -> Calibration:
    """Analyse the graded `samples`, and select the operating point that reaches `sensitivity` by visit."""
    patient_count = len(group_indices_by_patient(samples))
    samples = [samples[index] for visit in thresholds.list_graded_visits(samples) for index in visit.indices]
    if anonymous_sample := next((sample for sample in samples if not sample.person), None):
        raise InputError(
            f"The image {anonymous_sample.image_id} has no person in the manifest. The thresholds apply to "
            "visits, so the person column must group the images of both eyes."
        )
    visits = thresholds.list_graded_visits(samples)
    _validate_visit_counts(visits, sensitivity, "graded patients")
    completed = map_unordered(
        partial(_analyze_sample, options=options), samples, process_count, raise_worker_crash
    )
    results_by_sample = dict(tqdm(completed, total=len(samples), unit="image"))
    results = [results_by_sample[sample] for sample in samples]
    findings = [result.retinopathy if result.status == "analysed" else None for result in results]
    scores = np.array([finding and finding.score for finding in findings], float)
    severe_scores = np.array([finding and finding.severe_score for finding in findings], float)
    visit_scores = thresholds.compute_visit_scores(samples, visits, scores)
    _validate_visit_counts(
        list(compress(visits, np.isfinite(visit_scores))), sensitivity, "gradable patients"
    )
    settings = read_model(find_model_path("verdicts", options.models))[0].settings
    point = thresholds.select_operating_point(visits, visit_scores, severe_scores, sensitivity)
    # A programme's sample has too few severe visits to show that a higher `urgent` threshold is safe.
    point = point.model_copy(update={"urgent": min(point.urgent, settings["urgent"])})
    current_decisions, proposed_decisions = (
        [decide_visit([image_results[index] for index in visit.indices]) for visit in visits]
        for image_results in (results, [apply_operating_point(result, point) for result in results])
    )
    return Calibration(
        settings, point, visits, current_decisions, proposed_decisions, patient_count - len(visits)
    )


def decide_visit(results: Sequence[Result]) -> ScreeningDecision:
    """Return the service's decision for `results`, as images of one patient on one date."""
    return decide_outcome([ImageAssessment(date.min, result.eye, result) for result in results], {})


def build_card_settings(point: OperatingPoint) -> dict[str, float]:
    """Return the settings of the verdicts card that apply `point` at every resolution."""
    return {"low_resolution_review": point.review} | point.model_dump()


def write_operating_point(
    point: OperatingPoint, models_directory: Path | None, output_directory: Path, command: str
) -> Path:
    """Write `point` to the verdicts card in `output_directory`, and return the card's path.

    The directory also receives every model that `point` was selected with, so that an upgrade of the
    bundled networks cannot pair the thresholds with other scores.
    """
    model_paths = {find_model_path(name, models_directory) for name in SCORING_MODEL_NAMES}
    model_paths.update(list_model_paths(models_directory))
    output_directory.mkdir(parents=True, exist_ok=True)
    for path in sorted(model_paths):
        card, content = read_model(path)
        if path.stem == "verdicts":
            changes = {
                "settings": card.settings | build_card_settings(point),
                "commands": [*card.commands, command],
                # The metrics that depend on the thresholds no longer apply.
                "figures": {name: interval for name, interval in card.figures.items() if "AUC" in name},
            }
            card = card.model_copy(update=changes)
        for suffix, data in ((".onnx", content), (".json", f"{card.model_dump_json(indent=2)}\n".encode())):
            with write_atomically(output_directory / f"{path.stem}{suffix}") as file:
                file.write(data)
    return output_directory / "verdicts.json"


def _validate_visit_counts(
    visits: Sequence[GradedVisit], sensitivity: float, patient_description: str
) -> None:
    """Require enough visits that one miss is within `sensitivity`."""
    min_count = math.ceil(round(1 / (1 - sensitivity), 6))
    referable_count = sum(visit.is_referable for visit in visits)
    if min(referable_count, len(visits) - referable_count) < min_count:
        raise InputError(
            f"A sensitivity of {sensitivity:g} needs at least {min_count} {patient_description} with "
            f"referable disease and {min_count} without. The manifest has {referable_count} and "
            f"{len(visits) - referable_count}."
        )


def _analyze_sample(sample: Sample, options: Options) -> Result:
    from retina_core.analysis import analyze

    return analyze(sample.path, eye=sample.eye, options=options)
