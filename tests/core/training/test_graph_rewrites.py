"""The rewritten operators of a quantized U-Net give the same outputs as the original ones."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from retina_core.training.export import onnx_export
from retina_core.training.export.graph_rewrites import rewrite_slow_operators
from retina_core.training.export.weight_import import read_weights
from retina_core.training.networks.unet import UNet
from retina_core.training.tasks.vessels import VesselTask


class TinyNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.head = UNet(3, (8, 16), (1, 1), decoder_depth=1), torch.nn.Conv2d(8, 3, 1)

    def forward(self, x):
        return self.head(self.trunk(x)).split(1, dim=1)


def test_rewrite_slow_operators_keeps_outputs_and_weights(monkeypatch):
    torch.manual_seed(0)
    inputs = np.random.default_rng(0).standard_normal((2, 3, 32, 48), np.float32)
    monkeypatch.setattr(onnx_export, "rewrite_slow_operators", lambda model: model)
    original = onnx_export.export_onnx(TinyNetwork(), VesselTask.description, VesselTask.input_shape, inputs)
    model = rewrite_slow_operators(onnx.load_from_string(original))
    rewritten = model.SerializeToString()

    operators = {node.op_type for node in model.graph.node}
    assert operators >= {"SpaceToDepth", "Gather", "MatMul"}
    assert "Resize" not in operators
    assert rewrite_slow_operators(model).SerializeToString() == rewritten
    for batch in (inputs[:1], inputs[1:, :, :16]):
        expected, actual = (
            np.array(onnxruntime.InferenceSession(content).run(None, {"contrast": batch}))
            for content in (original, rewritten)
        )
        assert actual == pytest.approx(expected, abs=1e-5)
    expected_weights, actual_weights = read_weights(original), read_weights(rewritten)
    for name in ("trunk.levels.0.0.0.weight", "head.weight", "head.bias"):
        assert torch.equal(actual_weights[name], expected_weights[name])
