"""A small residual U-Net.

Submodule names are stored in the ONNX files, and `--start` matches weights by them, so they must not change.
"""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn


def create_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    """Create a padded convolution followed by batch normalization."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
    )


class ResidualBlock(nn.Module):
    """A block of `depth` 3 × 3 convolutions with an identity shortcut."""

    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for _ in range(depth):
            layers += [create_conv_block(channels, channels), nn.ReLU(inplace=True)]
        self.body = nn.Sequential(*layers[:-1])

    def forward(self, x: Tensor) -> Tensor:
        """Return a tensor with the shape of `x`."""
        return nn.functional.relu(self.body(x) + x, inplace=True)


class UNetDecoder(nn.Module):
    """A decoder with additive skip connections. `channels` lists the levels from finest to coarsest."""

    def __init__(self, channels: Sequence[int], depth: int) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(create_conv_block(coarse, fine, 1) for fine, coarse in pairwise(channels))
        self.blend = nn.ModuleList(ResidualBlock(level_channels, depth) for level_channels in channels[:-1])

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        """Merge `features`, each at half the resolution of the previous one, into the shape of the first."""
        x = features[-1]
        for level in reversed(range(len(self.blend))):
            upsampled = nn.functional.interpolate(self.narrow[level](x), scale_factor=2)
            x = self.blend[level](features[level] + upsampled)
        return x


class UNet(nn.Module):
    """A U-Net whose finest level is at half resolution, which saves three quarters of the computation."""

    def __init__(
        self, in_channels: int, channels: Sequence[int], depths: Sequence[int], decoder_depth: int
    ) -> None:
        super().__init__()
        stem = nn.Sequential(
            nn.Conv2d(in_channels, channels[0], 6, 2, 2, bias=False), nn.BatchNorm2d(channels[0])
        )
        downsamplers = [
            stem,
            *(create_conv_block(fine, coarse, stride=2) for fine, coarse in pairwise(channels)),
        ]
        self.levels = nn.ModuleList(
            nn.Sequential(downsampler, nn.ReLU(inplace=True), ResidualBlock(level_channels, depth))
            for downsampler, level_channels, depth in zip(downsamplers, channels, depths, strict=True)
        )
        self.decoder = UNetDecoder(channels, decoder_depth)

    def forward(self, x: Tensor) -> Tensor:
        """Map (N, in_channels, H, W) images to (N, channels[0], H / 2, W / 2) features."""
        features = []
        for level in self.levels:
            x = level(x)
            features.append(x)
        decoded: Tensor = self.decoder(features)
        return decoded
