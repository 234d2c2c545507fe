"""Importance sampling of negative patches by their most recent loss (thesis 7.2.3)."""

import numpy as np
import torch
from torch import Tensor, nn

# Uniform draws revisit patches whose loss was once low, and bound the importance weight.
UNIFORM_FRACTION = 0.2


class ImportanceSampler(nn.Module):
    """A sampler of `patch_count` patches. It is a module so that checkpoints include its state."""

    losses: Tensor
    step_count: Tensor

    def __init__(self, patch_count: int, uniform: bool = False) -> None:
        super().__init__()
        self.uniform_fraction = 1 if uniform else UNIFORM_FRACTION
        self.register_buffer("losses", torch.full((patch_count,), torch.nan, dtype=torch.float64))
        self.register_buffer("step_count", torch.tensor(0))
        self.share_memory()  # data loader processes read the losses that the training process records

    def sample_index(self, rng: np.random.Generator) -> tuple[int, float]:
        """Return a patch index (eq. 7.1) and the importance weight 1/μ of its gradient (eq. 7.2)."""
        losses = self.losses.nan_to_num(self.losses.nanmean().nan_to_num(1).item()).numpy() + 1e-12
        probabilities = (1 - self.uniform_fraction) * losses / losses.sum()
        probabilities += self.uniform_fraction / len(losses)
        index = int(rng.choice(len(probabilities), p=probabilities))
        return index, float(1 / (len(probabilities) * probabilities[index]))

    def record_losses(self, indices: Tensor, losses: Tensor) -> None:
        """Store the losses of one step. A negative index marks an example from another source."""
        indices, losses = indices.cpu().long(), losses.detach().cpu().double()
        self.losses[indices[indices >= 0]] = losses[indices >= 0]
        self.step_count += 1
