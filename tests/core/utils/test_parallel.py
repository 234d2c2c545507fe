"""Tests of the process pool."""

import pytest

from retina_core.utils.parallel import map_unordered


def test_map_unordered_continues_after_worker_crash():
    items = ["1 + 1", "__import__('os')._exit(1)", "2 + 2", "3 + 3", "4 + 4"]
    values = dict(map_unordered(eval, items, 2, lambda item: "crashed"))
    assert [values[item] for item in items] == [2, "crashed", 4, 6, 8]


def test_map_unordered_reraises_exception_from_function():
    with pytest.raises(ValueError, match="invalid literal"):
        list(map_unordered(int, ["1", "x", "3"], 2, lambda item: None))
