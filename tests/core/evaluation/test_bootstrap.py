"""Confidence intervals by a cluster bootstrap."""

import numpy as np

from retina_core.evaluation.bootstrap import bootstrap_metric, bootstrap_metric_by_group
from retina_core.evaluation.metrics import compute_auc
from tests.support.datasets import make_sample


def test_bootstrap_metric_interval_ignores_repeated_images():
    values, patient_keys = np.arange(20.0), [str(index) for index in range(20)]
    intervals = bootstrap_metric("mean", np.mean, patient_keys, values)
    estimate, lower, upper = intervals["mean"]
    assert lower < estimate == 9.5 < upper
    assert bootstrap_metric("mean", np.mean, patient_keys * 5, np.tile(values, 5)) == intervals


def test_bootstrap_metric_omits_auc_of_one_class():
    assert bootstrap_metric("AUC", compute_auc, ["a", "b"], np.ones(2), np.array([0.1, 0.9])) == {}


def test_bootstrap_metric_by_group_reports_subgroups():
    samples = [make_sample(image_id="1", age=59, sex="male"), make_sample(image_id="2", age=60)]
    intervals = bootstrap_metric_by_group("mean", np.mean, samples, np.array([1.0, 3.0]))
    estimates = {name: interval[0] for name, interval in intervals.items()}
    assert estimates == {"mean": 2, "mean, male": 1, "mean, under 60": 1, "mean, from 60": 3}
