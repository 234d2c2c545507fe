"""Tests of visits.csv and participants.csv, on constructed results."""

import csv
from datetime import datetime
from pathlib import Path

import pytest

from retina_core.batch.image_table import CompletedFrame
from retina_core.batch.job import FileJob
from retina_core.batch.participant_table import combine_visit_frames
from retina_core.batch.records import FrameRecord
from retina_core.batch.visit_table import PatientFrame, group_frames_by_visit, write_visit_tables
from retina_core.io.header import Header
from retina_core.metadata.fields import ImageMetadata
from retina_core.options import Options
from retina_core.result import Scale
from retina_core.triage import combine_scores
from tests.support.results import DARK_RESULT, make_gradable_result, make_ungraded_result


def make_job(name="image.jpg", **metadata):
    return FileJob(Path(name), name, Path(name), ImageMetadata(**metadata), Options(), write_masks=False)


def make_patient_frame(patient_id, iso_date, eye, result):
    job = make_job(eye=eye, captured_at=iso_date and datetime.fromisoformat(iso_date))
    frame, record = CompletedFrame(job, Header("jpeg"), 0), FrameRecord.from_result(job, 0, result)
    return PatientFrame.from_frame(patient_id, frame, result, record)


def make_record(name, eye, value, **fields):
    biomarkers = dict.fromkeys(("avr", "crae", "crae_px", "tortuosity"), value)
    result = make_gradable_result(**{"eye": eye, "biomarkers": biomarkers, "quality": 0.9} | fields)
    return FrameRecord.from_result(make_job(name), 0, result)


def test_write_visit_tables_groups_retakes_and_scores_visits(tmp_path):
    normal_result = make_gradable_result()
    frames = [
        make_patient_frame("P1", "2024-03-20", "right", normal_result),
        make_patient_frame("P1", "2024-03-01", "left", normal_result),
        make_patient_frame("P1", "2024-03-01", "right", DARK_RESULT),
        make_patient_frame(
            "P1", "2024-03-03", "right", make_ungraded_result("analysed", "slo", region="whole_field")
        ),
        make_patient_frame("P1", "2024-03-25", "left", DARK_RESULT),
        make_patient_frame("=P2", None, "left", make_gradable_result(grade=3)),
    ]
    write_visit_tables(tmp_path, group_frames_by_visit(frames))
    visits, participants = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines()))
        for name in ("visits.csv", "participants.csv")
    )
    assert [list(row.values())[:5] for row in visits] == [
        ["P1", "2024-03-01", "no_referral", "False", str(combine_scores([("left", 0), ("right", 0)]))],
        ["P1", "2024-03-03", "not_screened", "False", ""],
        ["P1", "2024-03-25", "retake", "False", ""],
        ["'=P2", "", "refer", "True", "0.75"],
    ]
    assert [(row["patient_id"], row["date"], row["image_count"], row["crae"]) for row in participants] == [
        ("P1", "2024-03-01", "2", "150.0"),
        ("P1", "2024-03-03", "1", ""),
        ("P1", "2024-03-25", "0", ""),
        ("'=P2", "", "1", "150.0"),
    ]
    write_visit_tables(tmp_path, [])
    assert not list(tmp_path.iterdir())


def test_combine_visit_frames_weights_eyes_equally_in_any_order():
    records = [
        make_record("a", "left", 100),
        make_record("b", "left", 120, quality=0.95),
        make_record("c", "right", None),
        make_record("d", "left", 200, eye_disagrees=True, inferred_eye="right"),
        make_record("e", None, 999),
    ]
    row = combine_visit_frames(records)
    assert (row["crae"], row["crve"], row["eyes"], row["reference_image"]) == (155, None, "left right", "b")
    assert combine_visit_frames(records[::-1]) == row
    assert combine_visit_frames([records[2], records[4]])["crae"] == 999


@pytest.mark.parametrize(
    ("fields", "expected_averaged_names"),
    [
        ({"status": "ungradable"}, set()),
        ({"modality": "slo"}, set()),
        ({"region": "around_disc"}, {"avr", "crae", "crae_px"}),
        ({"scale": Scale(microns_per_pixel=7.5, source="anatomy")}, {"avr", "crae_px", "tortuosity"}),
        (
            {"scale": Scale(microns_per_pixel=14, source="given"), "quality": 0.6},
            {"avr", "crae", "tortuosity"},
        ),
        ({"scale": None}, {"avr", "tortuosity"}),
    ],
)
def test_combine_visit_frames_averages_only_comparable_values(fields, expected_averaged_names):
    other_record = make_record("a", "right", 200, **{"quality": 1} | fields)
    row = combine_visit_frames([other_record, make_record("b", "left", 100)])
    assert row["reference_image"] == "b"
    for name in ("avr", "crae", "crae_px", "tortuosity"):
        assert row[name] == (150 if name in expected_averaged_names else 100)
