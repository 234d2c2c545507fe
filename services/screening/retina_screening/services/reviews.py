"""Graders' reviews of visits, and the closing of referrals. Reviews are append-only."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from uuid import UUID

from retina_core.evidence import EyeGrading, ImageAssessment
from retina_core.exceptions import ConflictError, InputError
from retina_core.options import Eye
from retina_core.outcome import Outcome, ScreeningDecision, decide_outcome, list_unassessed_eye_reasons
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, GradingValues, ImageGrading, Referral, Review, Visit, utc_now
from retina_screening.db.transactions import ClinicSession, clinic_transaction
from retina_screening.enums import UNDECIDED_OUTCOMES, ClosingReason, Severity
from retina_screening.exceptions import StaleVersionError
from retina_screening.rules import second_grading
from retina_screening.services import audit, referrals
from retina_screening.services.patient_evidence import PatientEvidence
from retina_screening.services.reservations import delete_reservation
from retina_screening.services.visit_sync import refresh_patients
from retina_screening.services.visits import require_visit

# An identical request within this time, with no change in between, is a retry.
RETRY_WINDOW = timedelta(hours=1)


@dataclass(frozen=True)
class ReviewInput:
    """A grader's input. With neither `outcome` nor `gradings`, it confirms the current outcome."""

    outcome: Outcome | None = None
    gradings: Mapping[Eye, EyeGrading] = field(default_factory=dict)
    urgent: bool | None = None
    closed: bool | None = None
    note: str | None = None
    recall_date: date | None = None
    on_behalf_of: str | None = None
    version: int | None = None  # the version that the grader viewed; None skips the check
    image_ids: list[UUID] | None = None  # the images that the grader viewed; None skips the check


@dataclass(frozen=True)
class ReviewPreview:
    """The decision that a review would give, and whether it needs a note because it lowers a referral."""

    decision: ScreeningDecision
    requires_note: bool


def create_review(database: Database, api_key: ApiKey, visit_id: str, review_input: ReviewInput) -> Review:
    """Add a review to a visit, or return the stored one if the request is a retry."""
    request_digest = hashlib.sha256(repr((api_key.id, review_input)).encode()).hexdigest()
    with clinic_transaction(database, api_key.clinic_id) as session:
        visit = require_visit(session, api_key.clinic_id, visit_id)
        if review := _find_retried_review(visit, request_digest):
            return review
        review, lowers_referral = _add_review(session, api_key, visit, review_input)
        if lowers_referral:
            _require_justification(review_input)
        review.request_digest = request_digest
    return review


def preview_review(
    database: Database,
    api_key: ApiKey,
    visit_id: str,
    gradings: Mapping[Eye, EyeGrading],
    version: int | None,
) -> ReviewPreview:
    """Return the effect of a review with `gradings`, by adding it in a savepoint that is rolled back."""
    if not gradings:  # a confirmation would disclose the first grading to a second grader
        raise InputError("`left` or `right` is required.")
    with clinic_transaction(database, api_key.clinic_id) as session:
        savepoint = session.begin_nested()
        visit = require_visit(session, api_key.clinic_id, visit_id)
        if second_grading.is_blinded(visit, api_key):
            _check_version(visit, api_key, version)
            _require_all_eyes(PatientEvidence.from_database(session, visit.patient), visit, gradings)
        review_input = ReviewInput(gradings=gradings, version=version)
        review, lowers_referral = _add_review(session, api_key, visit, review_input)
        # In a double grading, the visit's outcome would disclose the sampling or the other grader's decision.
        own_decision = ScreeningDecision(review.outcome, review.reasons, review.urgent)
        preview = ReviewPreview(own_decision if review.stage else review.visit.decision, lowers_referral)
        savepoint.rollback()
    return preview


