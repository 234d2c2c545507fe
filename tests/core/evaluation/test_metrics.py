"""The agreement metrics, against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy.stats import f_oneway
from sklearn.metrics import cohen_kappa_score, f1_score, matthews_corrcoef, roc_auc_score

from retina_core.evaluation import metrics


@pytest.fixture
def labelled_scores():
    rng = np.random.default_rng(0)
    y_true = rng.random(5000) < 0.2
    return y_true, np.clip(rng.normal(0.35 + 0.3 * y_true, 0.2), 0, 1)


def test_compute_histogram_auc_matches_scikit_learn(labelled_scores):
    histograms = metrics.compute_score_histograms(*labelled_scores)
    assert metrics.compute_histogram_auc(histograms) == pytest.approx(
        roc_auc_score(*labelled_scores), abs=1e-3
    )


def test_compute_auc_matches_scikit_learn_with_ties(labelled_scores):
    y_true, y_score = labelled_scores
    assert metrics.compute_auc(y_true, y_score.round(1)) == pytest.approx(
        roc_auc_score(y_true, y_score.round(1))
    )


@pytest.mark.parametrize(
    ("compute", "reference"),
    [
        (metrics.compute_mcc, matthews_corrcoef),
        (metrics.compute_dice, f1_score),
        (metrics.compute_kappa, cohen_kappa_score),
    ],
)
def test_confusion_metric_matches_scikit_learn(labelled_scores, compute, reference):
    y_true, y_score = labelled_scores
    y_pred = y_score > 0.5
    assert compute(metrics.compute_confusion(y_true, y_pred)) == pytest.approx(reference(y_true, y_pred))


def test_compute_icc_matches_one_way_anova():
    rng = np.random.default_rng(0)
    groups = [rng.normal(mean, 1, 3) for mean in range(8)]
    f_statistic = f_oneway(*groups).statistic
    assert metrics.compute_icc(groups) == pytest.approx((f_statistic - 1) / (f_statistic + 2))
