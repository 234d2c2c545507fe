"""The life cycle of referrals. A referral is a set of findings, each of which follows its image."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from operator import itemgetter

from sqlalchemy import select
from sqlalchemy.orm import Session

from retina_core.evidence import ImageAssessment
from retina_core.outcome import (
    REFERRAL_OUTCOMES,
    ScreeningDecision,
    format_reason,
    list_referable_findings,
    rank_finding,
)
from retina_screening.db.models import (
    ApiKey,
    AuditEntry,
    Image,
    ImageUploader,
    Referral,
    ReferralFinding,
    Visit,
    utc_now,
)
from retina_screening.db.models.patients import EYE_RECORD_COLUMNS
from retina_screening.enums import CANCELLING_REASONS, ClosingReason, Severity, WriteAction
from retina_screening.rules.second_grading import get_signer_name
from retina_screening.services.patient_evidence import PatientEvidence

GRADER_DECISION_REASON = "A grader decided this."
_UNGRADABLE_REASON = "An eye could not be assessed."
_EVIDENCE_ACTIONS: tuple[WriteAction, ...] = (
    "image.corrected",
    "image.erased",
    "image.sent_again",
    "patient.changed",
    "patient.merged",
    "patient.unmerged",
)


def get_severity(decision: ScreeningDecision) -> Severity:
    """Return the severity of `decision` as a referral."""
    if decision.outcome not in REFERRAL_OUTCOMES:
        return Severity.NONE
    if decision.outcome == "refer_ungradable":
        return Severity.UNGRADABLE
    return Severity.URGENT if decision.urgent else Severity.ROUTINE


def build_findings(
    visit: Visit, assessments: Sequence[ImageAssessment], severity: Severity
) -> list[ReferralFinding]:
    """Return the findings of a referral of exactly `severity`. Without a specific one, all images count."""
    findings = [
        ReferralFinding(
            image_id=visit.image_ids[index],
            text=text,
            severity=Severity.URGENT if urgent else Severity.ROUTINE,
            is_eye_specific=True,
        )
        for index, text, urgent in list_referable_findings(assessments)
    ]
    if findings and severity > Severity.UNGRADABLE:
        return set_severity(findings, severity)
    text = _UNGRADABLE_REASON if severity == Severity.UNGRADABLE else GRADER_DECISION_REASON
    image_ids: Sequence[str | None] = visit.image_ids or [None]
    return [
        ReferralFinding(image_id=image_id, text=text, severity=severity, is_eye_specific=False)
        for image_id in image_ids
    ]


def set_severity(findings: list[ReferralFinding], severity: Severity) -> list[ReferralFinding]:
    """Return `findings`, changed if necessary so that their maximum severity is `severity`."""
    if max(finding["severity"] for finding in findings) == severity:
        return findings
    return [finding | {"severity": severity} for finding in findings]


def to_decision(evidence: PatientEvidence, referral: Referral) -> ScreeningDecision:
    """Return `referral` as a decision whose reasons name each image's current eye."""
    reasons = []
    for finding in sorted(
        referral.findings, key=lambda finding: (rank_finding(finding["text"]), -finding["severity"])
    ):
        image = evidence.images.get(finding["image_id"] or "")
        names_eye = image and finding["is_eye_specific"]
        reasons.append(
            format_reason(image.effective_eye, finding["text"]) if image and names_eye else finding["text"]
        )
    return ScreeningDecision(
        "refer_ungradable" if referral.severity == Severity.UNGRADABLE else "refer",
        list(dict.fromkeys(reasons)),
        referral.severity == Severity.URGENT,
    )


def open_referral(session: Session, visit: Visit, findings: list[ReferralFinding]) -> Referral:
    """Add an open referral to a visit that has none."""
    referral = Referral(visit=visit, created_at=utc_now(), findings=findings, is_confirmed=False)
    session.add(referral)
    return referral


def add_findings(
    session: Session, evidence: PatientEvidence, visit: Visit, findings: list[ReferralFinding]
) -> Referral | None:
    """Add `findings` to the visit's open referral, or open one unless closed referrals cover them all."""
    if referral := visit.open_referral:
        referral.findings = (
            findings if referral.is_provisional else _merge_findings(referral.findings, findings)
        )
        return referral
    if all(_is_closed_finding(evidence, visit, finding) for finding in findings):
        return None
    return open_referral(session, visit, findings)


def end_referral(
    referral: Referral, reason: ClosingReason, signer_name: str, note: str | None = None
) -> None:
    """Close `referral` in the name of `signer_name`."""
    referral.closed_at, referral.closed_by = utc_now(), signer_name
    referral.closing_reason, referral.closing_note = reason, note


