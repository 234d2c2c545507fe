"""Selection of the `review` threshold for high and for low resolution."""

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from retina_core.evaluation.thresholds import DEFAULT_SENSITIVITY
from retina_core.triage import MIN_REFERABLE_SCORE
from retina_core.utils.typing import Array

MIN_CLASS_VISIT_COUNT = 20
L2_PENALTY = 0.1


def select_review_thresholds(scores: Array, is_referable: Array, is_resolved: Array) -> dict[str, float]:
    """Select the thresholds whose expected sensitivity is `DEFAULT_SENSITIVITY` in each resolution stratum.

    A stratum with fewer than `MIN_CLASS_VISIT_COUNT` visits of either class uses all visits. The resolved
    stratum is small and its disease is mostly advanced, which overstates the safe threshold, so `review` is
    lowered halfway, in log odds, to the threshold of all visits.

    Parameters
    ----------
    scores : (V,) float array
        The visit scores.
    is_referable : (V,) bool array
    is_resolved : (V,) bool array
        Whether each visit's images resolve small lesions.

    Returns
    -------
    dict of str to float
        `review` and `low_resolution_review`, which is never the higher.
    """
    strata = (
        mask if np.bincount(is_referable[mask], minlength=2).min() >= MIN_CLASS_VISIT_COUNT else slice(None)
        for mask in (is_resolved, ~is_resolved)
    )
    review, low_resolution_review = (_estimate_threshold(scores[s], is_referable[s]) for s in strata)
    pooled_threshold = _estimate_threshold(scores, is_referable)
    review = min(review, round(float(expit(logit([review, pooled_threshold]).mean())), 6))
    return {"review": review, "low_resolution_review": min(review, low_resolution_review)}


def _estimate_threshold(scores: Array, is_referable: Array) -> float:
    """Return a quantile of all scores, each weighted by its fitted probability of referable disease.

    The quantile of the referable scores alone would depend on the one or two lowest, which are often
    labelling errors.
    """
    logits = logit(scores.clip(1e-6, 1 - 1e-6))[:, None]
    probabilities = LogisticRegression(alpha=L2_PENALTY).fit(logits, is_referable).predict_proba(logits)[:, 1]
    threshold = np.quantile(scores, 1 - DEFAULT_SENSITIVITY, method="inverted_cdf", weights=probabilities)
    return min(float(threshold), MIN_REFERABLE_SCORE)
