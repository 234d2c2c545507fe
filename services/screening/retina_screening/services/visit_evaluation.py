"""Computation of one visit's outcome, referral and queue state from its evidence."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace

from sqlalchemy.orm import Session

from retina_core.evidence import ImageAssessment
from retina_core.metadata.fields import get_shared_id_reason
from retina_core.options import Eye
from retina_core.outcome import (
    REFERRAL_OUTCOMES,
    ScreeningDecision,
    decide_outcome,
    list_retake_advice,
    list_unassessed_eye_reasons,
)
from retina_screening.db.models import Review, Visit
from retina_screening.enums import CANCELLING_REASONS, UNDECIDED_OUTCOMES, CaptureState, WorklistPriority
from retina_screening.rules.second_grading import STAGE_REASONS
from retina_screening.services import referrals
from retina_screening.services.patient_evidence import PatientEvidence

HELD_IMAGE_REASON = "A held picture names this patient. File it first."
SHARED_ID_REASON = "Different people may share this patient id. Move each picture to its patient."
DEPARTED_REFERRAL_REASON = (
    "A picture that referred this patient was moved to another patient, and its referral went with it. "
    "A grader must look again."
)
CHANGED_EVIDENCE_REASON = "The evidence has changed since the last review. A grader must look again."
SPLIT_GRADING_REASON = "Pictures that were graded together have been separated. A grader must look again."
UNSUPPORTED_REFERRAL_REASON = (
    "The latest analysis does not show this. A grader must confirm or end the referral."
)
ERRONEOUS_REFERRAL_REASON = "The referral was closed as raised in error. A grader must grade the visit."


def evaluate_visit(session: Session, evidence: PatientEvidence, visit: Visit) -> None:
    """Recompute the visit's columns, raise the referral that it needs, and increment a changed version."""
    assessments = evidence.assess_images(visit.image_ids)
    eye_states = evidence.get_visit_eye_states(visit)
    review = evidence.find_current_review(visit)
    decision = _apply_review(decide_outcome(assessments, eye_states), review)
    _update_referral(session, evidence, visit, assessments, decision, review)

    visit.departed_image_ids = [
        image_id for image_id in visit.departed_image_ids if image_id not in evidence.images
    ]
    visit.next_stage = review.next_stage if review else None
    visit.grader_names = visit.grader_names if visit.next_stage else []
    is_covered = _is_covered_by_review(visit, decision, review)
    queue_reasons = list(_iterate_queue_reasons(evidence, visit, decision, review))
    decision = _apply_open_referral(evidence, visit, decision)
    if decision.outcome == "refer":  # a stored referral has only its findings
        unassessed_reasons = list_unassessed_eye_reasons(assessments, eye_states)
        decision = replace(decision, reasons=[*decision.reasons, *unassessed_reasons])
    if decision.outcome not in (*REFERRAL_OUTCOMES, "pending") and _withholds_outcome(
        evidence, visit, decision
    ):
        decision = ScreeningDecision("review", [] if decision.outcome == "no_referral" else decision.reasons)

    visit.outcome, visit.urgent = decision.outcome, decision.urgent
    visit.reasons = list(dict.fromkeys([*decision.reasons, *queue_reasons]))
    visit.priority_rank = WorklistPriority.URGENT if visit.urgent else WorklistPriority[visit.outcome.upper()]
    visit.reviewed = is_covered and visit.outcome not in UNDECIDED_OUTCOMES
    is_closable = visit.outcome in REFERRAL_OUTCOMES or bool(review and visit.reviewed and review.closed)
    visit.closed = is_closable and visit.open_referral is None
    is_selected = visit.open_referral is not None or (visit.is_sampled and visit.outcome == "no_referral")
    visit.needs_grading = (
        visit.outcome == "review" or bool(queue_reasons) or (is_selected and not visit.reviewed)
    )

    automatic_assessments = [evidence.automatic_assessments[image_id] for image_id in visit.image_ids]
    visit.automatic_decision = asdict(decide_outcome(automatic_assessments, eye_states))
    visit.retake_advice = list_retake_advice(assessments, eye_states)
    visit.capture_state = get_capture_state(assessments, visit.retake_advice)
    _update_version(evidence, visit)


def get_capture_state(
    assessments: Sequence[ImageAssessment], retake_advice: Mapping[Eye, str]
) -> CaptureState:
    """Return whether a visit waits for an analysis, needs a retake, or is complete."""
    if any(image.awaits_result for image in assessments):
        return "waiting"
    return "retake" if retake_advice else "complete"


def _apply_review(computed: ScreeningDecision, review: Review | None) -> ScreeningDecision:
    """Return the current review's decision, unless it would clear the visit or hide a finding."""
    if review is None or review.outcome in ("no_referral", *UNDECIDED_OUTCOMES):
        return computed
    if review.outcome != "refer" and computed.outcome in ("refer", "review"):
        return computed
    if review.gradings and computed.urgent and not review.urgent:  # from a reanalysis of the ungraded eye
        return computed
    return ScreeningDecision(review.outcome, review.reasons, review.urgent)


def _matches_review(decision: ScreeningDecision, review: Review) -> bool:
    return (decision.outcome, decision.urgent) == (review.outcome, review.urgent)


