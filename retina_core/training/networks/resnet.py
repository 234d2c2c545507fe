"""A U-Net with an ImageNet-pretrained ResNet-18 encoder.

Submodule names are stored in the ONNX files, and `--start` matches weights by them, so they must not change.
"""

from typing import cast

import timm
from torch import Tensor, nn

from retina_core.training.networks.unet import ResidualBlock, UNetDecoder, create_conv_block

ENCODER_NAME = "resnet18.a1_in1k"
ENCODER_CHANNELS = (64, 128, 256)
DECODER_CHANNELS = (32, 48, 96, 128)


def create_encoder(pretrained: bool = True) -> nn.Module:
    """Create ResNet-18 up to the first block of stage 3. It returns features at strides 4, 8 and 16."""
    encoder = timm.create_model(
        ENCODER_NAME, pretrained=pretrained, features_only=True, out_indices=(1, 2, 3)
    )
    del cast(nn.Sequential, encoder.layer3)[1:]
    return encoder


class PretrainedUNet(nn.Module):
    """The trunk of the layout and disc networks."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = create_encoder()
        self.lateral = nn.ModuleList(
            create_conv_block(in_channels, out_channels, 1)
            for in_channels, out_channels in zip(ENCODER_CHANNELS, DECODER_CHANNELS[:-1], strict=True)
        )
        self.context = nn.Sequential(
            create_conv_block(*DECODER_CHANNELS[-2:], stride=2),
            nn.ReLU(),
            ResidualBlock(DECODER_CHANNELS[-1], 2),
        )
        self.decoder = UNetDecoder(DECODER_CHANNELS, depth=1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return a feature map at stride 4, and the globally pooled features."""
        features = [project(stage) for project, stage in zip(self.lateral, self.encoder(x), strict=True)]
        context = self.context(features[-1])
        return self.decoder([*features, context]), context.mean(dim=(2, 3))
