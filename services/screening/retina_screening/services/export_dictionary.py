"""The data dictionary of the cohort export."""

from retina_core.biomarkers.catalogue import Biomarker
from retina_core.columns import describe_column
from retina_screening.db.database import Database
from retina_screening.rules.conditions import CONDITION_COLUMN_PREFIX
from retina_screening.services.exports import list_columns

# The columns that `retina analyze` lacks, or fills differently.
_DEFINITIONS = {
    "image": "The image's id in the service.",
    "captured_at": "The capture time, in the clinic's local time.",
    "age": "Age on the capture date.",
    "sex": "female, male or other.",
    "site": "The site that first sent the image.",
    "status": "analysed, ungradable, rejected, failed, queued or running.",
}
_UNITS = {"age": "years"}
_CONDITION_DEFINITION = (
    "1 if the patient is recorded with this condition, 0 if not; empty if conditions were never recorded."
)


def build_dictionary(database: Database, clinic_id: int) -> list[Biomarker]:
    """Return the unit and definition of each column of the clinic's export."""
    return [_describe_export_column(column) for column in list_columns(database, clinic_id)]


def _describe_export_column(column: str) -> Biomarker:
    is_condition = column.startswith(CONDITION_COLUMN_PREFIX)
    if definition := _CONDITION_DEFINITION if is_condition else _DEFINITIONS.get(column):
        return Biomarker(column, _UNITS.get(column, ""), definition, region="", source="")
    return describe_column(column)
