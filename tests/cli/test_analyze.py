"""Tests of `retina analyze`."""

import csv
import functools
import json
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from retina_cli.main import main
from retina_core import analysis
from retina_core.models.card import BUNDLED_MODELS_DIRECTORY
from tests.support.images import encode_png


def run_analyze(*arguments):
    return main(["analyze", "--jobs", "1", *map(str, arguments)])


def read_table_rows(output_directory):
    with (output_directory / "biomarkers.csv").open(newline="", encoding="utf-8") as file:
        return {row["image"]: row for row in csv.DictReader(file)}


@pytest.fixture
def input_directory(tmp_path, fundus_image):
    (tmp_path / "in/a").mkdir(parents=True)
    (tmp_path / "in/a/left.png").write_bytes(encode_png(fundus_image[60:840]))
    return tmp_path / "in"


def test_analyze_processes_directory_with_corrupt_file_in_parallel(input_directory, tmp_path):
    (input_directory / "=1+1.jpg").write_bytes(b"\xff\xd8\xff broken")
    (input_directory / "Thumbs.db").write_bytes(b"not an image")
    output_directory = tmp_path / "output"
    command = [
        sys.executable,
        "-m",
        "retina_cli",
        "analyze",
        input_directory,
        "--out",
        output_directory,
        "--masks",
        "--jobs",
        "2",
    ]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert "1 analysed, 1 rejected" in process.stdout
    assert "skipped Thumbs.db" in process.stderr

    table, result = (
        read_table_rows(output_directory),
        json.loads((output_directory / "a/left.png/result.json").read_text()),
    )
    assert table.keys() == {"a/left.png", "'=1+1.jpg"}
    assert table["'=1+1.jpg"]["reason"]
    assert table["'=1+1.jpg"]["crae"] == ""
    analysed_row = table["a/left.png"]
    assert analysed_row["frame"] == "0"
    assert (analysed_row["eye"], analysed_row["field"], analysed_row["scale_source"]) == (
        "left",
        "macula",
        "anatomy",
    )
    assert float(analysed_row["avr"]) == result["biomarkers"]["avr"]

    masks = {
        name: np.asarray(Image.open(output_directory / f"a/left.png/{name}.png"))
        for name in ("vessels", "av", "disc", "trees")
    }
    assert {mask.shape[:2] for mask in masks.values()} == {(780, 900)}
    assert masks["trees"].dtype == np.uint16
    assert set(np.unique(masks["trees"])) - {0} <= {tree["id"] for tree in result["trees"]}
    assert masks["disc"][round(result["disc"]["y"]), round(result["disc"]["x"])]
    assert (masks["av"].any(axis=2) == (masks["vessels"] > 0)).all()
    for vessel_type, channel in (("artery", 0), ("vein", 2)):
        assert (
            np.mean(
                [
                    masks["av"][round(bifurcation["y"]), round(bifurcation["x"]), channel] > 0
                    for bifurcation in result["bifurcations"]
                    if bifurcation["vessel"] == vessel_type
                ]
            )
            > 0.85
        )


def test_analyze_rerun_skips_up_to_date_outputs(input_directory, fundus_image, monkeypatch):
    examine_once = functools.cache(
        analysis.examine
    )  # the test detects rewrites, so each image is analysed once
    monkeypatch.setattr(analysis, "examine", lambda content, *_arguments: examine_once(content))
    output_directory = input_directory / "results"
    result_path = output_directory / "a/left.png/result.json"

    def run_and_detect_rewrite(*arguments):
        os.utime(result_path, (0, 0))
        assert run_analyze(input_directory, "--out", output_directory, *arguments) == 0
        assert list(read_table_rows(output_directory)) == ["a/left.png"]
        return result_path.stat().st_mtime > 0

    assert run_analyze(input_directory, "--out", output_directory) == 0
    assert not (result_path.parent / "overlay.jpg").exists()
    assert not run_and_detect_rewrite()
    assert run_and_detect_rewrite("--masks")
    assert not run_and_detect_rewrite()
    result_path.write_text(result_path.read_text()[:100])
    assert run_and_detect_rewrite("--masks")
    (input_directory / "a/left.png").write_bytes(encode_png(fundus_image[:, ::-1]))
    assert run_and_detect_rewrite()
    assert read_table_rows(output_directory)["a/left.png"]["eye"] == "right"
    assert not (result_path.parent / "vessels.png").exists()
    assert run_and_detect_rewrite("--microns-per-pixel", 12)


