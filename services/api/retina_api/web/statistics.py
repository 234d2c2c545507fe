"""The page of the programme's statistics."""

from typing import Annotated

from fastapi import Query, Request
from fastapi.responses import HTMLResponse

from retina_api.auth import create_page_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey
from retina_api.web.filter_forms import FilterForm
from retina_api.web.templating import render_page
from retina_screening.enums import READER_ROLES
from retina_screening.rules.referral_deadlines import ROUTINE_REFERRAL_DEADLINE, URGENT_REFERRAL_DEADLINE
from retina_screening.services import sites
from retina_screening.services.programme_statistics import StatisticsFilter, compute_statistics

router = create_page_router()


@router.get("/statistics", openapi_extra=require_roles(READER_ROLES))
def get_statistics_page(
    form: Annotated[FilterForm, Query()], request: Request, context: ContextDep, api_key: CurrentApiKey
) -> HTMLResponse:
    """Render the programme's statistics."""
    site_names = [site.name for site in sites.list_sites(context.database, api_key)]
    errors = form.get_errors(site_names)
    visit_filter = StatisticsFilter(form.start_date, form.end_date, form.site)
    return render_page(
        request,
        "statistics.html",
        422 if errors else 200,
        filters={name: value for name, value in request.query_params.items() if value},
        errors=errors,
        site_names=site_names,
        statistics=None if errors else compute_statistics(context.database, api_key, visit_filter),
        urgent_deadline=URGENT_REFERRAL_DEADLINE,
        routine_deadline=ROUTINE_REFERRAL_DEADLINE,
    )
