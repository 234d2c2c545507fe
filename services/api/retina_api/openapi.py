"""The parts of the OpenAPI document that FastAPI does not generate."""

from collections.abc import Iterator
from typing import Any, get_args

from fastapi import FastAPI

from retina_api.exception_handlers import Problem
from retina_api.schemas.common import CURSOR_DESCRIPTION, LIMIT_DESCRIPTION
from retina_api.schemas.reviews import DecidedOutcome
from retina_core import result
from retina_core.metadata.fields import Sex
from retina_core.options import Eye, Modality
from retina_core.outcome import EyeState, Outcome
from retina_screening import enums

API_DESCRIPTION = (
    "Upload retinal photographs and read their screening outcomes and vessel biomarkers. "
    "Research and decision-support software, not a certified medical device."
)
BINARY_MEDIA_TYPE = "application/octet-stream"

_BINARY_FORMATS = ("image/jpeg", "image/png", "application/pdf", "application/zip", BINARY_MEDIA_TYPE)
_SHARED_PARAMETER_DESCRIPTIONS = {
    "image_id": "The image's id.",
    "batch_id": "The batch's id.",
    "visit_id": "The visit's id. The id of a visit that was merged into another remains valid.",
    "cursor": CURSOR_DESCRIPTION,
    "limit": LIMIT_DESCRIPTION,
}
# Pydantic inlines a Literal, from which a generator makes a separate type for every field.
_NAMED_ENUMS = {
    "Centring": result.Centring,
    "DateSource": enums.DateSource,
    "DecidedOutcome": DecidedOutcome,
    "Eye": Eye,
    "EyeState": EyeState,
    "GradingStage": enums.GradingStage,
    "HoldCause": enums.HoldReason,
    "JobStatus": enums.JobStatus,
    "Modality": Modality,
    "Outcome": Outcome,
    "Region": result.RegionName,
    "Role": enums.Role,
    "ScaleSource": result.ScaleSource,
    "ScreeningStatus": enums.ScreeningStatus,
    "Sex": Sex,
    "VesselType": result.VesselType,
}


def complete_openapi_document(app: FastAPI) -> None:
    """Add what client generators need to the cached document. Call it after adding every route."""
    document = app.openapi()
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["components"]["schemas"]["Problem"] = Problem.model_json_schema()
    for operations in document["paths"].values():
        for operation in operations.values():
            for parameter in operation.get("parameters", ()):
                if description := _SHARED_PARAMETER_DESCRIPTIONS.get(parameter["name"]):
                    parameter.setdefault("description", description)
            for response in operation["responses"].values():
                _declare_binary_content(response)
    _extract_named_enums(document)


def _declare_binary_content(response: dict[str, Any]) -> None:
    """Declare a file as `application/octet-stream` too, the only binary type that some generators support."""
    content = response.get("content", {})
    if file_types := [media_type for media_type in content if media_type in _BINARY_FORMATS]:
        response["content"] = {
            media_type: {"schema": {"type": "string", "format": "binary"}}
            for media_type in (*file_types, BINARY_MEDIA_TYPE)
        } | {media_type: value for media_type, value in content.items() if media_type not in file_types}


def _extract_named_enums(document: dict[str, Any]) -> None:
    names = {frozenset(get_args(literal)): name for name, literal in _NAMED_ENUMS.items()}
    for schema in list(_iterate_objects(document)):
        if name := names.get(frozenset(schema.get("enum", ()))):
            values = list(get_args(_NAMED_ENUMS[name]))
            document["components"]["schemas"][name] = {"title": name, "type": "string", "enum": values}
            for keyword in ("enum", "type", "title"):
                schema.pop(keyword, None)
            schema["$ref"] = f"#/components/schemas/{name}"


def _iterate_objects(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _iterate_objects(item)
