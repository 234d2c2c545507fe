import numpy as np

import retina_core
from tests.support.images import encode_png


def test_measure_coverage_rejects_central_strip(fundus_image):
    is_in_strip = np.abs(np.arange(len(fundus_image)) - 440) < 215
    coverage = retina_core.analyze(encode_png(fundus_image * is_in_strip[:, None, None])).coverage
    assert coverage.missing_parts == ["superior_arcade", "inferior_arcade"]
