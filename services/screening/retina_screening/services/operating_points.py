"""A clinic's triage thresholds: their versions, their effect on past visits, and their use in new results."""

from collections import Counter
from dataclasses import dataclass
from itertools import batched
from typing import Literal, NamedTuple
from uuid import UUID

from sqlalchemy import select
from sqlalchemy.orm import Session

from retina_core.exceptions import ConflictError
from retina_core.options import Eye
from retina_core.result import OperatingPoint, Result
from retina_core.triage import apply_operating_point, triage_visit
from retina_screening.db.database import Database
from retina_screening.db.models import Analysis, ApiKey, Image, OperatingPointVersion, Visit
from retina_screening.db.transactions import clinic_transaction
from retina_screening.exceptions import StaleVersionError
from retina_screening.services import audit
from retina_screening.services.results import load_result_summary

TriageAction = Literal["clear", "review", "refer", "urgent"]

GRADING_MODEL = "verdicts"
MAX_PREVIEW_VISITS = 2000
_VISIT_BATCH_SIZE = 100
_MAX_INSPECTED_RESULTS = 200


@dataclass(frozen=True)
class OperatingPointState:
    """The thresholds for the grading model of the clinic's newest result. None without such a result."""

    version: int  # 0 until the clinic first sets thresholds
    model_version: str | None
    thresholds: OperatingPoint | None
    model_thresholds: OperatingPoint | None
    history: list[OperatingPointVersion]  # newest first


class TriageTransition(NamedTuple):
    """A visit's triage with the current and the proposed thresholds."""

    current: TriageAction
    proposed: TriageAction
    is_referred_by_grader: bool


def apply_clinic_thresholds(database: Database, image_id: UUID, result: Result) -> Result:
    """Return `result` with the thresholds that the image's clinic has set for its model version, if any."""
    if (model_version := _get_model_version(result)) is None:
        return result
    query = (
        select(OperatingPointVersion.thresholds)
        .join(Image, Image.clinic_id == OperatingPointVersion.clinic_id)
        .where(Image.id == image_id, OperatingPointVersion.model_version == model_version)
        .order_by(OperatingPointVersion.version.desc())
    )
    with database.read_session() as session:
        thresholds = session.scalar(query.limit(1))
    return apply_operating_point(result, OperatingPoint(**thresholds)) if thresholds else result


def get_state(database: Database, clinic_id: int) -> OperatingPointState:
    """Return the clinic's current thresholds and every earlier version."""
    with database.read_session() as session:
        return _load_state(session, clinic_id)


def preview_thresholds(
    database: Database, clinic_id: int, proposed: OperatingPoint
) -> Counter[TriageTransition]:
    """Triage the newest `MAX_PREVIEW_VISITS` visits again from their stored scores, and count the changes."""
    transitions: Counter[TriageTransition] = Counter()
    is_referred_by_grader = Visit.reviewed & (Visit.outcome == "refer")
    query = select(Visit.image_ids, is_referred_by_grader).filter_by(clinic_id=clinic_id)
    with database.read_session() as session:
        state = _load_state(session, clinic_id)
        model_version, thresholds, _ = _require_model(state)
        # The model's own `review` threshold depends on the resolution, so each result keeps its own.
        current = thresholds if any(row.model_version == model_version for row in state.history) else None
        visits = session.execute(
            query.order_by(Visit.start_date.desc(), Visit.id).limit(MAX_PREVIEW_VISITS)
        ).all()
        for visit_batch in batched(visits, _VISIT_BATCH_SIZE, strict=False):
            results = _load_results(
                session, [UUID(value) for image_ids, _ in visit_batch for value in image_ids]
            )
            for image_ids, is_referred in visit_batch:
                images = [results[image_id] for image_id in image_ids if image_id in results]
                if {_get_model_version(result) for _, result in images} == {model_version}:
                    actions = _triage_images(images, current), _triage_images(images, proposed)
                    transitions[TriageTransition(*actions, bool(is_referred))] += 1
    return transitions


