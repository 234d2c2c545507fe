"""Export a network as an ONNX file with its model card."""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

from retina_core.models.card import MetricIntervals, ModelCard, ModelDescription
from retina_core.training.export.graph_rewrites import rewrite_slow_operators
from retina_core.training.export.quantization import quantize_model
from retina_core.utils.typing import Array

FLOAT16_SUFFIX = ".half"
# Smaller tensors, such as biases, stay in float32.
MIN_FLOAT16_ELEMENTS = 1025
EXAMPLE_DIMENSION = 256


def export_onnx(
    network: nn.Module,
    description: ModelDescription,
    input_shape: Sequence[int | None],
    calibration_inputs: Array | None = None,
) -> bytes:
    """Return the serialized ONNX model, with its large floating-point weights stored as float16.

    With (N, C, H, W) `calibration_inputs`, the convolutions are quantized to 8 bits.
    """
    example_input = torch.zeros([size or EXAMPLE_DIMENSION for size in input_shape])
    dynamic_axes = {axis: torch.export.Dim.DYNAMIC for axis, size in enumerate(input_shape) if size is None}
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch's internal deprecations
        program = torch.onnx.export(
            network.cpu().to(memory_format=torch.contiguous_format).eval(),
            (example_input,),
            input_names=list(description.inputs),
            output_names=list(description.outputs),
            dynamic_shapes=(dynamic_axes,),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    if calibration_inputs is not None:
        model = rewrite_slow_operators(quantize_model(model, calibration_inputs))
    _convert_weights_to_float16(model.graph)
    _strip_metadata(model)
    return bytes(model.SerializeToString())


def save_model(
    path: Path,
    serialized_model: bytes,
    description: ModelDescription,
    *,
    trained_on: Mapping[str, int],
    terms: str,
    commands: Sequence[str],
    training: Mapping[str, float],
    settings: Mapping[str, float],
    figures: MetricIntervals,
) -> None:
    """Write the model to `path`, and its card beside it. The keyword arguments are fields of the card."""
    card = ModelCard(
        **description.model_dump(),
        name=path.stem,
        sha256=hashlib.sha256(serialized_model).hexdigest(),
        trained_on=dict(trained_on),
        terms=terms,
        commands=list(commands),
        training=dict(training),
        settings=dict(settings),
        figures=figures,
    )
    path.write_bytes(serialized_model)
    path.with_suffix(".json").write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _strip_metadata(model: onnx.ModelProto) -> None:
    """Remove the exporter's stack traces, which contain paths of the training machine."""
    graph = model.graph
    messages: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for message in messages:
        message.ClearField("metadata_props")
    del graph.value_info[:]


def _convert_weights_to_float16(graph: onnx.GraphProto) -> None:
    for weight in graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT and np.prod(weight.dims) >= MIN_FLOAT16_ELEMENTS:
            name = weight.name
            values = numpy_helper.to_array(weight).astype(np.float16)
            weight.CopyFrom(numpy_helper.from_array(values, name + FLOAT16_SUFFIX))
            graph.node.insert(0, helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT))
