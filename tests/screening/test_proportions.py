import pytest
from scipy.stats import binomtest

from retina_screening.rules.proportions import Proportion


@pytest.mark.parametrize(("count", "total"), [(0, 1), (1, 1), (0, 50), (81, 263), (999, 1000)])
def test_proportion_interval_matches_scipy(count, total):
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert Proportion.from_counts(count, total).interval == pytest.approx(tuple(expected), abs=1e-4)
