"""Retinal image analysis: `analyze(source)` returns a `Result`.

The functions and `Result` are imported on first use, so importing the package loads no numerical library.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from retina_core.exceptions import (
    ConfigurationError,
    ConflictError,
    InputError,
    ModelLoadError,
    NotFoundError,
    PayloadTooLargeError,
    RejectedImageError,
    RetinaError,
)
from retina_core.options import Options

if TYPE_CHECKING:
    from retina_core.analysis import analyze
    from retina_core.batch.data_frame import analyze_files
    from retina_core.result import Result

__all__ = [
    "ConfigurationError",
    "ConflictError",
    "InputError",
    "ModelLoadError",
    "NotFoundError",
    "Options",
    "PayloadTooLargeError",
    "RejectedImageError",
    "Result",
    "RetinaError",
    "analyze",
    "analyze_files",
]

# By default, ONNX Runtime and huggingface_hub report usage to their vendors. They read these variables once,
# at initialization, so they are set before any module of this package can import either library.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

_MODULE_BY_NAME = {"analyze": "analysis", "analyze_files": "batch.data_frame", "Result": "result"}


def __getattr__(name: str) -> Any:
    if name in _MODULE_BY_NAME:
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
