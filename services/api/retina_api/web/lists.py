"""The pages of the worklist and the coordinator's lists, and their CSV files."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlencode

from fastapi import Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import Field

from retina_api.auth import create_page_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey
from retina_api.read_audit import set_audit_action
from retina_api.responses import CsvResponse
from retina_api.web.filter_forms import FilterForm
from retina_api.web.list_columns import DisplayRow, list_headers
from retina_api.web.templating import render_page
from retina_core.outcome import Outcome
from retina_screening.context import AppContext
from retina_screening.db.models import ApiKey
from retina_screening.db.pagination import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, PageRequest, iterate_pages
from retina_screening.enums import READER_ROLES
from retina_screening.services import sites, task_lists
from retina_screening.services.task_lists import DUE_SOON_PERIOD, ListFilter, ListName
from retina_screening.validation import ShortText, create_text_validator


class ListPage(NamedTuple):
    """The path and the texts of a list."""

    path: str
    label: str
    description: str
    empty_message: str


LIST_PAGES: dict[ListName, ListPage] = {
    "patients": ListPage(
        "/",
        "Patients",
        "Each patient once: the most urgent first, then whoever has waited longest.",
        "There are no patients yet. They appear here once their photographs are uploaded.",
    ),
    "grading": ListPage(
        "/grading",
        "To grade",
        "Every visit that needs a grader: the most urgent first, then the oldest.",
        "No visit needs a grader.",
    ),
    "referrals": ListPage(
        "/referrals",
        "Open referrals",
        "Referrals for disease and for ungradable eyes, overdue first. Each stays until someone closes it.",
        "No referral is open.",
    ),
    "retakes": ListPage(
        "/retakes",
        "Retakes",
        "Patients whose latest visit lacks a usable image, the oldest first.",
        "No patient needs a retake.",
    ),
    "due": ListPage(
        "/due",
        "Due",
        "Patients whose recall date is today or earlier, by their last outcome and then by date.",
        "No patient is due.",
    ),
    "due_soon": ListPage(
        "/due-soon",
        "Due soon",
        f"Patients due in the next {DUE_SOON_PERIOD.days} days, by their last outcome and then by date.",
        "No patient is due soon.",
    ),
    "visits": ListPage(
        "/visits",
        "All visits",
        "Every visit, including those of patients who have returned since: by outcome, the oldest first.",
        "There are no visits yet.",
    ),
}
_VISIT_PARAMETERS = ("outcome", "site", "from", "to")

# Text that is pasted from a spreadsheet can contain tabs and no-break spaces.
_SearchText = Annotated[ShortText | None, create_text_validator(lambda text: " ".join(text.split()) or None)]

router = create_page_router()


class ListForm(FilterForm):
    """The query parameters of a list page."""

    search_text: _SearchText = Field(None, alias="q")
    outcome: Outcome | None = None
    cursor: str | None = None
    limit: int = Field(DEFAULT_PAGE_SIZE, ge=1, le=MAX_PAGE_SIZE)
    format: Literal["html", "csv"] = "html"

    def to_filter(self) -> ListFilter:
        """Return the parameters that select rows."""
        outcomes = [self.outcome] if self.outcome else []
        return ListFilter(self.search_text, outcomes, self.site, self.start_date, self.end_date)


def _create_endpoint(name: ListName) -> Callable[..., Response]:
    def get_list_page(
        form: Annotated[ListForm, Query()], request: Request, context: ContextDep, api_key: CurrentApiKey
    ) -> Response:
        """Render one page of the list, or stream all of it as CSV."""
        filters = {
            key: value for key in ("q", *_VISIT_PARAMETERS) if (value := request.query_params.get(key))
        }
        if name == "patients" and filters.keys() & _VISIT_PARAMETERS:
            # A patient's row has one visit, so filtering it would hide their other visits.
            return RedirectResponse(f"{LIST_PAGES['visits'].path}?{request.url.query}", 303)
        site_names = [site.name for site in sites.list_sites(context.database, api_key)]
        errors = form.get_errors(site_names)
        if form.format == "csv" and not errors:
            set_audit_action(request, "list.exported")
            return _export_list(context, api_key, name, form.to_filter())
        page_request = PageRequest(form.cursor, form.limit)
        view = (
            None
            if errors
            else task_lists.get_list_view(context.database, api_key, name, form.to_filter(), page_request)
        )
        next_cursor = view and view.page.next_cursor
        page_size = {"limit": str(form.limit)} if form.limit != DEFAULT_PAGE_SIZE else {}
        return render_page(
            request,
            "worklist.html",
            422 if errors else 200,
            list_name=name,
            list_pages=LIST_PAGES,
            list_urls={other_name: _build_url(other_name, filters) for other_name in LIST_PAGES},
            filters=filters,
            errors=errors,
            site_names=site_names,
            row_counts=view.row_counts if view else {},
            headers=list_headers(name),
            rows=[DisplayRow.from_row(row, name, api_key) for row in view.page.items] if view else [],
            is_first_page=not form.cursor,
            csv_url=_build_url(name, filters | {"format": "csv"}),
            next_url=next_cursor and _build_url(name, filters | page_size | {"cursor": next_cursor}),
        )

    return get_list_page


def _export_list(context: AppContext, api_key: ApiKey, name: ListName, row_filter: ListFilter) -> CsvResponse:
    pages = iterate_pages(partial(task_lists.list_rows, context.database, api_key, name, row_filter))
    batches = ([DisplayRow.from_row(row, name, api_key).to_csv_row() for row in rows] for rows in pages)
    download_name = f"{name}_{api_key.clinic.get_today()}.csv"
    return CsvResponse(download_name, list_headers(name), batches, byte_order_mark=True)


def _build_url(name: ListName, parameters: Mapping[str, str]) -> str:
    if name == "patients":
        parameters = {key: value for key, value in parameters.items() if key not in _VISIT_PARAMETERS}
    return LIST_PAGES[name].path + (f"?{urlencode(parameters)}" if parameters else "")


for _name, _page in LIST_PAGES.items():
    router.add_api_route(
        _page.path,
        _create_endpoint(_name),
        response_class=HTMLResponse,
        responses={200: {"content": {CsvResponse.media_type: {}}}},
        openapi_extra=require_roles(READER_ROLES),
    )
