"""The route of the event feed."""

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey, PaginationDep
from retina_api.schemas.events import EventFeed, EventResponse
from retina_screening.enums import READER_ROLES
from retina_screening.services import events

router = create_authenticated_router("Integration")


@router.get("/events", openapi_extra=require_roles(READER_ROLES))
def list_events(context: ContextDep, api_key: CurrentApiKey, page_request: PaginationDep) -> EventFeed:
    """List the changes of visits after `cursor`, oldest first, with no gap or repeat."""
    page = events.list_events(context.database, api_key, page_request)
    items = [EventResponse.from_visible_fields(event, api_key) for event in page.items]
    return EventFeed(items=items, next_cursor=page.next_cursor, has_more=page.has_more)
