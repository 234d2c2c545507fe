"""The application factory."""

from collections.abc import Callable
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline

from retina_api.exception_handlers import add_exception_handlers
from retina_api.long_polling import CompletionMonitor
from retina_api.maintenance import run_maintenance
from retina_api.metrics import ApiMetrics
from retina_api.middleware import RequestContextMiddleware
from retina_api.negotiation import validate_accept_header
from retina_api.openapi import API_DESCRIPTION, complete_openapi_document
from retina_api.query_validation import validate_query_parameters
from retina_api.rate_limit import RateLimiter
from retina_api.read_audit import ReadAuditor
from retina_api.routes import (
    artifacts,
    audit,
    batches,
    biomarkers,
    events,
    exports,
    health,
    images,
    keys,
    operating_point,
    patients,
    recall,
    reports,
    sites,
    statistics,
    visit_reports,
    visits,
    webhooks,
    worklist,
)
from retina_api.web import admin, errors, intake, lists, login, workstation
from retina_api.web import statistics as statistics_page
from retina_screening.config import read_oidc_settings
from retina_screening.context import AppContext

_ROUTERS = (
    images.router,
    artifacts.router,
    batches.router,
    worklist.router,
    patients.router,
    reports.router,
    visits.router,
    visit_reports.router,
    recall.router,
    biomarkers.router,
    statistics.router,
    exports.router,
    events.router,
    webhooks.router,
    sites.router,
    keys.router,
    operating_point.router,
    audit.router,
    health.router,
    login.public_router,
    login.router,
    intake.router,
    workstation.router,
    admin.router,
    lists.router,
    statistics_page.router,
)


def create_app(context: AppContext, notify_workers: Callable[[], None] = lambda: None) -> FastAPI:
    """Create the application. `notify_workers` is called after each request that may have queued a job."""
    # FastAPIOffline serves the assets of /docs locally, because a clinic's network may have no internet.
    app = FastAPIOffline(
        title="Retinal screening",
        version=version("retina-screening"),
        description=API_DESCRIPTION,
        dependencies=[Depends(validate_accept_header), Depends(validate_query_parameters)],
        lifespan=run_maintenance,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        # Telemetry would export request paths, which contain patient ids.
        telemetry={
            "auto_configure": False,
            "tracing": False,
            "operation_spans": False,
            "metrics": False,
            "logs": False,
        },
    )
    app.state.context = context
    app.state.notify_workers = notify_workers
    app.state.completion_monitor = CompletionMonitor(context.database)
    app.state.rate_limiter = RateLimiter(context.database, context.settings.requests_a_minute)
    app.state.metrics = ApiMetrics(context)
    app.state.read_auditor = ReadAuditor(context.database)
    app.state.has_single_sign_on = False
    if oidc_settings := read_oidc_settings():
        from retina_api.web.oidc import SingleSignOn  # Authlib is slow to import

        SingleSignOn(oidc_settings).add_routes(app)
        app.state.has_single_sign_on = True
    app.add_middleware(RequestContextMiddleware)
    add_exception_handlers(app, errors.render_error_response)
    for router in _ROUTERS:
        app.include_router(router)
    complete_openapi_document(app)
    return app
