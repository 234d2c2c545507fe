"""Selection of the capture time among the timestamps of a DICOM dataset."""

from datetime import datetime

from pydicom import Dataset, uid

from retina_core.io.formats.base import CaptureTime, apply_utc_offset, select_capture_time
from retina_core.io.formats.dicom_tags import get_text
from retina_core.metadata.dates import parse_date
from retina_core.metadata.fields import parse_or_none

_DATE_LENGTH = len("YYYYMMDD")
_CONVERSION_DATE_ISSUE = (
    "The file is a DICOM Secondary Capture that has only the date of its conversion. Give the capture date."
)
# ConversionType (PS3.3 C.8.6.1): digitized film, scanned document and scanned image.
_SCANNED_CONVERSION_TYPES = ("DF", "SD", "SI")


def get_capture_time(dataset: Dataset) -> CaptureTime:
    """Return the first valid timestamp of the acquisition, content, series and study."""
    acquisition_times = [
        _parse_timestamp(dataset, get_text(dataset, "AcquisitionDateTime")),
        _get_timestamp(dataset, "Acquisition"),
    ]
    fallback_times = [
        timestamp for level in ("Content", "Series", "Study") if (timestamp := _get_timestamp(dataset, level))
    ]
    # The UIDs of the multi-frame Secondary Capture classes extend that of the single-frame class.
    if not f"{get_text(dataset, 'SOPClassUID')}.".startswith(f"{uid.SecondaryCaptureImageStorage}."):
        return select_capture_time(acquisition_times + fallback_times)
    # A converter writes its own time as the content and series time, so the study date must confirm them.
    study_time = None if _is_study_dated_by_scan(dataset) else _get_timestamp(dataset, "Study")
    confirmed_times = [
        timestamp for timestamp in fallback_times if study_time and timestamp.date() == study_time.date()
    ]
    capture_time = select_capture_time(acquisition_times + confirmed_times)
    if fallback_times and capture_time == CaptureTime():
        return CaptureTime(issue=_CONVERSION_DATE_ISSUE)
    return capture_time


def _is_study_dated_by_scan(dataset: Dataset) -> bool:
    is_scanned = get_text(dataset, "ConversionType") in _SCANNED_CONVERSION_TYPES
    return is_scanned and get_text(dataset, "StudyDate") == get_text(dataset, "DateOfSecondaryCapture")


def _get_timestamp(dataset: Dataset, level: str) -> datetime | None:
    """Combine the date and time elements of `level`, ignoring an invalid time."""
    date_text, time_text = get_text(dataset, f"{level}Date"), get_text(dataset, f"{level}Time")
    timestamp = _parse_timestamp(dataset, f"{date_text} {time_text}") if date_text and time_text else None
    return timestamp or parse_or_none(parse_date, date_text)


def _parse_timestamp(dataset: Dataset, text: str) -> datetime | None:
    # A date without a time stays naive, because converting its midnight could change the date.
    if not text[_DATE_LENGTH:] or text[_DATE_LENGTH] in "+-":
        return parse_or_none(parse_date, text[:_DATE_LENGTH])
    return apply_utc_offset(parse_or_none(parse_date, text), get_text(dataset, "TimezoneOffsetFromUTC"))
