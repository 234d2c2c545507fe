import random
from itertools import chain
from statistics import median

from retina_screening.rules.medians import compute_median


def test_compute_median_equals_median_of_merged_values():
    rng = random.Random(0)
    for _ in range(1000):
        length, value_range = rng.choice([1, 4, 40]), rng.choice([1, 3, 10**6])
        # Equal lengths and distant offsets put a pivot between the two middle values.
        sequences = [
            sorted(
                offset + rng.randrange(value_range) for _ in range(rng.choice([length, rng.randrange(60)]))
            )
            for offset in rng.choices([0, 0, 10**7], k=rng.randint(1, 6))
        ]
        values = list(chain.from_iterable(sequences))
        assert compute_median(sequences) == (median(values) if values else None), sequences


def test_compute_median_returns_none_without_values():
    assert compute_median([]) is None and compute_median([[], []]) is None