def close_referral(
    database: Database,
    api_key: ApiKey,
    visit_id: str,
    reason: ClosingReason,
    note: str | None,
    version: int | None,
) -> Referral:
    """Close the visit's open referral. Repeating the request returns the closed referral."""
    signer_name = second_grading.get_signer_name(api_key)
    with clinic_transaction(database, api_key.clinic_id) as session:
        visit = require_visit(session, api_key.clinic_id, visit_id)
        referral = visit.open_referral
        if referral is None:
            for closed_referral in visit.referrals[-1:]:
                if (
                    closed_referral.closed_by,
                    closed_referral.closing_reason,
                    closed_referral.closing_note,
                ) == (
                    signer_name,
                    reason,
                    note,
                ):
                    return closed_referral
            raise ConflictError("The visit has no open referral.")
        _check_version(visit, api_key, version)
        if reason in ("raised_in_error", "other") and not (note and note.strip()):
            raise InputError(f"`note` is required with the reason {reason!r}.")
        referrals.end_referral(referral, reason, signer_name, note)
        changes = {"date": visit.start_date, "reason": reason}
        audit.record_change(session, api_key, "patient.referral_closed", visit.patient, changes)
        refresh_patients(session, [visit.patient])
    return referral


def _add_review(
    session: ClinicSession, api_key: ApiKey, visit: Visit, review_input: ReviewInput
) -> tuple[Review, bool]:
    """Apply a review to `visit`. Return it, and whether it lowers a grader's referral."""
    evidence = PatientEvidence.from_database(session, visit.patient)
    _check_version(visit, api_key, review_input.version)
    _validate_input(evidence, visit, review_input)
    has_decision = bool(review_input.outcome or review_input.gradings)
    stage = second_grading.get_stage(visit, api_key, has_decision=has_decision) if visit.next_stage else None

    cleared_image_ids = _apply_to_images(session, api_key, evidence, visit, review_input)
    assessments = evidence.assess_images(visit.image_ids, cleared_image_ids)
    decision = _decide_review_outcome(evidence, visit, assessments, review_input)
    # A second grader cannot lower a referral alone.
    lowers_referral = stage != "second" and _lowers_grader_referral(visit, api_key, decision, review_input)
    review = Review(
        key_id=api_key.id,
        reviewer=api_key.owner,
        on_behalf_of=review_input.on_behalf_of if review_input.on_behalf_of != api_key.owner else None,
        image_keys=evidence.get_image_keys(visit.image_ids),
        eye_states=evidence.get_visit_eye_states(visit),
        gradings={eye: _to_values(grading) for eye, grading in review_input.gradings.items()},
        cleared_image_ids=cleared_image_ids,
        is_confirmation=not has_decision and review_input.urgent is None,
        outcome=decision.outcome,
        urgent=decision.urgent,
        reasons=decision.reasons,
        note=review_input.note,
        recall_date=review_input.recall_date,
        closed=_should_remain_closed(visit, decision) if review_input.closed is None else review_input.closed,
        stage=stage,
    )
    second_grading.assign_stages(review, visit, evidence.policy)
    signer_name = second_grading.get_signer_name(api_key)
    _apply_to_referral(session, evidence, visit, assessments, review, signer_name)
    if review.stage:
        visit.grader_names = [*(visit.grader_names if review.stage != "first" else []), signer_name]
    visit.departed_image_ids, visit.regrading_reason = [], None
    visit.reviews.append(review)
    delete_reservation(session, api_key, visit.id)

    changes = {
        "date": visit.start_date,
        "outcome": review.outcome,
        "urgent": review.urgent,
        "closed": review.closed,
    }
    audit.record_change(session, api_key, "patient.reviewed", visit.patient, changes)
    refresh_patients(session, [visit.patient])
    review.visit_version = review.visit.version
    return review, lowers_referral


def _find_retried_review(visit: Visit, request_digest: str) -> Review | None:
    for review in visit.reviews[-1:]:
        is_recent = utc_now() - review.created_at < RETRY_WINDOW
        if is_recent and (review.request_digest, review.visit_version) == (request_digest, visit.version):
            return review
    return None


def _check_version(visit: Visit, api_key: ApiKey, version: int | None) -> None:
    if version not in (None, visit.version):
        decision = second_grading.get_visible_decision(visit, api_key)
        raise StaleVersionError(
            f"The visit has changed: its version is {visit.version}, not {version}, and its outcome is "
            f"{decision.outcome}{', urgent' if decision.urgent else ''}. Reload it and decide again."
        )


def _require_all_eyes(evidence: PatientEvidence, visit: Visit, gradings: Mapping[Eye, EyeGrading]) -> None:
    """Raise `InputError` if `gradings` omits an eye, whose first grading the outcome would then disclose."""
    for image in evidence.assess_images(visit.image_ids):
        if image.eye and image.eye not in gradings:
            raise InputError(f"`{image.eye}` is required to preview a second grading.")


