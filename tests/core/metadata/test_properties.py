"""Valid metadata survives a round trip, and arbitrary input gives valid metadata or an `InputError`."""

import csv
import io
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from retina_core.exceptions import InputError
from retina_core.metadata.dates import is_reset_clock_time
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.file_list import read_file_list
from retina_core.metadata.patterns import FilenamePattern
from retina_core.metadata.resolver import MetadataResolver
from tests.support.strategies import (
    CAPTURE_TIMES,
    EYE_TEXTS_AND_VALUES,
    PATIENT_IDS,
    assert_valid_metadata,
    generate_fuzz_text,
)

PATTERNS = ["{patient_id}", "{patient_id}_{eye}*", "{patient_id}/*", "{patient_id}_{eye}_{date}*"]


@given(
    st.sampled_from(["{patient_id}_{eye}_{date}", "{patient_id}/{date}/{eye}", "{eye} {patient_id} {date}"]),
    PATIENT_IDS,
    EYE_TEXTS_AND_VALUES,
    CAPTURE_TIMES,
    st.sampled_from(["%Y%m%d_%H%M%S", "%Y-%m-%dT%H-%M-%S"]),
)
def test_filename_pattern_round_trips_valid_metadata(pattern, patient_id, eye_pair, captured_at, date_format):
    eye_text, eye = eye_pair
    path = pattern.format(patient_id=patient_id, eye=eye_text, date=captured_at.strftime(date_format))
    assert FilenamePattern(pattern).resolve_metadata(f"{path}.jpg") == ImageMetadata(
        patient_id, eye, None if is_reset_clock_time(captured_at) else captured_at
    )


@settings(max_examples=500)
@given(
    st.sampled_from(PATTERNS) | generate_fuzz_text("{patient_id}", "{date:dmy}", "{eye}", "*", "{", "}"),
    generate_fuzz_text("7_R_"),
)
def test_filename_pattern_returns_valid_metadata_or_rejects_arbitrary_input(pattern, relative_path):
    with suppress(InputError):
        if metadata := FilenamePattern(pattern).resolve_metadata(relative_path):
            assert_valid_metadata(metadata)


@given(
    st.lists(st.tuples(PATIENT_IDS, EYE_TEXTS_AND_VALUES, CAPTURE_TIMES), min_size=1, max_size=4),
    st.permutations(["file", "patient_id", "eye", "date", "notes"]),
    st.text('ab é,;\t|"\n', max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_read_file_list_round_trips_valid_metadata(records, headers, notes, delimiter, encoding):
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, headers, delimiter=delimiter)
    writer.writeheader()
    expected = {}
    for index, (patient_id, (eye_text, eye), captured_at) in enumerate(records):
        name = f"{index}.jpg"
        writer.writerow(
            {"file": name, "patient_id": patient_id, "eye": eye_text, "date": captured_at, "notes": notes}
        )
        expected[name] = ImageMetadata(patient_id, eye, captured_at)
    resolver = MetadataResolver(expected, read_file_list(buffer.getvalue().encode(encoding)))
    assert {name: resolver.resolve_metadata(name) for name in expected} == expected


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(["eye", "date", "microns_per_pixel", "modality", "file", ""]), max_size=3),
    st.lists(generate_fuzz_text(",", ";", "\n", "\t"), min_size=4, max_size=4),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_read_file_list_returns_valid_metadata_or_rejects_arbitrary_cells(headers, cells, encoding):
    rows = [["file", "patient_id", *headers], ["a.jpg", *cells[: 1 + len(headers)]]]
    with suppress(InputError):
        file_list = read_file_list("\n".join(map(",".join, rows)).encode(encoding, "replace"))
        assert_valid_metadata(MetadataResolver(["a.jpg"], file_list).resolve_metadata("a.jpg"))
