"""Equivalent forms of the operators of a quantized U-Net that ONNX Runtime's CPU kernels run slowly.

The initializers keep their names and shapes, so that `weight_import` finds them. ONNX Runtime folds the
nodes that rearrange them when it loads the model.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

TO_CHANNELS_LAST, TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def rewrite_slow_operators(model: onnx.ModelProto) -> onnx.ModelProto:
    """Rewrite the stem, the upsampling and the head of a quantized `model` in place, and return it.

    The outputs change only by floating-point rounding in the head. A second call changes nothing.
    """
    editor = _GraphEditor(model.graph)
    for node in list(model.graph.node):
        for rewrite in (_rewrite_stem, _rewrite_upsampling, _rewrite_head):
            if (source := editor.get_producer(node, 0, "DequantizeLinear")) and rewrite(editor, node, source):
                break
        else:
            editor.nodes.append(node)
    editor.commit()
    return model


class _GraphEditor:
    """Builds a new node list for `graph`, in topological order."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.nodes: list[onnx.NodeProto] = []
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._producers = {name: node for node in graph.node for name in node.output}

    def get_producer(self, node: onnx.NodeProto, input_index: int, operator: str) -> onnx.NodeProto | None:
        """Return the node that computes an input of `node`, if it is of the type `operator`."""
        producer = self._producers.get(node.input[input_index]) if input_index < len(node.input) else None
        return producer if producer and producer.op_type == operator else None

    def add_node(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        """Append a node, and return the name of its output."""
        output = output or f"{operator}.{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_constant(self, values: Any, dtype: type = np.int64) -> str:
        """Append a constant, and return its name."""
        return self.add_node("Constant", value=numpy_helper.from_array(np.array(values, dtype)))

    def commit(self) -> None:
        """Replace the graph's nodes, omitting the nodes and initializers that no output needs."""
        required_names, required_nodes = {output.name for output in self.graph.output}, []
        for node in reversed(self.nodes):
            if not required_names.isdisjoint(node.output):
                required_names.update(node.input)
                required_nodes.append(node)
        del self.graph.node[:]
        self.graph.node.extend(reversed(required_nodes))
        for name in self.initializers.keys() - required_names:
            self.graph.initializer.remove(self.initializers[name])


def _has_attributes(node: onnx.NodeProto, operator: str, **expected: Any) -> bool:
    actual = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return node.op_type == operator and all(actual.get(name) == value for name, value in expected.items())


def _rewrite_stem(editor: _GraphEditor, node: onnx.NodeProto, source: onnx.NodeProto) -> bool:
    """Replace a 6 × 6 convolution of stride 2 by a 3 × 3 one on 2 × 2 blocks, which is twice as fast."""
    quantizer = editor.get_producer(source, 0, "QuantizeLinear")
    weight_source = editor.get_producer(node, 1, "DequantizeLinear")
    is_stem = _has_attributes(node, "Conv", kernel_shape=[6, 6], strides=[2, 2], pads=[2] * 4, group=1)
    if not (is_stem and quantizer and weight_source):
        return False
    blocks = editor.add_node("SpaceToDepth", quantizer.input[0], blocksize=2)
    blocks = editor.add_node("QuantizeLinear", blocks, *quantizer.input[1:])
    blocks = editor.add_node("DequantizeLinear", blocks, *source.input[1:])
    weights = editor.add_node("Reshape", weight_source.input[0], editor.add_constant([0, 0, 3, 2, 3, 2]))
    weights = editor.add_node("Transpose", weights, perm=(0, 3, 5, 1, 2, 4))
    weights = editor.add_node("Reshape", weights, editor.add_constant([0, -1, 3, 3]))
    weights = editor.add_node("DequantizeLinear", weights, *weight_source.input[1:], axis=0)
    editor.add_node(
        "Conv", blocks, weights, *node.input[2:], output=node.output[0], kernel_shape=(3, 3), pads=[1] * 4
    )
    return True


def _rewrite_upsampling(editor: _GraphEditor, node: onnx.NodeProto, source: onnx.NodeProto) -> bool:
    """Replace nearest-neighbour doubling, which copies single bytes, by copies of whole pixels and rows."""
    if not _has_attributes(
        node, "Resize", mode=b"nearest", nearest_mode=b"floor", coordinate_transformation_mode=b"asymmetric"
    ):
        return False
    scales = editor.initializers.get(node.input[2])
    if scales is None or numpy_helper.to_array(scales).tolist() != [1, 1, 2, 2]:
        return False
    pixels = editor.add_node("Transpose", source.input[0], perm=TO_CHANNELS_LAST)
    zero, one, two = map(editor.add_constant, range(3))
    for axis in (2, 1):
        size = editor.add_node("Squeeze", editor.add_node("Shape", pixels, start=axis, end=axis + 1))
        output_indices = editor.add_node("Range", zero, editor.add_node("Mul", size, two), one)
        pixels = editor.add_node("Gather", pixels, editor.add_node("Div", output_indices, two), axis=axis)
    pixels = editor.add_node("Transpose", pixels, perm=TO_CHANNELS_FIRST)
    editor.add_node("DequantizeLinear", pixels, *source.input[1:], output=node.output[0])
    return True


def _rewrite_head(editor: _GraphEditor, node: onnx.NodeProto, source: onnx.NodeProto) -> bool:
    """Replace a floating-point 1 × 1 convolution by a matrix product, which needs no copy of its input."""
    is_pointwise = _has_attributes(node, "Conv", kernel_shape=[1, 1], strides=[1, 1], pads=[0] * 4, group=1)
    if not is_pointwise or len(node.input) < 3 or editor.get_producer(node, 1, "DequantizeLinear"):
        return False
    pixels = editor.add_node("Transpose", source.input[0], perm=TO_CHANNELS_LAST)
    pixels = editor.add_node("DequantizeLinear", pixels, *source.input[1:])
    weights = editor.add_node("Transpose", editor.add_node("Flatten", node.input[1]))
    products = editor.add_node(
        "Transpose", editor.add_node("MatMul", pixels, weights), perm=TO_CHANNELS_FIRST
    )
    biases = editor.add_node("Reshape", node.input[2], editor.add_constant([-1, 1, 1]))
    editor.add_node("Add", products, biases, output=node.output[0])
    return True