def _is_covered_by_review(visit: Visit, decision: ScreeningDecision, review: Review | None) -> bool:
    """Return whether `review` decided both `decision` and the visit's open referral."""
    if review is None or decision.outcome in UNDECIDED_OUTCOMES:
        return False
    referral = visit.open_referral
    if review.outcome in UNDECIDED_OUTCOMES:
        return referral is None
    return _matches_review(decision, review) and (
        referral is None or (referral.is_confirmed and referral.severity == referrals.get_severity(decision))
    )


def _apply_open_referral(
    evidence: PatientEvidence, visit: Visit, decision: ScreeningDecision
) -> ScreeningDecision:
    """Return the more severe of `decision` and the visit's open referral."""
    referral = visit.open_referral
    if referral is None or referral.severity <= referrals.get_severity(decision):
        return decision
    referral_decision = referrals.to_decision(evidence, referral)
    if referral.is_confirmed or referral.is_provisional or decision.outcome == "pending":
        return referral_decision
    return replace(referral_decision, reasons=[*referral_decision.reasons, UNSUPPORTED_REFERRAL_REASON])


def _withholds_outcome(evidence: PatientEvidence, visit: Visit, decision: ScreeningDecision) -> bool:
    if visit.departed_image_ids or visit.next_stage:
        return True
    return decision.outcome == "no_referral" and any(_iterate_identity_reasons(evidence, visit))


def _iterate_identity_reasons(evidence: PatientEvidence, visit: Visit) -> Iterator[str]:
    """Yield the reasons why the visit's images may be incomplete or belong to several patients."""
    if evidence.has_held_image(visit):
        yield HELD_IMAGE_REASON
    if get_shared_id_reason(evidence.patient.identifier):
        yield SHARED_ID_REASON


def _iterate_queue_reasons(
    evidence: PatientEvidence, visit: Visit, decision: ScreeningDecision, review: Review | None
) -> Iterator[str]:
    """Yield the reasons, other than its images' findings, for which the visit needs a grader."""
    if decision.outcome == "no_referral":
        yield from _iterate_identity_reasons(evidence, visit)
    if visit.next_stage:
        yield STAGE_REASONS[visit.next_stage]
    if visit.regrading_reason:
        yield visit.regrading_reason
    if visit.departed_image_ids:
        yield DEPARTED_REFERRAL_REASON
    elif review:
        is_decided = decision.outcome != "pending" and review.outcome not in UNDECIDED_OUTCOMES
        if is_decided and not _matches_review(decision, review):
            yield CHANGED_EVIDENCE_REASON
    elif evidence.list_split_gradings(visit.image_ids):
        yield SPLIT_GRADING_REASON
    elif visit.reviews and _needs_regrading(evidence, visit, decision):
        yield CHANGED_EVIDENCE_REASON
    is_erroneous = visit.referrals and visit.referrals[-1].closing_reason == "raised_in_error"
    if is_erroneous and decision.outcome in REFERRAL_OUTCOMES:
        yield ERRONEOUS_REFERRAL_REASON


def _needs_regrading(evidence: PatientEvidence, visit: Visit, decision: ScreeningDecision) -> bool:
    """Return whether an image of the latest review has changed, or its closed referral no longer shows."""
    review = visit.reviews[-1]
    has_lost_image = bool(review.image_keys.items() - evidence.get_image_keys(visit.image_ids).items())
    is_lowered = review.outcome == "refer" and decision.outcome not in ("refer", "pending")
    return has_lost_image or (is_lowered and visit.open_referral is None)


def _update_referral(
    session: Session,
    evidence: PatientEvidence,
    visit: Visit,
    assessments: Sequence[ImageAssessment],
    decision: ScreeningDecision,
    review: Review | None,
) -> None:
    """Open or extend the referral that `decision` calls for, or withdraw a superseded provisional one."""
    severity = referrals.get_severity(decision)
    evidence_digest = _compute_digest(
        [(image.eye, image.capture_date, image.grading) for image in assessments],
        visit.image_ids,
        evidence.get_visit_eye_states(visit),
    )
    is_signed = review is not None and _matches_review(decision, review)
    has_record = any(referral.closing_reason not in CANCELLING_REASONS for referral in visit.referrals)
    if severity and not (is_signed and has_record):
        referrals.add_findings(
            session, evidence, visit, referrals.build_findings(visit, assessments, severity)
        )
    if (referral := visit.open_referral) and referral.is_provisional:
        if severity or referral.evidence_digest is None:
            referral.evidence_digest = evidence_digest
        elif referral.evidence_digest != evidence_digest and decision.outcome != "pending":
            referrals.supersede_referral(session, evidence, referral)


def _update_version(evidence: PatientEvidence, visit: Visit) -> None:
    images = [evidence.images[image_id] for image_id in visit.image_ids]
    state_digest = _compute_digest(
        [
            (image.id, image.captured_at, image.effective_analysis.id, image.latest_analysis.is_finished)
            for image in images
        ],
        [image.order for image in images],
        [(referral.severity, referral.closing_reason) for referral in visit.referrals],
        [review.id for review in visit.reviews],
        evidence.get_visit_eye_states(visit),
        (visit.patient_id, visit.outcome, visit.urgent, visit.reasons, visit.closed, visit.needs_grading),
    )
    if state_digest != visit.state_digest:
        visit.state_digest, visit.version = state_digest, visit.version + 1


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=str, sort_keys=True).encode()).hexdigest()
