"""Loss functions that ignore unlabelled elements, which have weight 0."""

from torch import Tensor, nn


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean of `values`, or 0 if all `weights` are 0."""
    return (values * weights).sum() / (weights.sum() + 1e-3)


def compute_masked_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean of the binary cross-entropy."""
    losses = nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return compute_weighted_mean(losses, weights.expand_as(losses))


def compute_dice_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return 1 minus the soft Dice coefficient, pooled over the batch."""
    probabilities = logits.sigmoid()
    intersection = (probabilities * targets * weights).sum()
    return 1 - (2 * intersection + 1) / (((probabilities + targets) * weights).sum() + 1)
