"""`retina train` on a synthetic dataset."""

from functools import partial

import pytest

import retina_core
from retina_cli.main import main
from retina_core.models.card import BUNDLED_MODELS_DIRECTORY, read_model
from retina_core.models.registry import load_model
from retina_core.options import Options
from retina_core.training.networks import resnet
from tests.support.datasets import SET_NAME, write_csv, write_synthetic_dataset
from tests.support.images import encode_png


@pytest.mark.parametrize("model_name", ["vessels", "artery_vein", "layout", "disc"])
def test_train_writes_model_that_replaces_bundled_model(model_name, fundus_image, tmp_path, monkeypatch):
    monkeypatch.setattr(resnet, "create_encoder", partial(resnet.create_encoder, pretrained=False))
    dataset_directory, models_directory = write_synthetic_dataset(tmp_path), tmp_path / "models"
    arguments = ["--data", str(dataset_directory), "--out", str(models_directory), "--steps", "2"]
    arguments += ["--batch-size", "2"]
    assert main(["train", model_name, *arguments]) == 0
    card = load_model(model_name, models_directory).card
    assert (card.trained_on, card.training["steps"]) == ({SET_NAME: 1}, 2)
    assert card.version != load_model(model_name).card.version
    options = Options(models=models_directory, measure_ungradable=True)
    result = retina_core.analyze(encode_png(fundus_image), options=options)
    assert result.versions.models[model_name] == card.version
    assert main(["train", model_name, *arguments, "--seed", "1"]) == 2  # the checkpoint has another seed


def test_train_rejects_dataset_without_labels(tmp_path, capsys):
    (tmp_path / "image.png").touch()
    write_csv(
        tmp_path / "manifest.csv", [{"set": "clinic", "id": "1", "split": "train", "image": "image.png"}]
    )
    assert main(["train", "vessels", "--data", str(tmp_path), "--out", str(tmp_path / "models")]) == 2
    assert "labels" in capsys.readouterr().err


def test_bundled_models_have_provenance_and_fit_size_limit():
    models = [read_model(path) for path in BUNDLED_MODELS_DIRECTORY.glob("*.onnx")]
    assert all(card.trained_on and card.terms for card, _ in models)
    assert sum(len(serialized_model) for _, serialized_model in models) < 40e6
