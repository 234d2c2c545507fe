import numpy as np

from retina_core.training.scored_visits import ScoredVisits
from tests.support.datasets import make_sample

SETTINGS = {"review": 0.2, "low_resolution_review": 0.05, "refer": 0.5, "urgent": 0.5}


def test_measure_triage_applies_each_resolutions_threshold_and_omits_ungradable_visits():
    samples = [
        make_sample(image_id=str(i), eye="left", dr_grade=grade) for i, grade in enumerate([0, 0, 2, 2, 2])
    ]
    scores, resolutions = np.array([0.1, 0.1, 0.1, 0.9, np.nan]), np.array([1, 0, 1, 1, 1])
    metrics = ScoredVisits.from_images(samples, scores, resolutions).measure_triage(SETTINGS)
    assert {name: estimate for name, (estimate, _, _) in metrics.items()} == {
        "AUC by visit": 0.75,
        "referable visits not cleared": 0.5,
        "referable visits referred": 0.5,
        "other visits cleared": 0.5,
        "other visits referred": 0,
    }