def set_thresholds(
    database: Database, api_key: ApiKey, version: int, thresholds: OperatingPoint, reason: str
) -> OperatingPointState:
    """Store `thresholds` as the successor of `version`. They apply to the analyses that finish afterwards."""
    with clinic_transaction(database, api_key.clinic_id) as session:
        state = _load_state(session, api_key.clinic_id)
        if version != state.version:
            raise StaleVersionError(f"The operating point is at version {state.version}, not {version}.")
        model_version, current, model_thresholds = _require_model(state)
        if changes := audit.compute_changes(current.model_dump(), thresholds.model_dump()):
            record = OperatingPointVersion(
                clinic_id=api_key.clinic_id,
                version=version + 1,
                key_id=api_key.id,
                reason=reason,
                model_version=model_version,
                thresholds=thresholds.model_dump(),
                model_thresholds=model_thresholds.model_dump(),
            )
            session.add(record)
            audit.record_change(session, api_key, "operating_point.changed", record, changes)
        return _load_state(session, api_key.clinic_id)


def _load_state(session: Session, clinic_id: int) -> OperatingPointState:
    query = select(OperatingPointVersion).filter_by(clinic_id=clinic_id)
    history = list(session.scalars(query.order_by(OperatingPointVersion.version.desc())))
    model_version, thresholds = _find_current_model(session, clinic_id)
    model_thresholds = thresholds
    if record := next((record for record in history if record.model_version == model_version), None):
        thresholds = OperatingPoint(**record.thresholds)
        model_thresholds = OperatingPoint(**record.model_thresholds)
    version = history[0].version if history else 0
    return OperatingPointState(version, model_version, thresholds, model_thresholds, history)


def _find_current_model(session: Session, clinic_id: int) -> tuple[str | None, OperatingPoint | None]:
    """Return the grading model's version and the thresholds in the clinic's newest graded result.

    Only the workers have the model files, so the results are the API's only source of these values.
    """
    query = select(Analysis).join(Image).where(Image.clinic_id == clinic_id, Analysis.status == "analysed")
    for analysis in session.scalars(query.order_by(Analysis.id.desc()).limit(_MAX_INSPECTED_RESULTS)).all():
        result = load_result_summary(analysis)
        if result and result.retinopathy and (model_version := _get_model_version(result)):
            return model_version, result.retinopathy.operating_point
    return None, None


def _require_model(state: OperatingPointState) -> tuple[str, OperatingPoint, OperatingPoint]:
    if not (state.model_version and state.thresholds and state.model_thresholds):
        raise ConflictError("Thresholds belong to a model version. Analyse at least one colour image first.")
    return state.model_version, state.thresholds, state.model_thresholds


def _get_model_version(result: Result) -> str | None:
    """Return the grading model's version, or None if `result` has no score that thresholds apply to."""
    has_thresholds = result.retinopathy and result.retinopathy.operating_point
    return result.versions.models.get(GRADING_MODEL) if has_thresholds else None


def _load_results(session: Session, image_ids: list[UUID]) -> dict[str, tuple[Eye | None, Result]]:
    """Return the eye and the result of each image that has a retinopathy finding, by image id."""
    return {
        str(image.id): (image.effective_eye, result)
        for image in session.scalars(select(Image).where(Image.id.in_(image_ids)))
        if (result := load_result_summary(image.latest_finished_analysis)) and result.retinopathy
    }


def _triage_images(
    images: list[tuple[Eye | None, Result]], thresholds: OperatingPoint | None
) -> TriageAction:
    """Triage with `thresholds`, or with those of each result if it is None."""
    if thresholds:
        images = [(eye, apply_operating_point(result, thresholds)) for eye, result in images]
    triage = triage_visit(images)
    return "urgent" if triage.urgent else triage.action
