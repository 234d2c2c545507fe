"""Error pages and login redirects for browsers."""

from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from retina_api.exception_handlers import ErrorReport
from retina_api.responses import accepts_html
from retina_api.web.login import LOGIN_PATH, render_login_page
from retina_api.web.templating import render_page


def render_error_response(request: Request, report: ErrorReport) -> Response | None:
    """Return the page or redirect for a failed GET request, or None if the client expects JSON."""
    if request.method != "GET":
        return None
    status = report.problem.status
    query_string = request.scope["query_string"].decode("latin-1")
    requested_url = request.scope["path"] + (query_string and f"?{query_string}")
    if status == 401 and not requested_url.startswith("/v1/"):
        return RedirectResponse(f"{LOGIN_PATH}?{urlencode({'next_url': requested_url})}", 303)
    if not accepts_html(request):
        return None
    if status == 401:
        response = render_login_page(request, requested_url, status)
    else:
        response = render_page(request, "error.html", status, problem=report.problem)
    response.headers.update(report.headers)
    return response