def _validate_input(evidence: PatientEvidence, visit: Visit, review_input: ReviewInput) -> None:
    viewed_ids = review_input.image_ids
    if viewed_ids is not None and evidence.get_image_keys(visit.image_ids).keys() - set(map(str, viewed_ids)):
        raise ConflictError("The visit has an image that is not in image_ids. Reload it and review again.")
    if not (review_input.outcome or review_input.gradings) and visit.outcome in UNDECIDED_OUTCOMES:
        raise InputError(
            f"`outcome` or a grade is required, because the outcome {visit.outcome!r} cannot be confirmed."
        )
    if review_input.recall_date and review_input.recall_date <= visit.end_date:
        raise InputError(
            f"recall_date {review_input.recall_date} must come after the visit, {visit.end_date}."
        )


def _lowers_grader_referral(
    visit: Visit, api_key: ApiKey, decision: ScreeningDecision, review_input: ReviewInput
) -> bool:
    """Return whether `decision` ends a grader's open referral, or reduces its severity."""
    referral = visit.open_referral
    if referral is None or not referral.is_confirmed or decision.outcome in UNDECIDED_OUTCOMES:
        return False
    if referrals.get_severity(decision) >= referral.severity:
        return False
    return bool(review_input.on_behalf_of) or not _has_only_confirmed(visit, api_key, referral)


def _require_justification(review_input: ReviewInput) -> None:
    if review_input.version is None:
        raise StaleVersionError(
            "A grader has referred this visit. To lower the referral, send `version` and `note`."
        )
    if not (review_input.note or "").strip():
        raise InputError(
            "A grader has referred this visit. To lower the referral, give the reason in `note`."
        )


def _has_only_confirmed(visit: Visit, api_key: ApiKey, referral: Referral) -> bool:
    """Return whether `referral` is automatic, and the visit's reviews are all confirmations by `api_key`."""
    is_automatic = referrals.get_severity(ScreeningDecision(**visit.automatic_decision)) >= referral.severity
    confirmations = [
        review for review in visit.reviews if review.is_confirmation and review.key_id == api_key.id
    ]
    return is_automatic and 0 < len(confirmations) == len(visit.reviews)


def _apply_to_images(
    session: ClinicSession,
    api_key: ApiKey,
    evidence: PatientEvidence,
    visit: Visit,
    review_input: ReviewInput,
) -> list[str]:
    """Store the gradings that the input states or implies. Return the ids of the cleared images."""
    reviewable_ids = list(evidence.get_image_keys(visit.image_ids))
    cleared_ids = evidence.list_cleared_images(reviewable_ids)

    def add_grading(image_ids: list[str], grading: EyeGrading) -> None:
        for image_id in image_ids:
            row = ImageGrading(
                image_id=UUID(image_id),
                key_id=api_key.id,
                covered_image_ids=image_ids,
                grading=_to_values(grading),
            )
            session.add(row)
            evidence.gradings[image_id] = row
            if image_id in cleared_ids:
                cleared_ids.remove(image_id)

    assessments = evidence.assess_images(visit.image_ids)
    if review_input.gradings:
        images = dict(zip(visit.image_ids, assessments, strict=True))
        for eye, grading in review_input.gradings.items():
            eye_images = {
                image_id: images[image_id] for image_id in reviewable_ids if images[image_id].eye == eye
            }
            add_grading(_select_covered_images(eye, eye_images, grading), grading)
        return cleared_ids
    outcome = review_input.outcome or visit.outcome
    if outcome == "no_referral":
        return reviewable_ids
    if outcome == "refer":
        return []
    # An outcome that rejects usable images does not name an eye, so it rejects every image.
    computed_outcome = decide_outcome(assessments, evidence.get_visit_eye_states(visit)).outcome
    is_changed = outcome != visit.outcome and computed_outcome in ("no_referral", "pending")
    if review_input.outcome and (is_changed or computed_outcome in ("refer", "review")):
        add_grading(reviewable_ids, EyeGrading("ungradable"))
    return cleared_ids


