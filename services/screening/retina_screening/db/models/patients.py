"""Patient records."""

from datetime import date, datetime
from typing import Any
from uuid import UUID

from sqlalchemy import (
    JSON,
    UniqueConstraint,
    true,
)
from sqlalchemy.orm import Mapped, mapped_column, validates

from retina_core.outcome import EyeState
from retina_screening.db.models.base import ClinicScopedModel
from retina_screening.db.search_text import build_search_text
from retina_screening.enums import ScreeningStatus

EYE_RECORD_COLUMNS = frozenset({"left_eye", "right_eye", "left_eye_since", "right_eye_since"})


class Patient(ClinicScopedModel):
    """A patient's record."""

    __tablename__ = "patients"
    __table_args__ = (UniqueConstraint("clinic_id", "identifier"),)

    identifier: Mapped[str]  # the patient id that the clinic uses
    # The NFC form of `identifier`, set only if release 0.1.0 stored several ids that have this form.
    ambiguous_identifier: Mapped[str | None] = mapped_column(index=True)
    # The patient that this record is an alias of, and a `MergeUndoData`.
    merged_into_id: Mapped[UUID | None] = mapped_column(index=True)
    merge_undo_data: Mapped[dict[str, Any] | None]

    name: Mapped[str | None]
    search_text: Mapped[str] = mapped_column(server_default="")  # derived from `identifier` and `name`
    issuer: Mapped[str | None]
    universal_issuer: Mapped[str | None]
    birth_date: Mapped[date | None]
    sex: Mapped[str | None]
    # None means not recorded; an empty list means no conditions.
    conditions: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    left_eye: Mapped[EyeState | None]
    right_eye: Mapped[EyeState | None]
    # The dates from which `left_eye` and `right_eye` apply.
    left_eye_since: Mapped[date | None]
    right_eye_since: Mapped[date | None]
    # False while the patient exists only because an image named them.
    is_registered: Mapped[bool] = mapped_column(server_default=true())
    screening_status: Mapped[ScreeningStatus] = mapped_column(default="active", server_default="active")
    # A coordinator's choice at `recall_set_at`. None then means that the recall was cancelled.
    recall_date: Mapped[date | None]
    recall_set_at: Mapped[datetime | None]

    @validates("identifier", "name")
    def _update_search_text(self, attribute: str, value: str | None) -> str | None:
        texts = {"identifier": self.identifier, "name": self.name, attribute: value}
        self.search_text = build_search_text(*texts.values())
        return value

    @property
    def eye_records(self) -> dict[str, tuple[EyeState, date]]:
        """The recorded states and the dates from which they apply, keyed by "left" and "right"."""
        records = (
            ("left", self.left_eye, self.left_eye_since),
            ("right", self.right_eye, self.right_eye_since),
        )
        return {eye: (state, since) for eye, state, since in records if state and since}
