"""The data dictionary of a run: one row for each column of its tables."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from retina_core.batch.image_table import MISSING_COLUMNS, MISSING_TABLE_FILENAME, TABLE_FILENAME
from retina_core.batch.participant_table import PARTICIPANT_COLUMNS, PARTICIPANT_TABLE_FILENAME
from retina_core.batch.visit_table import VISIT_COLUMNS, VISIT_TABLE_FILENAME
from retina_core.columns import describe_column
from retina_core.table import COLUMNS, write_table

DICTIONARY_FILENAME = "dictionary.csv"
DICTIONARY_COLUMNS = ("name", "unit", "definition", "region", "source", "tables")

_COLUMNS_BY_TABLE = {
    TABLE_FILENAME: COLUMNS,
    VISIT_TABLE_FILENAME: VISIT_COLUMNS,
    PARTICIPANT_TABLE_FILENAME: PARTICIPANT_COLUMNS,
    MISSING_TABLE_FILENAME: MISSING_COLUMNS,
}
_DEFINITIONS = {
    "date": "The first capture date of the visit; empty if unknown.",
    "outcome": "The screening outcome: refer, review, not_screened, refer_ungradable, retake or no_referral.",
    "urgent": "Whether the referral is urgent.",
    "score": "0 to 1: ranks visits by referable retinopathy or maculopathy.",
    "reasons": "The reasons for the outcome.",
    "image_count": "Number of the visit's analysed images that have the reference image's modality.",
    "eyes": "The eyes that those images show.",
    "reference_image": "The visit's preferred image. Only values comparable with its values are averaged.",
    "missing_name": "The biomarker or finding that is empty in biomarkers.csv.",
    "missing_reason": "Why the value could not be measured.",
}


def write_dictionary(output_directory: Path) -> None:
    """Write the dictionary of every table that a run can produce."""
    write_table(output_directory / DICTIONARY_FILENAME, _iterate_rows(), DICTIONARY_COLUMNS)


def _iterate_rows() -> Iterator[dict[str, object]]:
    for name in dict.fromkeys(name for columns in _COLUMNS_BY_TABLE.values() for name in columns):
        entry = asdict(describe_column(name)) if name in COLUMNS else {"definition": _DEFINITIONS[name]}
        tables = " ".join(filename for filename, columns in _COLUMNS_BY_TABLE.items() if name in columns)
        yield {column: entry.get(column) for column in DICTIONARY_COLUMNS} | {"name": name, "tables": tables}
