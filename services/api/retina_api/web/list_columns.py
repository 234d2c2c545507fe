"""The columns of the lists. A page and its CSV file are rendered from the same cells."""

from dataclasses import dataclass
from datetime import date
from typing import Self

from retina_api.schemas.visits import VisitSummary
from retina_api.web.formatting import OUTCOME_LABELS, format_patient_path
from retina_screening.db.models import ApiKey
from retina_screening.services.task_lists import ListName, ListRow

type Cell = str | date | list[str] | None

_SHARED_HEADERS = ("Patient", "Name", "Outcome", "Reasons", "Visit", "Site")
_EXTRA_HEADERS: dict[ListName, tuple[str, ...]] = {
    "patients": ("Reviewed", "Recall"),
    "grading": (),
    "referrals": ("Reviewed", "Due by", "Overdue"),
    "retakes": (),
    "due": ("Recall", "Overdue"),
    "due_soon": ("Recall",),
    "visits": ("Reviewed",),
}


@dataclass(frozen=True)
class DisplayRow:
    """The cells of a row by header, and the link and the outcome badge that the page adds to them."""

    cells: dict[str, Cell]
    url: str
    visit: VisitSummary | None

    @classmethod
    def from_row(cls, row: ListRow, name: ListName, api_key: ApiKey) -> Self:
        """Build the row of the list `name` as `api_key` may see it."""
        visit = VisitSummary.from_visit(row.visit, api_key) if row.visit else None
        overdue_days = (api_key.clinic.get_today() - row.due_date).days if row.due_date else 0
        cells: dict[str, Cell] = {
            "Patient": row.patient.identifier,
            "Name": row.patient.name,
            "Outcome": _format_outcome(visit) if visit else "No visit",
            "Reasons": visit.reasons if visit else None,
            "Visit": visit.date if visit else None,
            "Site": visit.site if visit else None,
            "Reviewed": ("Yes" if visit.reviewed else "No") if visit else None,
            "Recall": row.due_date,
            "Due by": row.due_date,
            "Overdue": f"{overdue_days:,} day{'s' * (overdue_days > 1)}" if overdue_days > 0 else None,
        }
        url = f"{format_patient_path(row.patient.identifier)}/report"
        if visit:
            url = f"/grading/{visit.id}" if name == "grading" else f"{url}?visit={visit.id}"
        return cls({header: cells[header] for header in list_headers(name)}, url, visit)

    def to_csv_row(self) -> dict[str, object]:
        """Return the cells, with the reasons joined into one."""
        return {
            header: " ".join(cell) if isinstance(cell, list) else cell for header, cell in self.cells.items()
        }


def list_headers(name: ListName) -> tuple[str, ...]:
    """Return the column headers of the list `name`."""
    return _SHARED_HEADERS + _EXTRA_HEADERS[name]


def _format_outcome(visit: VisitSummary) -> str:
    label = "Refer urgently" if visit.urgent else OUTCOME_LABELS[visit.outcome]
    return f"{label}, closed" if visit.closed else label