def _select_covered_images(eye: Eye, images: Mapping[str, ImageAssessment], grading: EyeGrading) -> list[str]:
    """Return the images of one eye that `grading` covers.

    An image that a grader rejected is covered by a grade only if the eye has no other.
    """
    if grading.grade == "ungradable":
        return list(images)
    # A rejected file without a modality is not a fundus image, so no grader can assess the eye from it.
    visible_ids = [
        image_id
        for image_id, image in images.items()
        if not (image.result and image.result.status == "rejected" and image.result.modality is None)
    ]
    if not visible_ids:
        raise InputError(f"`{eye}` cannot have grade {grading.grade}: the visit has no image of that eye.")
    return [image_id for image_id in visible_ids if not images[image_id].is_rejected] or visible_ids


def _decide_review_outcome(
    evidence: PatientEvidence, visit: Visit, assessments: Sequence[ImageAssessment], review_input: ReviewInput
) -> ScreeningDecision:
    eye_states = evidence.get_visit_eye_states(visit)
    decision = decide_outcome(assessments, eye_states)
    outcome = review_input.outcome or visit.outcome
    if review_input.gradings:
        if review_input.outcome not in (None, decision.outcome):
            raise InputError(
                f"The grades give the outcome {decision.outcome!r}, not {review_input.outcome!r}."
            )
        if decision.urgent and review_input.urgent is False:
            raise InputError("`urgent` cannot be false, because the grades give an urgent referral.")
    elif outcome != "no_referral":
        referral = _find_reusable_referral(visit, outcome)
        if outcome != decision.outcome:
            reasons = [referrals.GRADER_DECISION_REASON]
            if referral:
                reasons = referrals.to_decision(evidence, referral).reasons
            if outcome == "refer":
                reasons += list_unassessed_eye_reasons(assessments, eye_states)
            decision = ScreeningDecision(outcome, reasons)
        if outcome == visit.outcome:
            decision = replace(decision, urgent=visit.urgent)
        elif referral and referral.severity == Severity.URGENT:
            decision = replace(decision, urgent=True)
    if review_input.urgent and decision.outcome != "refer":
        raise InputError(f"urgent requires the outcome 'refer', not {decision.outcome!r}.")
    return decision if review_input.urgent is None else replace(decision, urgent=review_input.urgent)


def _find_reusable_referral(visit: Visit, outcome: Outcome) -> Referral | None:
    """Return the latest referral with `outcome`, whose findings a review confirms or reinstates."""
    if outcome != "refer":
        return None
    for referral in [visit.open_referral] if visit.open_referral else visit.referrals[-1:]:
        has_images = all(finding["image_id"] in visit.image_ids for finding in referral.findings)
        if referral.severity >= Severity.ROUTINE and (has_images or referral is visit.open_referral):
            return referral
    return None


def _should_remain_closed(visit: Visit, decision: ScreeningDecision) -> bool:
    is_unchanged = (decision.outcome, decision.urgent) == (visit.outcome, visit.urgent)
    was_erroneous = bool(visit.referrals) and visit.referrals[-1].closing_reason == "raised_in_error"
    return visit.closed and is_unchanged and not was_erroneous


def _apply_to_referral(
    session: ClinicSession,
    evidence: PatientEvidence,
    visit: Visit,
    assessments: Sequence[ImageAssessment],
    review: Review,
    signer_name: str,
) -> None:
    """Open, change, close or cancel the visit's referral, as `review` decides."""
    decision = ScreeningDecision(review.outcome, review.reasons, review.urgent)
    severity, referral = referrals.get_severity(decision), visit.open_referral
    is_undecided = review.outcome in UNDECIDED_OUTCOMES or review.next_stage == "arbitration"
    if referral and is_undecided and severity < referral.severity:
        return
    if not severity:
        if referral:
            referrals.end_referral(referral, "regraded", signer_name, review.note)
        return
    if review.closed and _should_remain_closed(visit, decision):
        return
    findings = referrals.build_findings(visit, assessments, severity)
    if not findings[0]["is_eye_specific"] and (
        earlier_referral := _find_reusable_referral(visit, review.outcome)
    ):
        findings = referrals.set_severity(earlier_referral.findings, severity)
    referral = referral or referrals.open_referral(session, visit, findings)
    referral.findings, referral.is_confirmed = findings, True
    if review.closed:
        referrals.end_referral(referral, "other", signer_name, review.note)


def _to_values(grading: EyeGrading) -> GradingValues:
    return GradingValues(
        grade=grading.grade, maculopathy=grading.maculopathy, other_disease=grading.other_disease
    )
