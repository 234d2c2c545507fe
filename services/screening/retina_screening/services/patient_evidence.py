"""Everything that the outcomes of one patient's visits depend on, loaded once per transaction."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Self

from sqlalchemy import Text, cast, or_, select
from sqlalchemy.orm import Session, selectinload

from retina_core.evidence import EyeGrading, ImageAssessment
from retina_core.outcome import EyeState
from retina_screening.db.models import Image, ImageGrading, Patient, Review, ScreeningPolicy, Visit
from retina_screening.db.queries import list_merged_patients
from retina_screening.services.policies import load_policy
from retina_screening.services.results import list_unique_images, load_result_summary

_DATE_TOLERANCE = timedelta(days=1)  # a session can cross midnight


@dataclass
class PatientEvidence:
    """A patient's images, the graders' decisions about them, and the held images that name the patient."""

    patient: Patient
    policy: ScreeningPolicy
    images: dict[str, Image]  # by id, in order of capture date
    gradings: dict[str, ImageGrading]  # the latest of each image, by image id
    held_images: list[Image]
    visits: list[Visit]

    @classmethod
    def from_database(cls, session: Session, patient: Patient) -> Self:
        """Load the evidence of `patient`."""
        images = list_unique_images(session, [patient.id], with_results=False)
        gradings = session.scalars(
            select(ImageGrading).join(Image).where(Image.patient_id == patient.id).order_by(ImageGrading.id)
        )
        return cls(
            patient,
            load_policy(session, patient.clinic_id),
            {str(image.id): image for image in images},
            {str(grading.image_id): grading for grading in gradings},
            _list_held_images(session, patient),
            load_visits(session, patient),
        )

    @cached_property
    def automatic_assessments(self) -> dict[str, ImageAssessment]:
        """The model's assessment of each image, by image id."""
        return {image_id: _assess_image(image) for image_id, image in self.images.items()}

    @property
    def reviews(self) -> list[Review]:
        """The reviews of all visits, oldest first."""
        return sorted(
            (review for visit in self.visits for review in visit.reviews), key=lambda review: review.id
        )

    def list_cleared_images(self, image_ids: Sequence[str]) -> list[str]:
        """Return the images that their latest review cleared, and that were not corrected since."""
        latest_reviews = {image_id: review for review in self.reviews for image_id in review.image_keys}
        return [
            image_id
            for image_id in image_ids
            if (review := latest_reviews.get(image_id))
            and image_id in review.cleared_image_ids
            and review.image_keys[image_id] == get_evidence_key(self.images[image_id])
        ]

    def assess_images(
        self, image_ids: Sequence[str], cleared_image_ids: Iterable[str] | None = None
    ) -> list[ImageAssessment]:
        """Return the assessments of one visit's images, with the graders' decisions that still apply."""
        cleared_ids = set(
            self.list_cleared_images(image_ids) if cleared_image_ids is None else cleared_image_ids
        )
        graded_ids = self.gradings.keys() - self.list_split_gradings(image_ids)
        return [
            replace(
                self.automatic_assessments[image_id],
                grading=EyeGrading(**self.gradings[image_id].grading) if image_id in graded_ids else None,
                is_cleared=image_id in cleared_ids,
            )
            for image_id in image_ids
        ]

    def list_split_gradings(self, image_ids: Sequence[str]) -> list[str]:
        """Return the images whose grade was given jointly with an image of another visit or eye.

        Such a grade may describe the other image, so it no longer applies. "ungradable" describes each image.
        """
        eyes = {image_id: self.automatic_assessments[image_id].eye for image_id in image_ids}
        return [
            image_id
            for image_id in image_ids
            if (row := self.gradings.get(image_id))
            and row.grading["grade"] != "ungradable"
            and any(
                covered_id not in eyes or eyes[covered_id] != eyes[image_id]
                for covered_id in row.covered_image_ids
            )
        ]

    def get_image_keys(self, image_ids: Sequence[str]) -> dict[str, str]:
        """Return the evidence keys of the images that a grader can see: those with a finished analysis."""
        return {
            image_id: get_evidence_key(self.images[image_id])
            for image_id in image_ids
            if is_reviewable(self.images[image_id])
        }

    def get_eye_states(self, end_date: date, *, has_images: bool = True) -> dict[str, EyeState]:
        """Return the recorded eye states that apply to a visit that ends on `end_date`.

        A state applies from its date. "unphotographable" also applies to the last visit before that date,
        since it cannot clear an eye. A visit without images has states only if both eyes have one.
        """
        capture_dates = [
            image.capture_date for image in self.automatic_assessments.values() if image.may_be_colour
        ]
        eye_states = {
            eye: state
            for eye, (state, since) in self.patient.eye_records.items()
            if since <= end_date
            or (
                state == "unphotographable"
                and not any(end_date < capture_date <= since for capture_date in capture_dates)
            )
        }
        return eye_states if has_images or len(self.patient.eye_records) == 2 else {}

    def get_visit_eye_states(self, visit: Visit) -> dict[str, EyeState]:
        """Return the recorded eye states that apply to `visit`."""
        return self.get_eye_states(visit.end_date, has_images=bool(visit.image_ids))

    def find_current_review(self, visit: Visit) -> Review | None:
        """Return the visit's latest review, or None if the evidence has changed since."""
        review = max(visit.reviews, key=lambda review: review.id, default=None)
        image_keys = self.get_image_keys(visit.image_ids)
        if review is None or review.image_keys != image_keys or len(image_keys) < len(visit.image_ids):
            return None
        return review if review.eye_states in (None, self.get_visit_eye_states(visit)) else None

    def has_held_image(self, visit: Visit) -> bool:
        """Return whether a held image that names the patient could belong to `visit`."""
        return any(
            visit.start_date - _DATE_TOLERANCE <= image.capture_date <= visit.end_date + _DATE_TOLERANCE
            if image.captured_at
            else visit.start_date - _DATE_TOLERANCE <= image.created_at.date()
            for image in self.held_images
        )


