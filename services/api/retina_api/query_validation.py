"""Rejection of query parameters that FastAPI would ignore, which would make a filter match too much."""

from collections import Counter
from typing import get_args, get_origin

from fastapi import Request, params
from fastapi.dependencies.models import Dependant
from fastapi.dependencies.utils import get_flat_params, get_validation_alias

from retina_core.exceptions import InputError


async def validate_query_parameters(request: Request) -> None:
    """Raise `InputError` for a parameter that the route does not declare, or a repeated scalar one."""
    if not request.query_params:
        return
    is_repeatable = _describe_query_parameters(request.scope["route"].dependant)
    for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in is_repeatable:
            valid_names = ", ".join(sorted(is_repeatable)) or "none"
            raise InputError(f"{name!r} is not a query parameter of this route. Valid: {valid_names}.")
        if count > 1 and not is_repeatable[name]:
            raise InputError(f"The query parameter {name!r} accepts one value, not {count}.")


def _describe_query_parameters(dependant: Dependant) -> dict[str, bool]:
    """Return whether each declared query parameter accepts several values, by name."""
    return {
        get_validation_alias(field): _is_collection(field.field_info.annotation)
        for field in get_flat_params(dependant)
        if not isinstance(field.field_info, params.Path | params.Header | params.Cookie)
    }


def _is_collection(annotation: object) -> bool:
    return any(get_origin(member) in (list, set, tuple) for member in (annotation, *get_args(annotation)))
