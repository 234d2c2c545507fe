"""Hypothesis strategies and invariants shared by the property tests of the metadata parsers."""

import math
from datetime import datetime

from hypothesis import strategies as st

from retina_core.metadata.dates import is_plausible_capture_date
from retina_core.metadata.fields import parse_patient_id

VALUE_FRAGMENTS = ["", "0", "-1", "nan", "inf", "1e999", "0.01", "20240305", "99999999", "R", "left", "é"]
SEPARATORS = ["\\", "/", "_", "-", ".", " ", "\0", '"']

PATIENT_IDS = st.from_regex(r"[0-9][0-9A-Za-z]{0,11}", fullmatch=True)
EYE_TEXTS_AND_VALUES = st.sampled_from([("R", "right"), ("OD", "right"), ("L", "left"), ("OS", "left")])
CAPTURE_TIMES = st.datetimes(datetime.fromisoformat("1971-01-01"), datetime.fromisoformat("2025-01-01")).map(
    lambda timestamp: timestamp.replace(microsecond=0, fold=0)
)


def generate_fuzz_text(*extra_fragments):
    """Return a strategy for text built mostly from parser tokens, which uniform random text rarely has."""
    fragments = st.sampled_from([*VALUE_FRAGMENTS, *SEPARATORS, *extra_fragments]) | st.text(max_size=3)
    return st.lists(fragments, max_size=6).map("".join)


def assert_valid_metadata(metadata):
    assert metadata.patient_id is None or parse_patient_id(metadata.patient_id) == metadata.patient_id
    assert metadata.eye in ("left", "right", None)
    assert metadata.captured_at is None or is_plausible_capture_date(metadata.captured_at)
    assert metadata.microns_per_pixel is None or 0 < metadata.microns_per_pixel < math.inf