def load_visits(session: Session, patient: Patient) -> list[Visit]:
    """Return the patient's visits, oldest first, with their reviews and referrals."""
    query = select(Visit).filter_by(patient_id=patient.id).order_by(Visit.start_date, Visit.created_at)
    return list(session.scalars(query.options(selectinload(Visit.reviews), selectinload(Visit.referrals))))


def get_evidence_key(image: Image) -> str:
    """Return the metadata that an outcome-only review depends on. The text is a storage format."""
    return f"{image.eye}|{image.modality}"


def is_reviewable(image: Image) -> bool:
    """Return whether at least one analysis of `image` has finished."""
    return any(analysis.is_finished for analysis in image.analyses)


def list_named_identifiers(image: Image) -> list[str]:
    """Return the identifiers of the patients to whom a held image could belong."""
    return [image.assigned_patient_id] if image.assigned_patient_id else image.candidate_patient_ids


def _list_held_images(session: Session, patient: Patient) -> list[Image]:
    identifiers = {record.identifier for record in list_merged_patients(session, patient)}
    candidates_text = cast(Image.candidate_patient_ids, Text)
    may_name_patient = or_(
        Image.assigned_patient_id.in_(identifiers),
        *(candidates_text.contains(json.dumps(identifier), autoescape=True) for identifier in identifiers),
    )
    query = select(Image).filter_by(clinic_id=patient.clinic_id, patient_id=None).where(may_name_patient)
    return [
        image for image in session.scalars(query) if identifiers.intersection(list_named_identifiers(image))
    ]


def _assess_image(image: Image) -> ImageAssessment:
    assert image.captured_at, "captured_at is None, so the image must be held"
    return ImageAssessment(
        capture_date=image.capture_date,
        capture_time=image.captured_at.time(),
        eye=image.effective_eye,
        result=load_result_summary(image.latest_finished_analysis),
        is_pending=not image.latest_analysis.is_finished,
        has_failed=image.latest_analysis.status == "failed",
    )
