"""Loading and per-process caching of ONNX models."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from retina_core.models.card import ModelCard, find_model_path, read_model
from retina_core.utils.threads import get_thread_count
from retina_core.utils.typing import Array

# The Windows TraceLogging backend ignores ORT_DISABLE_TELEMETRY, which `retina_core/__init__.py` sets.
onnxruntime.disable_telemetry_events()

_PREFERRED_PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")
_EXTEND_ARENA_BY_REQUESTED_SIZE = 1  # the default strategy doubles the arena


@dataclass(frozen=True)
class Model:
    """An ONNX inference session and its model card."""

    card: ModelCard
    session: onnxruntime.InferenceSession

    @property
    def input_channel_count(self) -> int:
        """The size of the input's second axis."""
        return int(self.session.get_inputs()[0].shape[1])

    def run(self, batch: Array) -> dict[str, Array]:
        """Return the outputs by name for `batch`, whose shape is given in `card.inputs`."""
        inputs = {self.session.get_inputs()[0].name: np.ascontiguousarray(batch, np.float32)}
        output_names = [output.name for output in self.session.get_outputs()]
        return dict(zip(output_names, self.session.run(output_names, inputs), strict=True))

    def predict_image(self, image: Array) -> dict[str, Array]:
        """Return the outputs by name, without the batch axis, for one (H, W, C) image."""
        return {name: output[0] for name, output in self.run(image.transpose(2, 0, 1)[None]).items()}

    def predict_with_flip(self, image: Array) -> dict[str, Array]:
        """Return the output maps averaged over `image` and its horizontal flip, for left-right symmetry."""
        unflipped, flipped = self.predict_image(image), self.predict_image(cv2.flip(image, 1))
        return {name: _average_with_mirrored(output, flipped[name]) for name, output in unflipped.items()}


def _average_with_mirrored(maps: Array, mirrored_maps: Array) -> Array:
    """Return the mean of `maps` and of `mirrored_maps` reversed along the last axis."""
    total = cv2.flip(mirrored_maps.reshape(-1, maps.shape[-1]), 1).reshape(maps.shape)
    total += maps
    return np.divide(total, 2, out=total)


type ModelLoader = Callable[[str], Model]


def load_model(name: str, models_directory: Path | None = None) -> Model:
    """Return the model `name` from `models_directory` if it exists there, otherwise the bundled model."""
    return _create_model(find_model_path(name, models_directory), get_thread_count())


@cache
def _register_shared_arena() -> None:
    """Register one memory arena for all sessions; separate arenas would each retain their peak size."""
    memory_info = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    arena_config = onnxruntime.OrtArenaCfg({"arena_extend_strategy": _EXTEND_ARENA_BY_REQUESTED_SIZE})
    onnxruntime.create_and_register_allocator(memory_info, arena_config)


@cache
def _create_model(path: Path, thread_count: int) -> Model:
    card, _ = read_model(path)
    _register_shared_arena()
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = thread_count
    session_options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session_options.add_session_config_entry("session.use_env_allocators", "1")
    session_options.enable_mem_pattern = False
    providers = [name for name in _PREFERRED_PROVIDERS if name in onnxruntime.get_available_providers()]
    # A session that is given the contents instead of the path keeps a copy of them.
    return Model(card, onnxruntime.InferenceSession(path, session_options, providers=providers))
