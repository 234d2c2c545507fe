"""Export to ONNX, quantization, and import of exported weights."""

import numpy as np
import onnxruntime
import pytest
import torch

from retina_core.anatomy.localization import normalize_exposure
from retina_core.evaluation.metrics import compute_confusion, compute_dice
from retina_core.imaging.grid import resize_square
from retina_core.models.card import BUNDLED_MODELS_DIRECTORY, read_model
from retina_core.models.registry import load_model
from retina_core.training.batches import sample_calibration_inputs
from retina_core.training.export.onnx_export import export_onnx
from retina_core.training.export.weight_import import import_weights
from retina_core.training.networks import resnet
from retina_core.training.networks.classifier import create_timm_classifier
from retina_core.training.networks.unet import UNet
from retina_core.training.tasks.disc import DiscNetwork, DiscTask
from retina_core.training.tasks.layout import LayoutNetwork, LayoutTask
from retina_core.training.tasks.vessels import VesselNetwork, VesselTask
from tests.support.datasets import make_sample, write_mask
from tests.support.images import encode_png


def import_bundled_weights(network, model_name, inputs):
    _, serialized_model = read_model(BUNDLED_MODELS_DIRECTORY / f"{model_name}.onnx")
    import_weights(network, serialized_model, inputs)
    return network.eval()


def test_export_onnx_matches_torch():
    network = VesselNetwork()
    session = onnxruntime.InferenceSession(
        export_onnx(network, VesselTask.description, VesselTask.input_shape)
    )
    inputs = np.random.default_rng(0).standard_normal((1, 3, 96, 128), np.float32)
    outputs = session.run(None, {"contrast": inputs})
    for actual, expected in zip(outputs, network(torch.from_numpy(inputs)), strict=True):
        assert actual == pytest.approx(expected.detach().numpy(), abs=0.01)


def test_import_weights_matches_quantized_models(fundus_image, tmp_path):
    (tmp_path / "image.png").write_bytes(encode_png(fundus_image))
    mask_path = write_mask(tmp_path / "vessels.png", np.zeros(fundus_image.shape[:2], bool))
    task = VesselTask([make_sample(path=tmp_path / "image.png", mask_paths={"vessels": mask_path})], tmp_path)
    inputs = sample_calibration_inputs(task)
    network = import_bundled_weights(task.network, "vessels", inputs)
    expected = network(inputs[:8])[0].detach().numpy() > 0
    serialized_model = export_onnx(network, task.description, task.input_shape, inputs[8::4].numpy())
    for session in (onnxruntime.InferenceSession(serialized_model), load_model("vessels").session):
        logits = np.vstack([session.run(None, {"contrast": batch})[0] for batch in inputs[:8, None].numpy()])
        assert compute_dice(compute_confusion(expected, logits > 0)) > 0.98


@pytest.mark.parametrize(
    ("model_name", "network_class", "task_class"),
    [("layout", LayoutNetwork, LayoutTask), ("disc", DiscNetwork, DiscTask)],
)
def test_import_weights_restores_resnet_models(
    model_name, network_class, task_class, fundus_image, monkeypatch
):
    encoder = resnet.create_encoder(pretrained=False)
    monkeypatch.setattr(resnet, "create_encoder", lambda: encoder)
    image = normalize_exposure(resize_square(fundus_image, task_class.input_shape[-1]).astype(np.float32))
    inputs = torch.tensor(image, dtype=torch.float32).permute(2, 0, 1)[None]
    network = import_bundled_weights(network_class(), model_name, torch.cat([inputs, inputs.flip(3)] * 4))
    [input_name] = task_class.description.inputs
    expected_outputs = load_model(model_name).session.run(None, {input_name: inputs.numpy()})
    for actual, expected in zip(network(inputs), expected_outputs, strict=True):
        assert actual.detach().numpy() == pytest.approx(expected, rel=0.02, abs=0.1)


def test_import_weights_restores_bundled_classifier(fundus_image, skip_pretrained_weights):
    model = load_model("retinopathy")
    image = resize_square(fundus_image, int(model.card.settings["size"]))
    inputs = torch.tensor(image, dtype=torch.float32).permute(2, 0, 1)[None]
    classifier = create_timm_classifier(model.card.backbone, len(model.card.class_names))
    network = import_bundled_weights(classifier, "retinopathy", inputs)
    for actual, expected in zip(network(inputs), model.run(inputs.numpy()).values(), strict=True):
        assert actual.detach().numpy() == pytest.approx(expected, abs=0.02)


def test_import_weights_keeps_outputs_when_network_has_more_input_channels():
    inputs = torch.randn(4, 4, 64, 64, generator=torch.Generator().manual_seed(0))
    network = VesselNetwork()
    network.trunk = UNet(4, (32, 48, 80, 112), (1, 2, 2, 2), decoder_depth=2)
    actual = import_bundled_weights(network, "vessels", inputs)(inputs)[0]
    expected = import_bundled_weights(VesselNetwork(), "vessels", inputs[:, :3])(inputs[:, :3])[0]
    assert torch.allclose(actual, expected, atol=1e-2)