def test_analyze_takes_file_list_and_masks_and_detects_changed_mask(input_directory, tmp_path):
    (tmp_path / "list.csv").write_text("File;Patient ID;Eye;Date\nleft.png;007;OD;2026-03-04\n")
    mask_directory = input_directory / "masks"
    disc_mask = cv2.circle(np.zeros((780, 900), np.uint8), (143, 348), 50, 255, cv2.FILLED)
    for path in (mask_directory / "disc/a", mask_directory / "a/left.png"):
        path.mkdir(parents=True)
    Image.fromarray(disc_mask).save(mask_directory / "disc/a/left.gif")
    arguments = (
        "--out",
        tmp_path / "output",
        "--list",
        tmp_path / "list.csv",
        "--from-masks",
        mask_directory,
    )
    assert run_analyze(input_directory, *arguments) == 0
    row = read_table_rows(tmp_path / "output")["a/left.png"]
    assert (row["patient_id"], row["eye"], row["eye_disagrees"]) == ("007", "right", "True")
    assert row["captured_at"].startswith("2026-03-04")
    visit_line = (tmp_path / "output/visits.csv").read_text().splitlines()[1]
    assert visit_line.startswith("007,2026-03-04,review,False,")
    assert float(row["disc_diameter_px"]) == pytest.approx(100, rel=0.02)
    assert "given_masks=disc" in row["methods"]

    Image.fromarray(disc_mask[::2, ::2]).save(mask_directory / "a/left.png/vessels.png")
    assert run_analyze(input_directory, *arguments) == 1
    (row,) = read_table_rows(tmp_path / "output").values()
    assert row["reason"] == "The vessels mask has 450 × 390 pixels, but the image has 900 × 780."


def test_analyze_rejects_invalid_arguments_before_writing(input_directory, tmp_path, capsys):
    models, output_directory = tmp_path / "models", tmp_path / "output"
    models.mkdir()
    shutil.copy(BUNDLED_MODELS_DIRECTORY / "vessels.json", models)
    (models / "vessels.onnx").write_bytes(b"other weights")
    for arguments, expected_text in [
        ((tmp_path / "nothing", "--out", output_directory), "does not exist"),
        ((input_directory, "--out", input_directory), "inside the output directory"),
        ((input_directory, "--out", output_directory, "--microns-per-pixel", 0.007), "millimetres"),
        ((input_directory, "--out", output_directory, "--models", models), "does not match"),
        ((input_directory, "--out", output_directory, "--models", input_directory), "contains no model"),
        ((input_directory, "--out", tmp_path / "models", "--from-masks", models), "would be overwritten"),
        ((input_directory, "--out", output_directory, "--from-masks", models), "no mask for any image"),
        ((input_directory, "--out", output_directory, "--from-masks", tmp_path / "masks"), "does not exist"),
    ]:
        assert run_analyze(*arguments) == 2
        assert expected_text in capsys.readouterr().err
    assert not output_directory.exists()


def test_analyze_requires_choice_between_id_columns_and_expands_wildcard(tmp_path, capsys):
    (tmp_path / "a.jpg").write_bytes(b"not an image")
    (tmp_path / "list.csv").write_text("ID,File,Chart No\n1,a.jpg,C7")
    arguments = (tmp_path / "*.jpg", "--out", tmp_path / "output", "--list", tmp_path / "list.csv")
    assert run_analyze(*arguments) == 2
    assert "'ID', 'Chart No' could each hold" in capsys.readouterr().err
    assert run_analyze(*arguments, "--id-column", "Chart No") == 1
    assert read_table_rows(tmp_path / "output")["a.jpg"]["patient_id"] == "C7"
