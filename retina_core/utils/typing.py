"""Array type aliases. The dtype is unconstrained because OpenCV's stubs do not specify it."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
