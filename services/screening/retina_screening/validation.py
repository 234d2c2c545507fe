"""Pydantic field types shared by the request schemas and the patient list import."""

from collections.abc import Callable, Mapping
from datetime import date
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, StringConstraints

from retina_core.exceptions import InputError
from retina_core.metadata.fields import parse_patient_id


def create_text_validator(parse: Callable[[str], object], schema_type: object = str) -> BeforeValidator:
    """Return a validator that accepts only strings, and converts them with `parse`.

    Pydantic's default coercion would interpret the number 2024 as a Unix timestamp. `schema_type` is the
    input type that the OpenAPI document declares.
    """

    def validate_text(value: object) -> object:
        if not isinstance(value, str):
            raise InputError("must be text")
        return parse(value)

    return BeforeValidator(validate_text, json_schema_input_type=schema_type)


def format_field_error(field_name: object, error: Mapping[str, Any]) -> str:
    """Format one Pydantic error as `field_name: message.`."""
    return f"{field_name}: {error['msg'].removeprefix('Value error, ').rstrip('.')}."


def _parse_iso_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise InputError("must be a date written as YYYY-MM-DD") from None


def _validate_printable(text: str) -> str:
    if not text.isprintable() or "\N{REPLACEMENT CHARACTER}" in text:
        raise InputError("must be printable text, in UTF-8")
    return text


def parse_stored_patient_id(text: str) -> str:
    """Validate an id for a lookup. Unlike `parse_patient_id`, accept every id that release 0.1.0 stored."""
    identifier = text.strip()
    return identifier if identifier and identifier.isprintable() else parse_patient_id(text)


IsoDate = Annotated[date, create_text_validator(_parse_iso_date, date)]
PrintableText = Annotated[str, AfterValidator(_validate_printable)]
LongText = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=256),
    AfterValidator(_validate_printable),
]
ShortText = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=64),
    AfterValidator(_validate_printable),
]
