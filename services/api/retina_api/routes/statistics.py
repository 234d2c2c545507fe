"""The route of the programme's statistics."""

from typing import Annotated

from fastapi import Query

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey
from retina_api.schemas.statistics import StatisticsQuery
from retina_screening.enums import READER_ROLES
from retina_screening.services.programme_statistics import ProgrammeStatistics, compute_statistics

router = create_authenticated_router("Statistics")


@router.get("/statistics", openapi_extra=require_roles(READER_ROLES))
def get_statistics(
    query: Annotated[StatisticsQuery, Query()], context: ContextDep, api_key: CurrentApiKey
) -> ProgrammeStatistics:
    """Return visit outcomes and the model's agreement with graders, also by site, camera and month."""
    return compute_statistics(context.database, api_key, query.to_filter())
