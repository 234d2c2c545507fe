"""Parsers for dates as typed, or as written by spreadsheets and cameras. Ambiguity is an error."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import Literal

from retina_core.exceptions import InputError

__all__ = [
    "AmbiguousDateError",
    "DateOrder",
    "convert_to_local_time",
    "infer_date_order",
    "is_plausible_capture_date",
    "is_reset_clock_time",
    "parse_birth_date",
    "parse_date",
    "parse_utc_offset",
]

DateOrder = Literal["dmy", "mdy"]

# A camera whose clock was reset reports the Unix epoch, 1 January 1970.
_MIN_CAPTURE_TIME = datetime.fromisoformat("1970-01-02")
_TIME_ZONE_TOLERANCE = timedelta(days=1)
_MIN_CAMERA_YEAR = 1990
_RESET_CLOCK_YEAR = 2000
_RESET_CLOCK_END_TIME = time(6)
_MAX_UTC_OFFSET = timedelta(hours=14)
_MIN_BIRTH_YEAR = 1890
_MAX_AGE_YEARS = 110  # for a two-digit birth year
_MONTH_NAMES = "january february march april may june july august september october november december"
_WEEKDAY_REGEX = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME_REGEX = (
    r"(?:(?:t|,? |_|-|(?<=\d{8}))(?P<hour>\d\d|\d(?=[:.]))"
    r"(?:[:.-]?(?P<minute>\d\d)(?:[:.-]?(?P<second>\d\d)(?:[.,]\d+)?)?)?(?: ?(?P<meridiem>[ap])\.?m\.?)?"
    r"(?: ?(?P<utc_offset>z|utc|[+-]\d\d(?::?\d\d)?))?)?"
)
_DAY_REGEX = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_UNAMBIGUOUS_PATTERNS = [
    re.compile(date_regex + _TIME_REGEX, re.ASCII)
    for date_regex in (
        r"(?P<year>\d{4})[-/.:_](?P<month>\d\d?)[-/.:_](?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<year>\d{4})[- ](?P<month>[a-z]{3,9})[- ](?P<day>\d\d?)",
        _WEEKDAY_REGEX + _DAY_REGEX + r"\.?[-/ ]?(?P<month>[a-z]{3,9})[.,]?[-/ ]?(?P<year>\d{4}|\d\d)",
        _WEEKDAY_REGEX + r"(?P<month>[a-z]{3,9})\.?[- ]" + _DAY_REGEX + r",?[- ](?P<year>\d{4})",
    )
]
_YEAR_LAST_PATTERN = re.compile(
    r"(?P<first_number>\d\d?)(?:[-/_]|\. ?)(?P<second_number>\d\d?)(?:[-/_]|\. ?)(?P<year>\d{4}|\d\d)"
    + _TIME_REGEX,
    re.ASCII,
)
_COMPACT_YEAR_LAST_PATTERN = re.compile(
    r"(?P<first_number>\d\d)(?P<second_number>\d\d)(?P<year>\d{4})" + _TIME_REGEX, re.ASCII
)


class AmbiguousDateError(InputError):
    """The order of a date's day, month and year cannot be determined."""


def parse_date(text: str, order: DateOrder | None = None) -> datetime:
    """Parse a capture date with an optional time.

    Parameters
    ----------
    text : str
    order : {"dmy", "mdy"}, optional
        Order of the day and month in a numeric date that ends with the year, such as 01/02/2024.

    Returns
    -------
    datetime
        The time as written: timezone-aware if `text` has a UTC offset, and otherwise naive.

    Raises
    ------
    AmbiguousDateError
        If `order` is None and the day and month could be exchanged.
    InputError
        If `text` is not a date, or fails `is_plausible_capture_date`.
    """
    timestamp = _parse_datetime(text, order, _expand_capture_year)
    if not is_plausible_capture_date(timestamp):
        period = "before 1970" if timestamp.year <= _MIN_CAPTURE_TIME.year else "in the future"
        raise InputError(f"{text!r} is {period}. Give the capture date.")
    return timestamp


def is_plausible_capture_date(timestamp: datetime) -> bool:
    """Return whether `timestamp` is after 1 January 1970 and at most one day ahead of UTC.

    Parameters
    ----------
    timestamp : datetime

    Returns
    -------
    bool
    """
    max_capture_time = datetime.now(UTC).replace(tzinfo=None) + _TIME_ZONE_TOLERANCE
    return _MIN_CAPTURE_TIME <= timestamp.replace(tzinfo=None) <= max_capture_time


def is_reset_clock_time(timestamp: datetime) -> bool:
    """Return whether a time that a camera recorded indicates that its clock was reset.

    A clock that loses power restarts at midnight on 1 January of 1970, 1980, 2000 or the camera's model
    year, and continues from there.

    Parameters
    ----------
    timestamp : datetime

    Returns
    -------
    bool
        True before 1990, during 2000, and after midnight and before 06:00 on any 1 January. Midnight itself
        represents a date without a time.
    """
    is_new_year_night = (
        timestamp.month == timestamp.day == 1 and time.min < timestamp.time() < _RESET_CLOCK_END_TIME
    )
    return timestamp.year < _MIN_CAMERA_YEAR or timestamp.year == _RESET_CLOCK_YEAR or is_new_year_night


