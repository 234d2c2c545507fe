"""Tests of `retina calibrate`, on images whose scores are given by their file names."""

import pytest

from retina_cli.main import main
from retina_core import analysis
from retina_core.models.card import BUNDLED_MODELS_DIRECTORY, get_model_versions, read_model
from tests.support.datasets import write_csv
from tests.support.findings import make_scored_result

REFERABLE_SCORES = (0.001, 0.002, 0.45, 0.99, 0.99)
HEALTHY_SCORES = (0.0005, 0.0005, 0.003, 0.004, 0.005)


@pytest.fixture
def manifest_rows():
    patients = [*((2, score) for score in REFERABLE_SCORES), *((0, score) for score in HEALTHY_SCORES)]
    return [
        {"set": "custom", "id": f"{index}{eye}", "split": "train", "image": f"{score}.png"}
        | {"person": index, "eye": eye, "dr_grade": grade}
        for index, (grade, score) in enumerate(patients)
        for eye in ("left", "right")
    ]


@pytest.fixture
def custom_models_directory(tmp_path):
    """Return a directory with `quality` and `verdicts` models whose versions are not the bundled ones."""
    directory = tmp_path / "custom"
    directory.mkdir()
    for name in ("quality", "verdicts"):
        card, content = read_model(BUNDLED_MODELS_DIRECTORY / f"{name}.onnx")
        card.settings["custom"] = 1
        (directory / f"{name}.onnx").write_bytes(content)
        (directory / f"{name}.json").write_text(card.model_dump_json(), encoding="utf-8")
    return directory


@pytest.fixture
def run_calibration(manifest_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(
        analysis, "analyze", lambda path, eye, options: make_scored_result(float(path.stem), eye=eye)
    )

    def run_command(*options):
        for row in manifest_rows:
            (tmp_path / row["image"]).touch()
        write_csv(tmp_path / "manifest.csv", manifest_rows)
        return main(["calibrate", "--data", str(tmp_path), "--jobs", "1", *map(str, options)])

    return run_command


def read_settings(directory, model_name="verdicts"):
    return read_model(directory / f"{model_name}.onnx")[0].settings


def test_calibrate_previews_changes_without_writing(run_calibration, tmp_path, capsys):
    assert run_calibration("--sensitivity", "0.75") == 0
    assert "4 of 10 visits would change outcome or urgency." in capsys.readouterr().out
    assert not list(tmp_path.rglob("verdicts.*"))


def test_calibrate_writes_operating_point_under_new_version(run_calibration, tmp_path):
    models_directory = tmp_path / "models"
    assert run_calibration("--sensitivity", "0.75", "--out", str(models_directory)) == 0
    assert read_settings(models_directory)["review"] == 0.002
    changed = get_model_versions(models_directory).items() - get_model_versions(None).items()
    assert [name for name, _ in changed] == ["verdicts"]


@pytest.mark.parametrize(
    ("sensitivity", "expected_message"), [("0.95", "at least 20 graded patients"), ("95", "not 95")]
)
def test_calibrate_rejects_unattainable_sensitivity(run_calibration, capsys, sensitivity, expected_message):
    assert run_calibration("--sensitivity", sensitivity) == 2
    assert expected_message in capsys.readouterr().err


def test_calibrate_without_severe_patients_keeps_urgent_threshold(run_calibration, tmp_path):
    assert run_calibration("--sensitivity", "0.75", "--out", tmp_path / "models") == 0
    assert read_settings(tmp_path / "models")["urgent"] == read_settings(BUNDLED_MODELS_DIRECTORY)["urgent"]


def test_calibrate_keeps_models_in_output_directory(run_calibration, custom_models_directory):
    assert run_calibration("--sensitivity", "0.75", "--out", custom_models_directory) == 0
    assert read_settings(custom_models_directory).items() >= {"custom": 1, "review": 0.002}.items()


def test_calibrate_copies_models_that_produced_scores(run_calibration, custom_models_directory, tmp_path):
    options = ["--sensitivity", "0.75", "--models", custom_models_directory, "--out", tmp_path / "models"]
    assert run_calibration(*options) == 0
    names = {path.stem for path in (tmp_path / "models").glob("*.onnx")}
    assert names == {"lesions", "quality", "retinopathy", "verdicts"}
    assert read_settings(tmp_path / "models", "quality")["custom"] == 1
    assert run_calibration(*options) == 2  # it would replace the models that are now there


def test_calibrate_requires_person(run_calibration, manifest_rows, capsys):
    manifest_rows[3]["person"] = ""
    assert run_calibration("--sensitivity", "0.75") == 2
    assert "The image 1right has no person" in capsys.readouterr().err


def test_calibrate_counts_patients_without_grade(run_calibration, manifest_rows, capsys):
    manifest_rows[0]["dr_grade"] = ""
    assert run_calibration("--sensitivity", "0.75") == 0
    assert "without a dr_grade: 1." in capsys.readouterr().out
