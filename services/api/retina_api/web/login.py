"""Routes that create and delete browser sessions."""

import re
import secrets
from datetime import datetime

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse

from retina_api.auth import (
    SESSION_COOKIE,
    compute_csrf_token,
    create_page_router,
    is_valid_csrf_token,
    limit_body_size,
    require_roles,
)
from retina_api.dependencies import ContextDep, get_context
from retina_api.web.templating import render_page
from retina_screening.db.models import ApiKey
from retina_screening.enums import ALL_ROLES, READER_ROLES
from retina_screening.services import api_keys, sessions

LOGIN_PATH = "/sign-in"
OIDC_PATH = f"{LOGIN_PATH}/oidc"
# Binds the form to one browser, which prevents login CSRF.
_FORM_COOKIE = "retina_form"
_MAX_FORM_BYTES = 16_384
_LOCAL_URL_PATTERN = re.compile(r"/(?!/)[\w%/?&=+.~*-]*", re.ASCII)

public_router = APIRouter(include_in_schema=False)
router = create_page_router()


@public_router.get(LOGIN_PATH)
def get_login_page(request: Request, next_url: str = "/") -> HTMLResponse:
    """Render the login form."""
    return render_login_page(request, next_url)


@public_router.post(LOGIN_PATH)
async def log_in(request: Request, context: ContextDep) -> Response:
    """Exchange an API key for a session cookie."""
    form = await limit_body_size(request, _MAX_FORM_BYTES).form(max_files=0)
    secret, form_token, next_url = (str(form.get(name, "")) for name in ("key", "form_token", "next_url"))
    if not is_valid_csrf_token(request.cookies.get(_FORM_COOKIE), form_token):
        return render_login_page(request, next_url, 403, "The form was out of date. Give the key again.")
    api_key = await run_in_threadpool(api_keys.find_key, context.database, secret.strip())
    if api_key is None:
        return render_login_page(request, next_url, 403, "That key is not known, has expired or is revoked.")
    return await start_session(
        request, api_key, next_url, api_keys.get_secret_expiry(api_key, secret.strip())
    )


async def start_session(
    request: Request, api_key: ApiKey, next_url: str, secret_expires_at: datetime | None = None
) -> Response:
    """Create a browser session for `api_key`, and redirect to `next_url` if it is local."""
    session_token = await run_in_threadpool(
        sessions.create_session, get_context(request).database, api_key, secret_expires_at
    )
    local_url = next_url if _LOCAL_URL_PATTERN.fullmatch(next_url) else "/"
    response = RedirectResponse(local_url if api_key.role in READER_ROLES else "/upload", 303)
    _set_cookie(request, response, SESSION_COOKIE, session_token)
    return response


@router.post("/sign-out", openapi_extra=require_roles(ALL_ROLES))
def log_out(request: Request, context: ContextDep) -> Response:
    """Delete the browser session and its cookie."""
    sessions.delete_session(context.database, request.cookies.get(SESSION_COOKIE, ""))
    response = Response(status_code=204)
    response.delete_cookie(SESSION_COOKIE)
    return response


def render_login_page(
    request: Request, next_url: str, status: int = 200, error_message: str | None = None
) -> HTMLResponse:
    """Render the login form with a CSRF token, and set the cookie that the token belongs to."""
    cookie = request.cookies.get(_FORM_COOKIE, "")
    if not re.fullmatch("[0-9a-f]{64}", cookie):
        cookie = secrets.token_hex(32)
    response = render_page(
        request,
        "login.html",
        status,
        next_url=next_url,
        form_token=compute_csrf_token(cookie),
        error_message=error_message,
        oidc_path=OIDC_PATH if request.app.state.has_single_sign_on else None,
    )
    _set_cookie(request, response, _FORM_COOKIE, cookie)
    return response


def is_https(request: Request) -> bool:
    """Return whether the browser uses HTTPS, directly or through a proxy."""
    return "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))


def _set_cookie(request: Request, response: Response, name: str, value: str) -> None:
    response.set_cookie(name, value, httponly=True, samesite="lax", secure=is_https(request))
