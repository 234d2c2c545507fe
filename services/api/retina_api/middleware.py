"""ASGI middleware for raw-path routing, security headers, request ids and access logging."""

import logging
import secrets
import time
from http import HTTPMethod

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retina_screening import logging_config

SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}

logger = logging.getLogger("retina_api.requests")


class RequestContextMiddleware:
    """Assigns each HTTP request an id, adds the security headers, and logs and times the request."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        # Routing on the decoded path would split the patient id `a/b`, so routes decode their parameters.
        scope["path"] = scope["raw_path"].decode("latin-1")
        started_at = time.perf_counter()
        status = 500
        request_id = secrets.token_hex(8)  # a client-supplied id could put arbitrary text into the log
        logging_config.request_id.set(request_id)

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update({**SECURITY_HEADERS, "X-Request-ID": request_id})
            await send(message)

        try:
            return await self.app(scope, receive, send_with_headers)
        finally:
            _record_request(scope, status, time.perf_counter() - started_at)


def _record_request(scope: Scope, status: int, seconds: float) -> None:
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "-"
    route = getattr(scope.get("route"), "path", "-")  # the template, since the path may contain a patient id
    scope["app"].state.metrics.request_seconds.labels(method, route, status).observe(seconds)
    log_fields = {"method": method, "route": route, "status": status, "seconds": round(seconds, 4)}
    logger.info("%s %s %d %.0f ms", method, route, status, 1000 * seconds, extra=log_fields)
