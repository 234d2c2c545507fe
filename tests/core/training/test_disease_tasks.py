"""Tests of training the disease models on a small custom dataset."""

import json

import numpy as np
import pytest
import timm

import retina_core
from retina_cli.main import main
from retina_core.models.card import BUNDLED_MODELS_DIRECTORY
from retina_core.models.registry import load_model
from retina_core.options import Options
from retina_core.training.tasks import image_classifier, lesions, retinopathy
from tests.support.datasets import write_csv
from tests.support.images import add_exudates, add_haemorrhages, encode_png

START_FROM_BUNDLED = ("--start", str(BUNDLED_MODELS_DIRECTORY / "retinopathy.onnx"))
SMALL_BACKBONE = ("--backbone", "test_efficientnet")


@pytest.fixture(autouse=True)
def use_small_offline_networks(monkeypatch, skip_pretrained_weights):
    monkeypatch.setattr(image_classifier, "THESIS_INPUT_SIZE", 136)
    monkeypatch.setattr(image_classifier, "COMPACT_INPUT_SIZE", 128)
    monkeypatch.setattr(image_classifier, "BACKBONE_INPUT_SIZE", 128)
    monkeypatch.setattr(lesions, "CROP_SIZE", 64)
    monkeypatch.setattr(lesions, "RENDERINGS_PER_IMAGE", 2)
    monkeypatch.setattr(lesions, "WARM_UP_STEPS", 0)


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory, fundus_image):
    """Ten patients. The odd-numbered ones have diabetes and synthetic lesions.

    The validation split hashes the set name. With this one, it holds out two patients of each class.
    """
    directory = tmp_path_factory.mktemp("programme")
    with_exudates, mask = add_exudates(fundus_image, (520, 430))
    for name, pixels in {"0": fundus_image, "1": add_haemorrhages(with_exudates), "mask": 255 * mask}.items():
        (directory / f"{name}.png").write_bytes(encode_png(pixels))
    rows = [
        {"set": "local", "id": i, "split": "train", "image": f"{i % 2}.png", "age": 40 + i + 20 * (i % 2)}
        | {"diabetes": i % 2, "dr_grade": 4 * (i % 2), "exudates_present": i % 2, "eye": "left"}
        | {"exudates": "mask.png" * (i % 2), "findings": "glaucoma" if i % 2 else "normal fundus"}
        for i in range(10)
    ]
    write_csv(directory / "manifest.csv", rows)
    return directory


@pytest.fixture
def run_training(dataset_directory, tmp_path):
    def run_command(model_name, *options):
        paths = ["--data", str(dataset_directory), "--out", str(tmp_path)]
        schedule = ["--steps", "2", "--batch-size", "2", "--validation", "0.5"]
        return main(["train", model_name, *paths, *schedule, *options])

    return run_command


def test_train_diabetes_replaces_bundled_estimate(run_training, dataset_directory, tmp_path):
    assert (
        run_training(
            "diabetes", *START_FROM_BUNDLED, "--inputs", "age", "--views", "3", "--prevalence", "0.2"
        )
        == 0
    )
    card = load_model("diabetes", tmp_path).card
    assert card.label.startswith("diabetes: diabetes status")
    assert card.backbone == load_model("retinopathy").card.backbone
    assert {"AUC by person", "κ by person", "F1 by person"} <= card.figures.keys()

    younger, older = (
        retina_core.analyze(dataset_directory / "1.png", age=age, options=Options(models=tmp_path))
        for age in (30, 80)
    )
    assert (older.diabetes.trained_on, older.diabetes.prevalence) == (card.label, 0.2)
    assert older.versions.models["diabetes"] == card.version
    assert younger.diabetes.score < older.diabetes.score


def test_train_retinopathy_exports_every_class_and_records_command(run_training, dataset_directory, tmp_path):
    assert run_training("retinopathy", *SMALL_BACKBONE) == 0
    card = load_model("retinopathy", tmp_path).card
    assert card.class_names == list(retinopathy.CLASS_NAMES)
    assert card.commands == [
        "retina train retinopathy --data DATA --minutes 30 --steps 2 --seed 0 --batch-size 2 "
        "--validation 0.5 --backbone test_efficientnet"
    ]
    result = retina_core.analyze(dataset_directory / "1.png", options=Options(models=tmp_path))
    assert result.versions.models["retinopathy"] == card.version


def test_train_retinopathy_rejects_unknown_backbone(run_training, capsys):
    assert not timm.is_model("resnet17")
    assert run_training("retinopathy", "--backbone", "resnet17") == 2
    assert "'resnet17'" in capsys.readouterr().err


def test_thesis_lesion_network_is_equivariant_to_one_pixel_shift(run_training, tmp_path):
    # The default U-Net downsamples, so it lacks this property.
    assert run_training("lesions", "--architecture", "thesis", "--validation", "0") == 0
    model = load_model("lesions", tmp_path)
    image = np.random.default_rng(0).standard_normal((64, 65, 4), np.float32)
    logits, shifted_logits = (model.predict_image(crop)["lesions"] for crop in (image[:, :-1], image[:, 1:]))
    assert np.ptp(logits[..., 25:40], axis=-1).any()
    assert logits[..., 25:40] == pytest.approx(shifted_logits[..., 24:39], abs=1e-5)


def test_thesis_diabetes_network_exports_at_thesis_size(run_training, tmp_path):
    assert run_training("diabetes", "--architecture", "thesis", "--views", "1") == 0
    model = load_model("diabetes", tmp_path)
    assert model.card.settings["size"] == 136
    assert all(np.isfinite(output).all() for output in model.predict_image(np.ones((136, 136, 3))).values())


def test_train_verdicts_fits_networks_in_output_directory(run_training, dataset_directory, tmp_path):
    assert run_training("lesions", "--start", str(BUNDLED_MODELS_DIRECTORY / "lesions.onnx")) == 0
    card = json.loads((BUNDLED_MODELS_DIRECTORY / "retinopathy.json").read_bytes())
    (tmp_path / "retinopathy.json").write_text(json.dumps(card | {"training": {"validation": 0.5}}))
    (BUNDLED_MODELS_DIRECTORY / "retinopathy.onnx").copy_into(tmp_path)
    assert main(["train", "verdicts", "--data", str(dataset_directory), "--out", str(tmp_path)]) == 0
    healthy, diseased = (
        retina_core.analyze(dataset_directory / f"{i}.png", options=Options(models=tmp_path)) for i in (0, 1)
    )
    assert diseased.retinopathy.score > healthy.retinopathy.score
    assert diseased.versions.models["verdicts"] == load_model("verdicts", tmp_path).card.version


@pytest.mark.parametrize(
    ("labels", "expected_message"),
    [({}, "the findings column"), ({"dr_grade": 0}, "the dr_grade column")],
)
def test_train_verdicts_names_missing_column_before_analysis(tmp_path, capsys, labels, expected_message):
    (tmp_path / "unreadable.png").touch()
    rows = [
        {"set": "local", "id": i, "split": "train", "image": "unreadable.png", "dr_grade": 4 * (i % 2)}
        | labels
        for i in range(200)
    ]
    write_csv(tmp_path / "manifest.csv", rows)
    assert main(["train", "verdicts", "--data", str(tmp_path), "--out", str(tmp_path)]) == 2
    assert expected_message in capsys.readouterr().err
