"""Static 8-bit quantization of convolutions, which CPUs run two to three times as fast."""

import tempfile
from itertools import dropwhile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from retina_core.utils.typing import Array

QUANTIZED_OPERATORS = ("Conv", "Add", "Relu", "MaxPool", "Resize")


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, input_name: str, inputs: Array) -> None:
        self.feeds = ({input_name: np.ascontiguousarray(image[None], np.float32)} for image in inputs)

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def quantize_model(model: onnx.ModelProto, calibration_inputs: Array) -> onnx.ModelProto:
    """Quantize `model`, with the activation ranges of the (N, C, H, W) `calibration_inputs`.

    The output heads stay in floating point, so the outputs are continuous.
    """
    # The exporter has already done the quantizer's preprocessing.
    onnx.helper.set_model_props(model, {"onnx.quant.pre_process": "onnxruntime.quant"})
    with tempfile.TemporaryDirectory() as directory:
        quantization.quantize_static(
            model,
            output_path := Path(directory, "model.onnx"),
            _CalibrationReader(model.graph.input[0].name, calibration_inputs),
            nodes_to_quantize=_list_trunk_nodes(model.graph),
            op_types_to_quantize=QUANTIZED_OPERATORS,
            per_channel=True,
            reduce_range=True,  # without VNNI, sums of full-range 8-bit weights saturate
            activation_type=quantization.QuantType.QUInt8,
        )
        return onnx.load(output_path)


def _list_trunk_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the quantizable nodes whose output reaches a convolution."""
    upstream_tensors: set[str] = set()
    node_names = []
    # Input normalization, which precedes the first convolution, stays in floating point.
    for node in reversed(list(dropwhile(lambda node: node.op_type != "Conv", graph.node))):
        feeds_convolution = not upstream_tensors.isdisjoint(node.output)
        if feeds_convolution and node.op_type in QUANTIZED_OPERATORS:
            node_names.append(node.name)
        if feeds_convolution or node.op_type == "Conv":
            upstream_tensors.update(node.input)
    return node_names
