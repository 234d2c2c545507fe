import re
from datetime import UTC, date, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retina_core.exceptions import InputError
from retina_core.metadata.dates import convert_to_local_time, parse_birth_date, parse_date


@pytest.mark.parametrize(
    ("expected", "texts"),
    [
        ("2024-03-05", "2024-03-05|2024/3/5|2024.03.05|20240305|5 March 2024|05-Mar-24|05MAR2024"),
        ("2024-03-05", "Mar 5, 2024|Tuesday, March 5th, 2024|2024-Mar-05"),
        ("2024-03-25", "25/03/2024|3/25/2024|25.3.2024|25-03-2024"),
        ("2024-03-03", "03/03/2024"),
        ("2024-03-25 23:30", "2024-03-25T23:30|2024-03-25 23:30:00.5|3/25/2024 11:30 PM|20240325_233000"),
        ("2024-03-25 23:30", "2024:03:25 23:30:00"),
        ("2024-03-25 23:30-05:00", "2024-03-25T23:30:00-05:00|20240325233000.25-0500|2024-03-25 23:30 -05"),
        ("2024-03-25 23:30+00:00", "2024-03-25T23:30Z|2024-03-25 23:30 UTC"),
        ("2024-03-25 00:05", "3/25/2024 12:05 am|25/03/2024 0:05"),
    ],
)
def test_parse_date_accepts_common_formats(expected, texts):
    assert {parse_date(text) for text in texts.split("|")} == {datetime.fromisoformat(expected)}


@pytest.mark.parametrize(
    ("text", "expected_reason"),
    [
        ("01/02/2024", "ambiguous"),
        ("01.02.2024", "ambiguous"),
        ("13/02/24", "ambiguous"),
        ("2024-02-30", "not a date"),
        ("31/31/2024", "not a date"),
        ("2024-03", "not a date"),
        ("2024", "not a date"),
        ("2024-03-05 25:00", "not a date"),
        ("2024-03-05T10:00+15:00", "not a date"),
        ("yesterday", "not a date"),
        ("2924-03-05", "future"),
        ("1957-04-12", "before 1970"),
    ],
)
def test_parse_date_rejects_invalid_date_and_quotes_value(text, expected_reason):
    with pytest.raises(InputError, match=f"'{re.escape(text)}' is .*{expected_reason}"):
        parse_date(text)


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.dates(datetime.fromisoformat("1971-01-01").date(), datetime.fromisoformat("2025-01-01").date()),
    st.sampled_from([("%d/%m/%Y", "dmy"), ("%m/%d/%Y", "mdy"), ("%d.%m.%y", "dmy"), ("%m%d%Y", "mdy")]),
)
def test_parse_date_never_swaps_day_and_month(expected, format_and_order):
    date_format, order = format_and_order
    text = expected.strftime(date_format)
    assert parse_date(text, order).date() == expected
    try:
        assert parse_date(text).date() == expected
    except InputError as error:
        assert "YYYY-MM-DD" in str(error)


def test_convert_to_local_time_puts_consecutive_minutes_on_one_date():
    texts = ("2024-03-25T23:30-05:00", "2024-03-26T04:31Z", "2024-03-25T23:32")
    local_times = [convert_to_local_time(parse_date(text), timezone(timedelta(hours=-5))) for text in texts]
    assert [str(timestamp) for timestamp in local_times] == [
        f"2024-03-25 23:3{index}:00" for index in range(3)
    ]


@pytest.mark.parametrize("text", ["14/05/1961", "5/14/1961", "1961-05-14T00:00:00", "19610514", "14-May-61"])
def test_parse_birth_date_accepts_common_formats(text):
    assert parse_birth_date(text) == date(1961, 5, 14)


@pytest.mark.parametrize(
    ("text", "expected_reason"),
    [
        ("04/05/1961", "ambiguous"),
        (f"14-May-{(datetime.now(UTC).year - 1) % 100}", "could be in"),
        ("1861-05-14", "not a birth date"),
        ("2961-05-14", "not a birth date"),
    ],
)
def test_parse_birth_date_rejects_ambiguous_or_impossible_date(text, expected_reason):
    with pytest.raises(InputError, match=expected_reason):
        parse_birth_date(text)
