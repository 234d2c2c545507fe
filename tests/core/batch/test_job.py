"""Tests of the completion marker."""

from dataclasses import fields, replace
from pathlib import Path

from retina_core.batch import job
from retina_core.options import AnalysisParameters, Options

MODEL_VERSIONS = {"disc": "0123456789ab", "vessels": "ba9876543210"}


def test_compute_fingerprint_matches_marker_of_release_0_1_0(monkeypatch):
    monkeypatch.setattr(job, "PIPELINE_VERSION", "1")
    fingerprint = job.compute_fingerprint(
        b"image", AnalysisParameters("left", "slo", 7.1), Options(), MODEL_VERSIONS
    )
    assert fingerprint == "ae0fa6cd29f16cb333a136e7a3b6812b2819ceed536b050a0d6ad0db85b31d4d"


def test_compute_fingerprint_depends_on_every_input():
    parameters, options = AnalysisParameters(), Options()
    parameter_changes = {"eye": "left", "modality": "slo", "microns_per_pixel": 7, "age": 50, "sex": "male"}
    option_changes = {
        "segmenter": "bimso",
        "junctions": "bicros",
        "grouping": "4d",
        "models": Path(),
        "measure_ungradable": True,
    }
    assert parameter_changes.keys() == {field.name for field in fields(parameters)}
    assert option_changes.keys() == {field.name for field in fields(options)}
    inputs = [
        (b"", parameters, options, {}),
        (b"image", parameters, options, {}),
        (b"", parameters, options, MODEL_VERSIONS),
        *(
            (b"", replace(parameters, **{name: value}), options, {})
            for name, value in parameter_changes.items()
        ),
        *((b"", parameters, replace(options, **{name: value}), {}) for name, value in option_changes.items()),
    ]
    assert len({job.compute_fingerprint(*arguments) for arguments in inputs}) == len(inputs)
