"""Evaluate the analysis on each set of a labelled dataset."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from tqdm import tqdm

from retina_core.datasets.manifest import Sample
from retina_core.evaluation.patient_metrics import (
    compute_diabetes_metrics,
    compute_repeatability,
    compute_screening_metrics,
)
from retina_core.evaluation.pooling import pool_metrics
from retina_core.evaluation.sample_metrics import SampleEvaluation, evaluate_sample, raise_worker_crash
from retina_core.options import Options
from retina_core.utils.parallel import map_unordered

__all__ = ["evaluate_dataset"]


def evaluate_dataset(
    samples: Sequence[Sample], options: Options, process_count: int, *, include_patches: bool = False
) -> dict[str, dict[str, float]]:
    """Analyse every sample, and compute the metrics that the labels of each set allow.

    Parameters
    ----------
    samples : sequence of Sample
    options : Options
    process_count : int
        The number of worker processes.
    include_patches : bool, optional
        Also score the spectral grouping methods around annotated junctions, which is slow.

    Returns
    -------
    dict
        Values by set name and metric name, both sorted. A metric that is undefined for a set is omitted.

    Raises
    ------
    InputError
        If an image or a mask is unreadable, or their sizes differ.
    RetinaError
        If an image crashes its worker process.
    """
    evaluate = partial(evaluate_sample, options=options, include_patches=include_patches)
    completed = map_unordered(evaluate, samples, process_count, raise_worker_crash)
    evaluations_by_set: dict[str, dict[Sample, SampleEvaluation]] = defaultdict(dict)
    for sample, evaluation in tqdm(completed, total=len(samples), unit="image"):
        evaluations_by_set[sample.set_name][sample] = evaluation
    return {name: _compute_set_metrics(evaluations_by_set[name]) for name in sorted(evaluations_by_set)}


def _compute_set_metrics(evaluations: Mapping[Sample, SampleEvaluation]) -> dict[str, float]:
    results = {sample: evaluation.result for sample, evaluation in evaluations.items()}
    metrics = pool_metrics(
        metric for evaluation in evaluations.values() for metric in evaluation.partial_metrics
    )
    metrics |= (
        compute_screening_metrics(results)
        | compute_diabetes_metrics(results)
        | compute_repeatability(results)
    )
    return {name: value for name, value in sorted(metrics.items()) if math.isfinite(value)}
