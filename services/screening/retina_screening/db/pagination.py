"""Keyset pagination. Rows that are inserted between two pages cause no gaps or repeats."""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, date
from typing import Annotated, Any, cast
from uuid import UUID

from pydantic import AfterValidator, AwareDatetime, StringConstraints, TypeAdapter
from sqlakeyset import select_page
from sqlalchemy import ColumnElement, Select, select, tuple_
from sqlalchemy.orm import InstrumentedAttribute, Session

from retina_core.exceptions import InputError
from retina_screening.db.models import ClinicScopedModel

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000


@dataclass(frozen=True)
class PageRequest:
    """The cursor that the previous page returned, and the maximum number of items."""

    cursor: str | None = None
    limit: int = DEFAULT_PAGE_SIZE


@dataclass(frozen=True)
class ResultPage[Item]:
    """One page of items. `next_cursor` is None on the last page."""

    items: list[Item]
    next_cursor: str | None


@dataclass(frozen=True)
class PriorityCap:
    """Lists the rows that satisfy `condition` no earlier than at `priority`."""

    condition: ColumnElement[bool]
    priority: int


class CursorCodec[Keyset]:
    """Converts between a keyset and a URL-safe cursor.

    Unlike a sqlakeyset bookmark, a decoded cursor is validated against the types of the sort columns.
    """

    def __init__(self, adapter: TypeAdapter[Keyset]) -> None:
        self._adapter = adapter

    def encode(self, keyset: Keyset) -> str:
        """Return the cursor of the page that starts after `keyset`."""
        return base64.urlsafe_b64encode(self._adapter.dump_json(keyset)).decode().rstrip("=")

    def decode(self, cursor: str) -> Keyset:
        """Return the keyset in `cursor`, or raise `InputError`."""
        try:
            return self._adapter.validate_json(base64.urlsafe_b64decode(cursor + "=="))
        except ValueError, OverflowError:
            raise InputError("cursor: must be the next_cursor of a previous page, or be omitted.") from None


_UtcTimestamp = Annotated[AwareDatetime, AfterValidator(lambda timestamp: timestamp.astimezone(UTC))]
_CREATION_CURSOR = CursorCodec(TypeAdapter(tuple[_UtcTimestamp, UUID]))
_VisitId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f-]+$")]
# A segment's rank, a date, and the id of a visit or a patient.
VISIT_CURSOR = CursorCodec(TypeAdapter(tuple[int, date, _VisitId]))
WORKLIST_CURSOR = CursorCodec(TypeAdapter(tuple[int, date, UUID]))


def fetch_newest_first[Record: ClinicScopedModel](
    session: Session, clinic_id: int, model: type[Record], request: PageRequest, *filters: ColumnElement[bool]
) -> ResultPage[Record]:
    """Return one page of the clinic's records of `model`, in descending order of creation."""
    query: Select[Any] = (
        select(model)
        .where(model.clinic_id == clinic_id, *filters)
        .order_by(model.created_at.desc(), model.id.desc())
    )
    keyset = _CREATION_CURSOR.decode(request.cursor) if request.cursor else None
    page = select_page(session, query, per_page=request.limit, after=keyset)
    records: list[Record] = [row[0] for row in page]
    if not page.paging.has_next:
        return ResultPage(records, None)
    return ResultPage(records, _CREATION_CURSOR.encode((records[-1].created_at, records[-1].id)))


def fetch_by_priority[Record](
    session: Session,
    query: Select[Record],
    priorities: Sequence[int],
    sort_columns: Sequence[InstrumentedAttribute[Any]],
    codec: CursorCodec[Any],
    request: PageRequest,
    cap: PriorityCap | None = None,
) -> ResultPage[Record]:
    """Return one page of `query`, ordered by `sort_columns`. The first holds one of the sorted `priorities`.

    With one query per priority, a single index serves both a range of the second column and the sort order.
    """
    priority_column, *order_columns = sort_columns
    segments = build_priority_segments(priority_column, priorities, cap)
    return fetch_by_segment(session, query, segments, order_columns, codec, request)


def fetch_by_segment[Record](
    session: Session,
    query: Select[Record],
    segments: Mapping[int, ColumnElement[bool]],
    order_columns: Sequence[InstrumentedAttribute[Any]],
    codec: CursorCodec[Any],
    request: PageRequest,
) -> ResultPage[Record]:
    """Return one page of `query`, ordered by segment and then by `order_columns`.

    `segments` maps ascending ranks to disjoint conditions. Each segment is one query.
    """
    keyset = codec.decode(request.cursor) if request.cursor else None
    records: list[Record] = []
    record_ranks: list[int] = []
    for rank, condition in segments.items():
        if keyset and rank < keyset[0]:
            continue
        segment_query = query.where(condition).order_by(*order_columns)
        if keyset and rank == keyset[0]:
            segment_query = segment_query.where(tuple_(*order_columns) > keyset[1:])
        records += session.scalars(segment_query.limit(request.limit + 1 - len(records)))
        record_ranks += [rank] * (len(records) - len(record_ranks))
        if len(records) > request.limit:
            last_index = request.limit - 1
            order_values = (getattr(records[last_index], column.key) for column in order_columns)
            next_cursor = codec.encode((record_ranks[last_index], *order_values))
            return ResultPage(records[: request.limit], next_cursor)
    return ResultPage(records, None)


def build_priority_segments(
    column: InstrumentedAttribute[int], priorities: Sequence[int], cap: PriorityCap | None
) -> dict[int, ColumnElement[bool]]:
    """Return the segment of each of the sorted `priorities`, for `fetch_by_segment`."""
    return {priority: _build_priority_condition(column, priority, cap) for priority in map(int, priorities)}


def _build_priority_condition(
    column: InstrumentedAttribute[int], priority: int, cap: PriorityCap | None
) -> ColumnElement[bool]:
    if cap is None or priority > cap.priority:
        return column == priority
    if priority < cap.priority:
        return (column == priority) & ~cap.condition
    return column.in_(range(priority + 1)) & ((column == priority) | cap.condition)


def iterate_pages[Item](fetch_page: Callable[[PageRequest], ResultPage[Item]]) -> Iterator[list[Item]]:
    """Yield the items of every page. No connection is held between pages."""
    cursor = None
    while True:
        page = fetch_page(PageRequest(cursor, MAX_PAGE_SIZE))
        yield page.items
        if (cursor := page.next_cursor) is None:
            return


def iterate_in_batches[SessionType: Session, Record, Value](
    open_session: Callable[[], AbstractContextManager[SessionType]],
    query: Select[Record],
    batch_size: int,
    process_batch: Callable[[SessionType, list[Record]], Value],
) -> Iterator[Value]:
    """Yield `process_batch(session, records)` for each batch of `query`, whose ordering must be unique.

    Each batch has a new session that is closed before the yield, so a slow consumer holds no connection.
    """
    marker = None
    while True:
        with open_session() as session:
            page = select_page(session, cast(Select[Any], query), per_page=batch_size, page=marker)
            if not page:
                return
            value = process_batch(session, [row[0] for row in page])
        yield value
        marker = page.paging.next
