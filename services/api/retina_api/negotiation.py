"""Content negotiation, from the media types that the OpenAPI document declares for a route."""

from collections.abc import Sequence

import mimeparse  # type: ignore[import-untyped]
from fastapi import HTTPException, Request


async def validate_accept_header(request: Request) -> None:
    """Fail with status 406, before the route has any effect, if it has no acceptable media type."""
    operations = request.app.openapi()["paths"].get(request.scope["route"].path_format, {})
    responses = operations.get(request.method.lower(), {}).get("responses", {})
    media_types = [
        media_type
        for status, response in responses.items()
        if status.startswith("2")
        for media_type in response.get("content", {})
    ]
    if media_types:  # pages are not in the document, and a 204 response has no body
        select_media_type(request, media_types)


def select_media_type(request: Request, media_types: Sequence[str]) -> str:
    """Return the one of `media_types` that the Accept header prefers, or the first of equally good ones."""
    if media_type := _find_best_match(request, media_types):
        return media_type
    raise HTTPException(406, f"The Accept header must allow {' or '.join(media_types)}.")


def prefers_to_json(request: Request, media_type: str) -> bool:
    """Return whether the Accept header ranks `media_type` above JSON."""
    return _find_best_match(request, ["application/json", media_type]) == media_type


def _find_best_match(request: Request, media_types: Sequence[str]) -> str | None:
    accept = ",".join(request.headers.getlist("accept")).lower() or "*/*"
    try:  # `best_match` resolves a tie in favour of the last candidate
        return mimeparse.best_match(media_types[::-1], accept) or None
    except ValueError:  # a malformed header accepts nothing
        return None
