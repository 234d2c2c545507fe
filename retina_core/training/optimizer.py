"""AdamW, optionally combined with Muon for the hidden convolution kernels."""

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
WEIGHT_DECAY = 0.05
MIN_MUON_CHANNELS = 16
# Coefficients of the quintic iteration that moves every singular value towards 1 (Jordan et al. 2024).
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 5


class HybridOptimizer:
    """Update hidden convolution kernels with Muon if `use_muon`, and all other parameters with AdamW.

    `torch.optim.Muon` is not used because it always computes in bfloat16, which most CPUs emulate slowly.
    """

    def __init__(self, network: nn.Module, muon_dtype: torch.dtype, use_muon: bool) -> None:
        self.muon_dtype = muon_dtype
        self.kernels: list[Tensor] = []
        decayed: list[Tensor] = []
        undecayed: list[Tensor] = []
        for parameter in network.parameters():
            if parameter.ndim == 4 and use_muon and min(parameter.shape[:2]) >= MIN_MUON_CHANNELS:
                self.kernels.append(parameter)
            else:
                (decayed if parameter.ndim > 1 and not use_muon else undecayed).append(parameter)
        groups = [{"params": decayed, "weight_decay": WEIGHT_DECAY}, {"params": undecayed, "weight_decay": 0}]
        self.adamw = torch.optim.AdamW(groups, fused=True)
        self.momentum_buffers = nn.ParameterList(torch.zeros_like(kernel) for kernel in self.kernels)

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the accumulated gradients."""
        for group in self.adamw.param_groups:
            group["lr"] = learning_rate
        self.adamw.step()
        for kernel, momentum in zip(self.kernels, self.momentum_buffers, strict=True):
            if kernel.grad is None:
                continue
            nesterov = kernel.grad.lerp(momentum.lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
            update = _orthogonalize_matrix(nesterov.to(self.muon_dtype)).reshape(kernel.shape)
            # This scale matches the RMS of an AdamW update, so one learning rate serves both.
            scale = 0.2 * max(nesterov.shape) ** 0.5
            kernel.mul_(1 - learning_rate * WEIGHT_DECAY).sub_(update, alpha=learning_rate * scale)


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.square().sum().sqrt() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix
