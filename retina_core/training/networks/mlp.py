"""The multilayer perceptron of BIMSO and BICROS."""

import torch
from torch import Tensor, nn

from retina_core.utils.typing import Array

MIN_STANDARD_DEVIATION = 1e-3


class Standardize(nn.Module):
    """A fixed affine map that gives each column of the (N, F) `features` mean 0 and variance 1."""

    def __init__(self, features: Array) -> None:
        super().__init__()
        standard_deviation = features.std(axis=0).clip(min=MIN_STANDARD_DEVIATION)
        self.mean = nn.Buffer(torch.tensor(features.mean(axis=0), dtype=torch.float32))
        self.scale = nn.Buffer(torch.tensor(1 / standard_deviation, dtype=torch.float32))

    def forward(self, features: Tensor) -> Tensor:
        """Standardize the last dimension of `features`."""
        return (features - self.mean) * self.scale


class Perceptron(nn.Sequential):
    """A perceptron with two hidden ReLU layers."""

    def __init__(self, in_features: int, hidden_features: int, out_features: int) -> None:
        super().__init__(
            nn.Linear(in_features, hidden_features),
            nn.ReLU(),
            nn.Linear(hidden_features, hidden_features),
            nn.ReLU(),
            nn.Linear(hidden_features, out_features),
        )


@torch.no_grad()
def predict_features(network: nn.Module, features: Array) -> list[Array]:
    """Return every output of `network` for the (N, F) `features`."""
    return [output.numpy() for output in network(torch.tensor(features, dtype=torch.float32))]