def supersede_referral(session: Session, evidence: PatientEvidence, referral: Referral) -> None:
    """End a provisional referral in the name of the person who last changed the patient's evidence.

    If no API key made that change, the referral stays open for a grader.
    """
    uploads = select(Image.created_at, ApiKey).select_from(Image).join(ImageUploader).join(ApiKey)
    changes: list[tuple[datetime, ApiKey | None]] = [
        (timestamp, api_key)
        for timestamp, api_key in session.execute(uploads.where(Image.patient_id == evidence.patient.id))
    ]
    entries = select(AuditEntry).where(
        (AuditEntry.patient_id == evidence.patient.id)
        | (AuditEntry.previous_patient_id == evidence.patient.id),
        AuditEntry.action.in_(_EVIDENCE_ACTIONS),
    )
    changes += [
        (entry.created_at, entry.key)
        for entry in session.scalars(entries)
        if entry.action != "patient.changed" or entry.changes.keys() & EYE_RECORD_COLUMNS
    ]
    _, author_key = max(changes, key=itemgetter(0), default=(None, None))
    if author_key:
        end_referral(referral, "superseded", get_signer_name(author_key))


def merge_referrals(session: Session, source: Visit, target: Visit) -> None:
    """Move the referrals of `source` to `target`. Two open referrals become one."""
    for referral in list(source.referrals):
        if referral.closing_reason is None and (target_referral := target.open_referral):
            target_referral.findings = _merge_findings(target_referral.findings, referral.findings)
            _inherit_origin(target_referral, referral)
            _delete_referral(session, referral)
        else:
            referral.visit = target


def relocate_findings(
    session: Session, evidences: Sequence[PatientEvidence], previous_image_ids: Mapping[str, list[str]]
) -> None:
    """Move each finding to the visit that now has its image.

    A closed referral stays as a record, but another patient who receives its images is referred anew.
    `previous_image_ids` has each visit's images before the change, by visit id.
    """
    locations = [(evidence, visit) for evidence in evidences for visit in evidence.visits]
    for source in [visit for _, visit in locations]:
        for referral in list(source.referrals):
            if referral.is_provisional or referral.closing_reason in CANCELLING_REASONS:
                continue
            for evidence, target in locations:
                findings = [
                    finding for finding in referral.findings if finding["image_id"] in target.image_ids
                ]
                if target is source or not findings:
                    continue
                is_other_patient = target.patient_id != source.patient_id
                image_ids = {finding["image_id"] or "" for finding in findings}
                if referral.closing_reason is None:
                    referral.findings = [finding for finding in referral.findings if finding not in findings]
                elif not is_other_patient or image_ids.isdisjoint(previous_image_ids.get(source.id, ())):
                    continue
                if not referral.is_confirmed:  # an image that returns to its visit may be cleared there
                    cleared_ids = evidence.list_cleared_images(sorted(image_ids))
                    findings = [finding for finding in findings if finding["image_id"] not in cleared_ids]
                if findings and (target_referral := add_findings(session, evidence, target, findings)):
                    _inherit_origin(target_referral, referral)
                if is_other_patient:
                    source.departed_image_ids = sorted(image_ids.union(source.departed_image_ids))
            if not referral.findings:
                _delete_referral(session, referral)


def _inherit_origin(target: Referral, source: Referral) -> None:
    target.is_confirmed = target.is_confirmed or source.is_confirmed
    target.created_at = min(target.created_at, source.created_at)


def _delete_referral(session: Session, referral: Referral) -> None:
    session.flush()  # only a persistent row can be deleted
    session.delete(referral)
    referral.visit.referrals.remove(referral)


def _get_image_severities(findings: Iterable[ReferralFinding]) -> dict[str | None, int]:
    ascending_findings = sorted(findings, key=lambda finding: finding["severity"])
    return {finding["image_id"]: finding["severity"] for finding in ascending_findings}


def _merge_findings(
    old_findings: list[ReferralFinding], new_findings: list[ReferralFinding]
) -> list[ReferralFinding]:
    """Return each image's new findings, or its old ones if they are more severe."""
    old_severities = _get_image_severities(old_findings)
    updated_ids = {
        image_id
        for image_id, severity in _get_image_severities(new_findings).items()
        if severity >= old_severities.get(image_id, Severity.NONE)
    }
    return [finding for finding in new_findings if finding["image_id"] in updated_ids] + [
        finding for finding in old_findings if finding["image_id"] not in updated_ids
    ]


def _is_closed_finding(evidence: PatientEvidence, visit: Visit, finding: ReferralFinding) -> bool:
    """Return whether a person closed a referral for the same image with at least this severity."""
    closed_findings = (
        closed_finding
        for referred_visit in (evidence.visits if finding["image_id"] else [visit])
        for referral in referred_visit.referrals
        if referral.closing_reason and referral.closing_reason not in CANCELLING_REASONS
        for closed_finding in referral.findings
    )
    return (
        _get_image_severities(closed_findings).get(finding["image_id"], Severity.NONE) >= finding["severity"]
    )
