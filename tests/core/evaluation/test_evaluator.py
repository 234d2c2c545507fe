"""`retina evaluate` on a synthetic fundus, whose labels do not come from the analysis."""

import json
import subprocess
import sys

import numpy as np
import pytest

from retina_cli.main import main
from retina_core.grouping.perceptual import FOR_PICTURES
from tests.support.datasets import SET_NAME, write_mask, write_synthetic_dataset

# A None entry in sys.modules makes the import fail.
EVALUATE_WITHOUT_TRAIN_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["torch", "timm", "sklearn", "onnx", "huggingface_hub", "safetensors"]))
from retina_cli.main import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def metrics(tmp_path_factory):
    directory = write_synthetic_dataset(tmp_path_factory.mktemp("dataset"))
    arguments = ["evaluate", "--data", directory, "--patches", "--json", directory / "metrics.json"]
    subprocess.run([sys.executable, "-c", EVALUATE_WITHOUT_TRAIN_EXTRA, *arguments], check=True)
    return json.loads((directory / "metrics.json").read_text())[SET_NAME]


def test_evaluate_scores_vessels_and_junctions(metrics):
    assert metrics["analysed"] == metrics["modality_accuracy"] == 1
    assert 0.8 < metrics["vessels_dice"] < 1
    for name in (
        "vessels_auc",
        "junction_f1",
        "junction_kind_accuracy",
        "grouping_judged",
        "trees_connected",
    ):
        assert metrics[name] > 0.9, name


def test_evaluate_omits_metrics_without_labels(metrics):
    assert not {"angle_error_deg", "eye_accuracy", "quality_auc", "referable_auc", "icc_median"} & set(
        metrics
    )


@pytest.mark.parametrize("method_name", FOR_PICTURES)
def test_evaluate_scores_spectral_method_on_patches(metrics, method_name):
    assert 0 < metrics[f"patches_{method_name}_bifurcations"] == metrics[f"patches_{method_name}_all"] <= 1
    assert 0.9 < metrics[f"patches_{method_name}_quality"] <= 1
    assert f"patches_{method_name}_crossings" not in metrics  # no vein is labelled


def test_evaluate_rejects_mask_of_wrong_size(tmp_path, capsys):
    write_synthetic_dataset(tmp_path)
    write_mask(tmp_path / "test-cup.png", np.zeros((10, 20), bool))
    assert main(["evaluate", "--data", str(tmp_path)]) == 2
    assert "test-cup.png has height and width (10, 20)" in capsys.readouterr().err
