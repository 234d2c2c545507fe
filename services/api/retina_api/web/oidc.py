"""Single sign-on by OpenID Connect: the authorization code flow, with PKCE and a nonce."""

import hmac
import logging

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.middleware.sessions import SessionMiddleware

from retina_api.dependencies import get_context
from retina_api.web.login import OIDC_PATH, is_https, render_login_page, start_session
from retina_core.exceptions import NotFoundError
from retina_screening.exceptions import PermissionDeniedError
from retina_screening.oidc_config import OidcSettings
from retina_screening.services import sso_users

CALLBACK_PATH = f"{OIDC_PATH}/callback"
FLOW_LIFETIME_SECONDS = 900
PROVIDER_TIMEOUT_SECONDS = 10
# ValueError is a response that is not JSON, and RuntimeError is metadata without a required endpoint.
_PROVIDER_ERRORS = (httpx2.HTTPError, ValueError, RuntimeError)

logger = logging.getLogger(__name__)


class SingleSignOn:
    """The client of one identity provider, which it first contacts when a user signs in."""

    def __init__(self, settings: OidcSettings) -> None:
        self._settings = settings
        self._client = OAuth().register(
            "provider",
            client_id=settings.client_id,
            client_secret=settings.client_secret.get_secret_value(),
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": f"openid {settings.scopes}",
                "code_challenge_method": "S256",
                "timeout": PROVIDER_TIMEOUT_SECONDS,
            },
        )

    def add_routes(self, app: FastAPI) -> None:
        """Add the two routes, and the signed cookie that holds the state of a flow between them."""
        # The derived key is the same in every API process, so any of them can handle the callback.
        client_secret = self._settings.client_secret.get_secret_value()
        app.add_middleware(
            SessionMiddleware,
            secret_key=hmac.new(client_secret.encode(), b"flow cookie", "sha256").hexdigest(),
            session_cookie="retina_oidc_flow",
            max_age=FLOW_LIFETIME_SECONDS,
            path=OIDC_PATH,
            https_only=self._settings.issuer.startswith("https:"),
        )
        # Plain routes skip the validation of query parameters, to which providers add their own.
        app.add_route(OIDC_PATH, self.redirect_to_provider, include_in_schema=False)
        app.add_route(CALLBACK_PATH, self.handle_callback, include_in_schema=False)

    async def redirect_to_provider(self, request: Request) -> Response:
        """Start a flow that ends at the query parameter `next_url`."""
        next_url = request.session["next_url"] = request.query_params.get("next_url", "/")
        scheme = "https" if is_https(request) else "http"
        callback_url = request.url.replace(scheme=scheme, path=CALLBACK_PATH, query="")
        try:
            response: Response = await self._client.authorize_redirect(request, callback_url)
        except (AuthlibBaseError, *_PROVIDER_ERRORS) as error:
            return _render_provider_error(request, next_url, error)
        return response

    async def handle_callback(self, request: Request) -> Response:
        """Exchange the authorization code for a verified ID token, and start a browser session."""
        next_url = request.session.pop("next_url", "/")
        try:
            token = await self._client.authorize_access_token(request)
        except AuthlibBaseError as error:
            logger.warning("Single sign-on failed with %s: %.64r.", type(error).__name__, error.error)
            return render_login_page(request, next_url, 403, "The sign-in did not complete. Try again.")
        except _PROVIDER_ERRORS as error:
            return _render_provider_error(request, next_url, error)
        if not (claims := token.get("userinfo")):
            return render_login_page(request, next_url, 502, "The identity provider sent no ID token.")
        database = get_context(request).database
        try:
            account = await run_in_threadpool(sso_users.authorize_user, database, self._settings, claims)
        except PermissionDeniedError as error:
            return render_login_page(request, next_url, 403, str(error))
        except NotFoundError:
            return render_login_page(request, next_url, 503, "RETINA_OIDC_CLINIC names no existing clinic.")
        return await start_session(request, account, next_url)


def _render_provider_error(request: Request, next_url: str, error: Exception) -> Response:
    logger.warning("A request to RETINA_OIDC_ISSUER failed with %s.", type(error).__name__)
    return render_login_page(request, next_url, 502, "The identity provider is unavailable. Try again later.")
