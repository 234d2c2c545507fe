"""Estimation of the line co-occurrence kernel, which is a histogram and needs no training loop."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from retina_core.datasets.manifest import Sample
from retina_core.datasets.views import SampleView
from retina_core.exceptions import InputError
from retina_core.grouping.cooccurrence import HISTOGRAM_SHAPE, MAX_DISTANCE_PX, count_cooccurrences
from retina_core.grouping.fourier import fit_resolvent
from retina_core.grouping.kernel import Kernel
from retina_core.models.card import ModelDescription
from retina_core.training.tasks.base import Estimator
from retina_core.utils.typing import Array

# Each histogram is scaled to this maximum, which is within the range of float16.
HISTOGRAM_PEAK = 1000


class CooccurrenceLookup(nn.Module):
    """A graph that stores the histograms `counts` in ONNX. They are point-symmetric, so half is stored."""

    def __init__(self, counts: Array) -> None:
        super().__init__()
        half_plane = counts[:, MAX_DISTANCE_PX:] * HISTOGRAM_PEAK / counts.max(axis=(1, 2, 3), keepdims=True)
        self.half_plane = nn.Buffer(torch.tensor(half_plane, dtype=torch.float32))

    def forward(self, selector: Tensor) -> Tensor:
        """Return the histogram that the one-hot `selector` selects, normalized to sum to 1."""
        half_plane = (selector @ self.half_plane.flatten(1)).reshape(1, *self.half_plane.shape[1:])
        histogram = torch.cat([half_plane[:, 1:].flip(1, 2), half_plane], dim=1)
        return histogram / histogram.sum()


class CooccurrenceEstimator(Estimator):
    """Counts pairs of centreline pixels, over all vessels and within each vessel type."""

    description = ModelDescription(
        purpose="How often two centreline pixels occur at each relative position and orientation.",
        inputs={"choice": "(1, 2): [1, 0] for all pairs, [0, 1] for artery with artery and vein with vein"},
        outputs={
            "kernel": f"{(1, *HISTOGRAM_SHAPE)} across, along (25 µm pixels) and angle (0 to π); sums to 1"
        },
        limits="Assumes a 45° field. Pairs of one vessel type include pairs from different vessels.",
    )
    input_shape = (1, 2)

    def __init__(self, samples: Sequence[Sample], models_directory: Path) -> None:
        counts = np.zeros((3, *HISTOGRAM_SHAPE))
        for sample in samples:
            view, av_mask = SampleView(sample, sample.load_grid_image()), sample.load_mask("av")
            masks = [
                (view.compute_coverage(input_mask) > 0.3) & view.resampled.fov_mask
                for input_mask in (av_mask.max(axis=-1), av_mask[..., 0], av_mask[..., 2])
            ]
            counts += count_cooccurrences(view.resampled.image, masks)
        vessel_counts, artery_counts, vein_counts = counts
        if not (same_type_counts := artery_counts + vein_counts).any():
            raise InputError("The av masks contain no vessel: red is artery and blue is vein.")
        # The keys are prefixes of the card's settings.
        self.counts = {"plain": vessel_counts, "by_kind": same_type_counts}
        self.network = CooccurrenceLookup(np.array(list(self.counts.values())))

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether `sample` has an artery/vein mask."""
        return sample.has_mask("av")

    def get_settings(self, network: nn.Module) -> dict[str, float]:
        """Fit a Fokker–Planck kernel to each histogram, without and with a uniform background."""
        settings: dict[str, float] = {}
        for name, counts in self.counts.items():
            for prefix, has_background in ((name, False), (f"{name}_mixed", True)):
                parameters = asdict(fit_resolvent(Kernel(counts[None]), background=has_background))
                settings |= {f"{prefix}_{key}": float(f"{value:.3g}") for key, value in parameters.items()}
        return settings
