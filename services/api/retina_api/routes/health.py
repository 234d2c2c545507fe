"""Health and metrics routes. They require no API key and expose no clinic data."""

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from sqlalchemy import select

from retina_api.dependencies import ContextDep
from retina_api.exception_handlers import OPENAPI_RESPONSES
from retina_api.schemas.health import HealthStatus

router = APIRouter(tags=["Operations"], responses=OPENAPI_RESPONSES)


@router.get("/healthz")
async def get_liveness() -> HealthStatus:
    """Report that the API process is running."""
    return HealthStatus(status="ok")


@router.get("/readyz")
def get_readiness(context: ContextDep) -> HealthStatus:
    """Report whether an upload can be stored. This requires the database and the storage, not the broker."""
    with context.database.read_session() as session:
        session.execute(select(1))
    context.files.check_free_space()
    context.files.storage.check_writable()
    return HealthStatus(status="ready")


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> PlainTextResponse:
    """Return the queue, outcome and latency metrics in the Prometheus text format."""
    exposition = generate_latest(request.app.state.metrics.registry)
    return PlainTextResponse(exposition, media_type=CONTENT_TYPE_PLAIN_0_0_4)