def parse_birth_date(text: str, order: DateOrder | None = None) -> date:
    """Parse a birth date in any format that `parse_date` accepts.

    Parameters
    ----------
    text : str
    order : {"dmy", "mdy"}, optional
        Order of the day and month in a numeric date that ends with the year.

    Returns
    -------
    date

    Raises
    ------
    InputError
        If `text` is not a date between 1890 and today, or its day, month or century is ambiguous.
    """
    today = (datetime.now(UTC) + _MAX_UTC_OFFSET).date()

    def expand_year(short_year: int) -> int:
        year = today.year - (today.year - short_year) % 100
        if today.year - (year - 100) <= _MAX_AGE_YEARS:
            raise InputError(f"{text!r} could be in {year - 100} or {year}. Write it as YYYY-MM-DD.")
        return year

    birth_date = _parse_datetime(text, order, expand_year).date()
    if birth_date.year < _MIN_BIRTH_YEAR or birth_date > today:
        raise InputError(f"{text!r} is not a birth date between {_MIN_BIRTH_YEAR} and today.")
    return birth_date


def parse_utc_offset(text: str) -> timezone:
    """Parse a UTC offset.

    Parameters
    ----------
    text : str
        ``Z``, ``UTC``, or a signed offset such as ``+01``, ``-0500`` or ``+05:30``.

    Returns
    -------
    timezone

    Raises
    ------
    InputError
        If `text` is not an offset of at most 14 hours.
    """
    if text.lower() in ("z", "utc"):
        return UTC
    if match := re.fullmatch(r"([+-])(\d\d)(?::?([0-5]\d))?", text, re.ASCII):
        sign, hours, minutes = match.groups("0")
        offset = timedelta(hours=int(hours), minutes=int(minutes))
        if offset <= _MAX_UTC_OFFSET:
            return timezone(-offset if sign == "-" else offset)
    raise InputError(f"{text!r} is not a UTC offset between -14:00 and +14:00.")


def convert_to_local_time(timestamp: datetime, time_zone: tzinfo | None) -> datetime:
    """Convert a capture time to the wall-clock time of a time zone.

    Parameters
    ----------
    timestamp : datetime
        A naive value is already local, and is returned unchanged.
    time_zone : tzinfo or None
        None selects the system's time zone.

    Returns
    -------
    datetime
        Naive local time.
    """
    return timestamp.astimezone(time_zone).replace(tzinfo=None) if timestamp.tzinfo else timestamp


def infer_date_order(text: str) -> DateOrder | None:
    """Infer the order of day and month from a date such as 25/12/2024, whose day exceeds 12.

    Parameters
    ----------
    text : str

    Returns
    -------
    {"dmy", "mdy"} or None
        None if `text` does not determine the order.
    """
    match = _YEAR_LAST_PATTERN.fullmatch(_normalize_text(text))
    if not match or len(match["year"]) == 2:
        return None
    first_number, second_number = int(match["first_number"]), int(match["second_number"])
    if first_number > 12 >= second_number:
        return "dmy"
    return "mdy" if second_number > 12 >= first_number else None


def _normalize_text(text: str) -> str:
    return " ".join(text.lower().split())


def _match_components(text: str, order: DateOrder | None) -> dict[str, str]:
    """Return the date and time components of `text` by name, or an empty dict if no format matches."""
    normalized_text = _normalize_text(text)
    match = _YEAR_LAST_PATTERN.fullmatch(normalized_text)
    if not match and order:
        match = _COMPACT_YEAR_LAST_PATTERN.fullmatch(normalized_text)
    if not match:
        matches = (pattern.fullmatch(normalized_text) for pattern in _UNAMBIGUOUS_PATTERNS)
        return next((match.groupdict("") for match in matches if match), {})
    components = match.groupdict("")
    order = order or infer_date_order(text)
    is_symmetric = int(match["first_number"]) == int(match["second_number"]) and len(match["year"]) == 4
    if not order and not is_symmetric:
        raise AmbiguousDateError(
            f"{text!r} is ambiguous: the order of day and month is unknown. Write it as YYYY-MM-DD."
        )
    day_group, month_group = (
        ("second_number", "first_number") if order == "mdy" else ("first_number", "second_number")
    )
    return components | {"day": match[day_group], "month": match[month_group]}


def _parse_datetime(text: str, order: DateOrder | None, expand_year: Callable[[int], int]) -> datetime:
    """Parse `text`, converting a two-digit year with `expand_year`."""
    components = _match_components(text, order)
    if len(components.get("year", "")) == 2:
        components["year"] = str(expand_year(int(components["year"])))
    try:
        return _build_datetime(components)
    except ValueError:
        raise InputError(f"{text!r} is not a date. Write it as YYYY-MM-DD.") from None


def _expand_capture_year(short_year: int) -> int:
    return short_year + (2000 if short_year < 70 else 1900)


def _build_datetime(components: dict[str, str]) -> datetime:
    if not components:
        raise ValueError("components is empty")
    year, month = int(components["year"]), components["month"]
    if month.isalpha():
        month = str([name.startswith(month) for name in _MONTH_NAMES.split()].index(True) + 1)
    hour, minute, second = (int(components[name] or 0) for name in ("hour", "minute", "second"))
    if components["meridiem"]:
        hour = hour % 12 + 12 * (components["meridiem"] == "p")
    time_zone = parse_utc_offset(components["utc_offset"]) if components["utc_offset"] else None
    return datetime(year, int(month), int(components["day"]), hour, minute, second, tzinfo=time_zone)
