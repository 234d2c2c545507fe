"""Run the example of docs/cohorts.md, from a directory to a forest plot, with constructed results."""

import html
import io
import os
import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import retina_core
from retina_cli.main import main
from retina_core import analysis
from retina_core.biomarkers.catalogue import MAIN_BIOMARKERS
from retina_core.state import PipelineState
from tests.support.images import encode_png
from tests.support.manual import REPOSITORY_ROOT
from tests.support.results import DARK_RESULT, make_gradable_result

PATIENT_COUNT = 30
CRAE_EFFECT = -20
OUTLIER_NAME = "P29_left<b>.png"


def examine_simulated_image(content, parameters, *_arguments):
    """Return a result whose CRAE is the image's grey level."""
    crae, seed = np.asarray(Image.open(io.BytesIO(content)))[0, 0, :2].tolist()
    values = np.random.default_rng(seed).uniform(1, 2, len(MAIN_BIOMARKERS)).tolist()
    biomarkers = dict(zip(MAIN_BIOMARKERS, values, strict=True)) | {"crae": crae}
    result = make_gradable_result(
        eye=parameters.eye, biomarkers=biomarkers, missing={"d0": "", "crae_zone_c": "No zone."}
    )
    return PipelineState(result if crae else DARK_RESULT)


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    phenotypes = pd.DataFrame(
        {
            "patient_id": [f"P{index:02}" for index in range(PATIENT_COUNT)],
            "age": rng.integers(40, 80, PATIENT_COUNT),
            "sex": rng.choice(["F", "M"], PATIENT_COUNT),
            "hypertension": ["yes", "no"] * (PATIENT_COUNT // 2),
        }
    )
    phenotypes.to_csv(directory / "phenotypes.csv", index=False)
    crae_by_name = {
        f"{row.patient_id}_{eye}.png": 150 + CRAE_EFFECT * (row.hypertension == "yes") + rng.integers(-3, 4)
        for row in phenotypes.itertuples()
        for eye in ("left", "right")
    } | {"P00_left_dark.png": 0, OUTLIER_NAME: 230}
    (directory / "images").mkdir()
    for seed, (name, crae) in enumerate(crae_by_name.items()):
        (directory / "images" / name).write_bytes(encode_png(np.full((8, 8, 3), (crae, seed, 0))))

    page = (REPOSITORY_ROOT / "docs/cohorts.md").read_text(encoding="utf-8")
    script = page.split("```sh\n")[1].split("```")[0].replace("\\\n", "")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        monkeypatch.setattr(analysis, "examine", examine_simulated_image)
        monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
        assert [main(shlex.split(line)[1:]) for line in script.splitlines()] == [0, 0]
    return directory


def test_example_recovers_effect_and_draws_forest_plot(study_directory):
    associations = pd.read_csv(study_directory / "study/associations.csv", index_col="biomarker")
    assert associations.loc["crae", "low"] < CRAE_EFFECT < associations.loc["crae", "high"] < 0
    assert associations.index[associations["q"] < 0.05].tolist() == ["crae"]
    assert (associations["persons"] == PATIENT_COUNT).all()
    with Image.open(study_directory / "study/forest.png") as plot:
        assert plot.width > 500


def test_dictionary_defines_every_column_of_every_table(study_directory):
    dictionary = pd.read_csv(study_directory / "results/dictionary.csv", index_col="name")
    assert dictionary.index.is_unique
    assert dictionary["definition"].notna().all()
    assert dictionary.loc["crae", "unit"] == "µm"
    for filename in ("biomarkers.csv", "visits.csv", "participants.csv", "missing.csv"):
        columns = pd.read_csv(study_directory / "results" / filename).columns
        assert set(columns) == set(dictionary.index[dictionary["tables"].str.contains(filename)])


def test_missing_table_lists_reasons_of_analysed_images(study_directory):
    missing = pd.read_csv(study_directory / "results/missing.csv")
    assert missing.value_counts(["missing_name", "missing_reason"]).to_dict() == {
        ("crae_zone_c", "No zone."): 61
    }


def test_summary_shows_exclusions_distributions_and_escaped_outlier(study_directory):
    page = (study_directory / "results/summary.html").read_text(encoding="utf-8")
    exclusions, outliers = page.split("<h2>Outliers</h2>")
    assert "Too dark." in exclusions
    assert "P00_left_dark.png" in exclusions
    assert page.count("<svg") == len(MAIN_BIOMARKERS)
    assert outliers.count('src="data:image/jpeg') == 1
    assert html.escape(OUTLIER_NAME) in outliers
    assert OUTLIER_NAME not in page


def test_analyze_files_resumes_run_and_returns_its_table(study_directory):
    output_directory = study_directory / "results"
    table = retina_core.analyze_files(
        study_directory / "images", pattern="{patient_id}_{eye}*", output_directory=output_directory
    )
    stored_table = pd.read_csv(output_directory / "biomarkers.csv")
    assert table.columns.tolist() == stored_table.columns.tolist()
    columns = ["image", "patient_id", "status", "crae", "crae_zone_c"]
    pd.testing.assert_frame_equal(table[columns], stored_table[columns])


def test_analyze_files_reports_unreadable_file_without_output_directory(tmp_path):
    (tmp_path / "007_left.jpg").write_bytes(b"not an image")
    table = retina_core.analyze_files([str(tmp_path / "*.jpg")])
    assert table[["image", "status"]].to_numpy().tolist() == [["007_left.jpg", "rejected"]]
    assert table["crae"].dtype == float
    assert [path.name for path in tmp_path.iterdir()] == ["007_left.jpg"]
    for arguments, expected_text in [({"masks": True}, "output_directory"), ({"jobs": 0}, "at least 1")]:
        with pytest.raises(retina_core.InputError, match=expected_text):
            retina_core.analyze_files(tmp_path, **arguments)
