"""Initialize a network from an ONNX model, in which batch normalization is folded into the convolutions."""

from itertools import pairwise

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from retina_core.exceptions import InputError
from retina_core.training.export.onnx_export import FLOAT16_SUFFIX

# Before batch normalization, a filter's norm only scales its effective learning rate. Training converges
# near this value.
FILTER_RMS = 0.08
# A layer that the model lacks starts with a small output, so that it barely disturbs the imported layers.
NEW_LAYER_GAIN = 0.1


@torch.no_grad()
def import_weights(network: nn.Module, serialized_model: bytes, example_inputs: Tensor) -> None:
    """Copy every parameter whose name and shape match. `example_inputs` set the normalization statistics.

    Input channels that the model lacks start with zero weights.
    """
    weights = read_weights(serialized_model)
    first_name, first_kernel = next(network.named_parameters())
    if first_name in weights and first_kernel.ndim == 4:
        added_channel_count = max(first_kernel.shape[1] - weights[first_name].shape[1], 0)
        weights[first_name] = nn.functional.pad(weights[first_name], (0, 0, 0, 0, 0, added_channel_count))
    matching = {
        name: weights[name]
        for name, parameter in network.named_parameters()
        if name in weights and weights[name].shape == parameter.shape
    }
    if not matching:
        raise InputError("The --start model shares no layer with this network.")
    network.load_state_dict(matching, strict=False)
    hooks = []
    for (name, layer), (_, next_layer) in pairwise(network.named_modules()):
        if isinstance(layer, nn.Conv2d) and isinstance(next_layer, nn.BatchNorm2d):
            if f"{name}.weight" in matching:
                bias = weights[f"{name}.weight_bias"].to(layer.weight.device)
                hooks.append(_unfold_batch_norm(layer, next_layer, bias))
            else:
                next_layer.weight.mul_(NEW_LAYER_GAIN)
    network.train()(example_inputs)
    for hook in hooks:
        hook.remove()


def read_weights(serialized_model: bytes) -> dict[str, Tensor]:
    """Return the model's initializers by name, converted from float16 or 8 bits to float32."""
    arrays = {
        tensor.name.removesuffix(FLOAT16_SUFFIX): numpy_helper.to_array(tensor)
        for tensor in onnx.load_from_string(serialized_model).graph.initializer
    }
    for name in [name.removesuffix("_quantized") for name in arrays if name.endswith("_quantized")]:
        scale = arrays.get(f"{name}_scale", arrays.get(f"{name}_quantized_scale"))
        arrays[name] = (arrays[f"{name}_quantized"].T * scale).T
    return {name: torch.tensor(array).float() for name, array in arrays.items()}


def _unfold_batch_norm(convolution: nn.Conv2d, batch_norm: nn.BatchNorm2d, bias: Tensor) -> RemovableHandle:
    """Register a hook that sets `batch_norm` so that the pair equals the folded convolution."""
    scale = convolution.weight.square().mean(dim=(1, 2, 3)).sqrt() / FILTER_RMS + 1e-8
    convolution.weight /= scale[:, None, None, None]

    def set_statistics(_: nn.Module, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3), correction=0)
        parameters = {"weight": scale * (variance + batch_norm.eps).sqrt(), "bias": scale * mean + bias}
        batch_norm.load_state_dict(parameters | {"running_mean": mean, "running_var": variance}, strict=False)

    return batch_norm.register_forward_pre_hook(set_statistics)
