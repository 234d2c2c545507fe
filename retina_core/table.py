"""Conversion of results to the rows of a CSV file."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import get_args

from retina_core.biomarkers.catalogue import CATALOGUE
from retina_core.result import (
    DISEASE_FIELDS,
    Exudates,
    LesionType,
    OtherDisease,
    Result,
    Retinopathy,
    Versions,
)
from retina_core.utils.files import write_atomically

IDENTITY_COLUMNS = ("image", "frame", "patient_id", "captured_at")
SUMMARY_COLUMNS = ("status", "reason", "quality", "modality", "eye", "eye_disagrees", "field", "region")
FINDING_COLUMNS = (
    *(f"retinopathy_{name}" for name in Retinopathy.model_fields if name != "operating_point"),
    *(f"exudates_{name}" for name in Exudates.model_fields),
    *(f"other_disease_{name}" for name in OtherDisease.model_fields),
    "diabetes_score",
    "diabetes_trained_on",
    *(f"{lesion_type}_{name}" for lesion_type in get_args(LesionType) for name in ("count", "area")),
)
VERSION_COLUMNS = ("pipeline_version", "model_versions", "methods")
COLUMNS = (
    *IDENTITY_COLUMNS,
    *SUMMARY_COLUMNS,
    "microns_per_pixel",
    "scale_source",
    *FINDING_COLUMNS,
    *VERSION_COLUMNS,
    *CATALOGUE,
    "missing",
    "readable_fraction",
    "missing_parts",
    "warnings",
)

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def build_table_row(result: Result) -> dict[str, object]:
    """Return the values of `result` by column name, without the `IDENTITY_COLUMNS`."""
    return {
        **result.model_dump(include=set(SUMMARY_COLUMNS)),
        "microns_per_pixel": result.scale and result.scale.microns_per_pixel,
        "scale_source": result.scale and result.scale.source,
        **_flatten_findings(result),
        **format_versions(result.versions),
        **(result.biomarkers or {}),
        "missing": _format_missing_reasons(select_missing_reasons(result)),
        "readable_fraction": result.coverage and result.coverage.readable_fraction,
        "missing_parts": result.coverage and " ".join(result.coverage.missing_parts),
        "warnings": " ".join(result.warnings),
    }


def format_versions(versions: Versions) -> dict[str, str]:
    """Return the values of the `VERSION_COLUMNS`."""
    values = (versions.pipeline, _format_pairs(versions.models), _format_pairs(versions.methods))
    return dict(zip(VERSION_COLUMNS, values, strict=True))


def select_missing_reasons(result: Result) -> dict[str, str]:
    """Return the reason for each missing biomarker and finding, by name."""
    return {
        name: reason
        for name, reason in result.missing.items()
        if name in CATALOGUE or name in (*DISEASE_FIELDS, "macular_grade")
    }


def escape_csv_formula(value: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES) else value


def write_table(path: Path, rows: Iterable[Mapping[str, object]], columns: Sequence[str] = COLUMNS) -> None:
    """Write `rows` atomically to `path`, as a UTF-8 CSV file with the header `columns`."""
    with write_atomically(path) as file:
        text_file = io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", newline="")
        writer = csv.DictWriter(text_file, columns)
        writer.writeheader()
        writer.writerows({name: escape_csv_formula(value) for name, value in row.items()} for row in rows)
        text_file.detach()  # flushes, and leaves `file` open to be synced


def _flatten_findings(result: Result) -> dict[str, object]:
    findings = [
        ("retinopathy", result.retinopathy),
        ("exudates", result.exudates),
        ("other_disease", result.other_disease),
        ("diabetes", result.diabetes),
        *(result.lesions or {}).items(),
    ]
    values = {f"{prefix}_{name}": value for prefix, finding in findings for name, value in finding or ()}
    return {column: values.get(column) for column in FINDING_COLUMNS}


def _format_pairs(values: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in sorted(values.items()))


def _format_missing_reasons(missing: Mapping[str, str]) -> str:
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in missing.items():
        names_by_reason.setdefault(reason, []).append(name)
    return " | ".join(f"{' '.join(names)}: {reason}" for reason, names in names_by_reason.items())
