"""The image-level classifiers.

Each maps (N, 3, S, S) RGB values in [0, 255], black outside the field of view, to (N, K) logits and
(N, K, M, M) activation maps. A logit is the peak of one map plus the mean of another, so that both a few
small lesions and a property of the entire image can decide it.
"""

import math
from itertools import pairwise
from typing import cast

import timm
import torch
from timm.models.resnet import BasicBlock
from torch import Tensor, nn
from torch.nn import functional

from retina_core.exceptions import InputError
from retina_core.training.networks.resnet import ENCODER_NAME
from retina_core.training.networks.unet import create_conv_block

NORMALIZED_CHANNELS = 6
PEAK_CELL_COUNT = 6
DROP_PATH_RATE = 0.2
# A lesion's cell reaches about 150 in a backbone's map. This gain matches the overlays' fixed scale.
BACKBONE_MAP_GAIN = 1 / 16


class CompactClassifier(nn.Module):
    """The first three stages of ResNet-18 on local contrast. It trains on a CPU and quantizes well."""

    output_layer_name = "head.2"

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.encoder = timm.create_model(ENCODER_NAME, pretrained=True, features_only=True, out_indices=(3,))
        # Training the first stage would take half of each step.
        for name in ("conv1", "bn1", "layer1"):
            self.encoder.get_submodule(name).requires_grad_(False)
        self.head = nn.Sequential(
            create_conv_block(256, 128, 1), nn.ReLU(), nn.Conv2d(128, 2 * class_count, 1)
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and the activation maps."""
        _, contrast = normalize_pixels(pixels, background_stride=4)
        features = self.encoder((contrast / 1.5).clamp(-8, 8).contiguous(memory_format=torch.channels_last))
        local_maps, global_maps = (2 * self.head(features[-1]).float()).chunk(2, dim=1)
        peak = local_maps.flatten(2).topk(PEAK_CELL_COUNT).values.mean(dim=2)
        return peak + 2 * global_maps.mean(dim=(2, 3)) - 3, local_maps + global_maps


class BackboneClassifier(nn.Module):
    """Any convolutional backbone on colour and local contrast, with a linear head."""

    output_layer_name = "head"

    def __init__(self, backbone: nn.Module, feature_count: int, class_count: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Conv2d(feature_count, 2 * class_count, 1)
        nn.init.normal_(self.head.weight, std=1e-3)
        self.head.bias = nn.Parameter(torch.full((2 * class_count,), -0.7))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and the activation maps."""
        colour, contrast = normalize_pixels(pixels, background_stride=8)
        normalized = torch.cat([1.5 * (colour - 1), (contrast / 2).clamp(-6, 6)], dim=1)
        features = self.backbone(normalized.contiguous(memory_format=torch.channels_last))
        local_maps, global_maps = self.head(features).float().chunk(2, dim=1)
        cells = local_maps.flatten(2)
        peak = cells.logsumexp(dim=2) - math.log(cells.shape[2])
        return peak + global_maps.mean(dim=(2, 3)), BACKBONE_MAP_GAIN * (local_maps + global_maps)


def normalize_pixels(pixels: Tensor, background_stride: int) -> tuple[Tensor, Tensor]:
    """Return the colour in units of the mean brightness, and the local contrast in units of green's mean."""
    fov_mask = (pixels.amax(dim=1, keepdim=True) > 0).float()
    coarse = functional.avg_pool2d(torch.cat([pixels, fov_mask], dim=1), background_stride)
    fov_fraction = coarse[:, 3:].mean(dim=(2, 3), keepdim=True) + 1e-4
    exposure = coarse[:, :3].mean(dim=(1, 2, 3), keepdim=True) / fov_fraction + 5
    for kernel_size in (5, 7, 5):  # three box filters approximate a Gaussian
        coarse = functional.avg_pool2d(coarse, kernel_size, 1, kernel_size // 2)
    background = coarse[:, :3] / (coarse[:, 3:] + 1e-4)
    background = functional.interpolate(background, pixels.shape[2:], mode="bilinear")
    contrast = (pixels - background) / (background + 0.25 * exposure) * fov_mask
    spread = contrast[:, 1:2].abs().mean(dim=(2, 3), keepdim=True) / fov_fraction + 0.003
    return pixels / exposure, contrast / spread


def create_timm_classifier(backbone_name: str, class_count: int) -> BackboneClassifier:
    """Return a classifier on the timm model `backbone_name`."""
    if not timm.is_model(backbone_name):
        raise InputError(
            f"--backbone must name a model of timm, such as efficientnet_b0, not {backbone_name!r}."
        )
    backbone = timm.create_model(
        backbone_name,
        pretrained=True,
        in_chans=NORMALIZED_CHANNELS,
        num_classes=0,
        global_pool="",
        drop_path_rate=DROP_PATH_RATE,
    )
    return BackboneClassifier(backbone, cast(int, backbone.head_hidden_size), class_count)


def create_thesis_classifier(class_count: int) -> BackboneClassifier:
    """Return the residual network of thesis 8.3, which has 26 weighted layers."""
    layers = [create_conv_block(NORMALIZED_CHANNELS, 16, 7, 2), nn.ReLU()]
    widths = [width for width in (16, 32, 64, 128, 256, 512) for _ in range(2)]
    for in_channels, out_channels in pairwise([16, *widths]):
        stride = out_channels // in_channels
        shortcut = create_conv_block(in_channels, out_channels, 1, stride) if stride > 1 else None
        layers.append(BasicBlock(in_channels, out_channels, stride, shortcut))
    return BackboneClassifier(nn.Sequential(*layers), widths[-1], class_count)
