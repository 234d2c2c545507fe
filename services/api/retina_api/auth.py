"""Authentication and authorization, which run before the request body is read."""

import hmac
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from starlette.types import Message

from retina_api.dependencies import get_context
from retina_api.exception_handlers import OPENAPI_RESPONSES
from retina_api.rate_limit import check_upload_capacity
from retina_api.site_limits import apply_site_limit
from retina_core.exceptions import PayloadTooLargeError
from retina_core.io.limits import MAX_FILE_BYTES
from retina_screening import limits
from retina_screening.db.models import ApiKey
from retina_screening.enums import READER_ROLES, Role
from retina_screening.exceptions import AuthenticationError, PermissionDeniedError
from retina_screening.services import api_keys, sessions

SESSION_COOKIE = "retina_sign_in"
CSRF_HEADER = "X-CSRF-Token"


class AuthenticatedRoute(APIRoute):
    """A route that enforces the roles and the body size limit of its `require_roles`.

    FastAPI reads the entire body before it resolves dependencies, so the checks wrap the route handler.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Return the handler wrapped in authentication, site limits, rate limiting and read auditing."""
        handle_request = super().get_route_handler()
        policy = self.openapi_extra or {}
        roles, max_bytes = policy["x-roles"], policy["x-max-bytes"]  # KeyError without `require_roles`

        async def handle_authenticated_request(request: Request) -> Response:
            api_key = request.state.api_key = await run_in_threadpool(authenticate_request, request)
            if api_key.role not in roles:
                raise PermissionDeniedError(
                    f"This route requires a key with the role {' or '.join(roles)}, not {api_key.role}."
                )
            await request.app.state.rate_limiter.acquire(api_key)
            request = limit_body_size(request, max_bytes)
            if max_bytes >= MAX_FILE_BYTES:  # the route accepts images
                byte_count = _get_content_length(request)
                await run_in_threadpool(check_upload_capacity, get_context(request), api_key, byte_count)
            if api_key.site_ids is not None:
                await run_in_threadpool(apply_site_limit, request, api_key, roles)
            response = await handle_request(request)
            if request.method == "GET" and api_key.role in READER_ROLES:  # upload keys read no patient data
                await request.app.state.read_auditor.record_read(request, api_key, self.path)
            return response

        return handle_authenticated_request


def require_roles(roles: tuple[Role, ...], max_bytes: int = limits.MAX_JSON_BYTES) -> dict[str, Any]:
    """Return a route's `openapi_extra`, which both documents and enforces `roles` and `max_bytes`."""
    return {"security": [{"key": []}], "x-roles": list(roles), "x-max-bytes": max_bytes}


def create_authenticated_router(tag: str) -> APIRouter:
    """Create a router under /v1 whose routes require an API key."""
    return APIRouter(prefix="/v1", tags=[tag], route_class=AuthenticatedRoute, responses=OPENAPI_RESPONSES)


def create_page_router() -> APIRouter:
    """Create a router for HTML pages that require an API key."""
    return APIRouter(route_class=AuthenticatedRoute, include_in_schema=False)


def authenticate_request(request: Request) -> ApiKey:
    """Look up the key of the bearer token or session cookie, uncached so that revocation is immediate."""
    database = get_context(request).database
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    token = request.cookies.get(SESSION_COOKIE)
    if scheme.lower() == "bearer":
        if api_key := api_keys.find_key(database, secret.strip()):
            api_keys.record_use(database, api_key)
            return api_key
    elif token and (api_key := sessions.find_session_key(database, token)):
        # Browsers also attach the cookie to cross-site requests, so unsafe methods need the CSRF token.
        is_safe_method = request.method in ("GET", "HEAD")
        if not is_safe_method and not is_valid_csrf_token(token, request.headers.get(CSRF_HEADER, "")):
            raise PermissionDeniedError("The CSRF token is missing or invalid. Reload the page.")
        request.state.csrf_token = compute_csrf_token(token)
        api_keys.record_use(database, api_key)
        return api_key
    raise AuthenticationError("Send a valid API key as `Authorization: Bearer KEY`.")


def compute_csrf_token(cookie: str) -> str:
    """Derive the CSRF token that belongs to `cookie`."""
    return hmac.new(cookie.encode(errors="replace"), b"csrf", "sha256").hexdigest()


def is_valid_csrf_token(cookie: str | None, token: str) -> bool:
    """Return whether `token` was derived from `cookie`. The comparison takes constant time."""
    if not cookie:
        return False
    return hmac.compare_digest(compute_csrf_token(cookie).encode(), token.encode(errors="replace"))


def limit_body_size(request: Request, max_bytes: int) -> Request:
    """Return `request` with a body reader that fails with status 413 after `max_bytes`."""
    received_bytes = 0

    async def receive_message() -> Message:
        nonlocal received_bytes
        message = await request.receive()
        received_bytes += len(message.get("body", b""))
        try:
            limits.check_size("The request", received_bytes, max_bytes)
        except PayloadTooLargeError as error:  # FastAPI's body parser propagates only HTTPException
            raise HTTPException(413) from error
        return message

    limits.check_size("The request", _get_content_length(request), max_bytes)
    return Request(request.scope, receive_message)


def _get_content_length(request: Request) -> int:
    return int(request.headers.get("content-length", 0))
