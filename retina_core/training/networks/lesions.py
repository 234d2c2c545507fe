"""The lesion segmentation networks. Each maps the lesion input to one logit map for each lesion type."""

import torch
from torch import Tensor, nn

from retina_core.disease.lesion_input import LESION_INPUT_CHANNELS
from retina_core.disease.lesions import LESION_TYPES
from retina_core.training.networks.unet import ResidualBlock, UNet, create_conv_block


class LesionNetwork(nn.Module):
    """A U-Net at half resolution, whose head predicts 2 × 2 pixels at each position."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = UNet(LESION_INPUT_CHANNELS, (32, 48, 80, 112, 128), (1, 2, 2, 2, 2), 1)
        self.head = nn.Conv2d(32, 4 * len(LESION_TYPES), 1)
        self.head.bias = nn.Parameter(torch.full((4 * len(LESION_TYPES),), -3.0))

    def forward(self, contrast: Tensor) -> tuple[Tensor]:
        """Return the logit maps."""
        return (nn.functional.pixel_shuffle(2 * self.head(self.trunk(contrast)), 2),)


class ThesisLesionNetwork(nn.Module):
    """Nine residual blocks of 64 channels at full resolution (thesis 7.2.2)."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            create_conv_block(LESION_INPUT_CHANNELS, 64),
            nn.ReLU(),
            *(ResidualBlock(64, 2) for _ in range(9)),
            nn.Conv2d(64, len(LESION_TYPES), 3, padding=1),
        )

    def forward(self, contrast: Tensor) -> tuple[Tensor]:
        """Return the logit maps."""
        return (self.body(contrast),)
