"""Model cards: the purpose, training data, metrics and checksum of each model."""

import hashlib
import json
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from retina_core.exceptions import ModelLoadError

BUNDLED_MODELS_DIRECTORY = Path(__file__).parent
# The fallback for each optional model.
FALLBACK_MODELS = {"diabetes": "retinopathy"}
OPERATING_POINT_SETTINGS = frozenset({"review", "low_resolution_review", "refer", "urgent"})

# Maps a metric name to its value and the lower and upper bounds of its 95% confidence interval.
MetricIntervals = dict[str, tuple[float, float, float]]


class ModelDescription(BaseModel):
    """The part of a model card that does not depend on the training run."""

    purpose: str
    label: str | None = None
    """Definition of the training label, if it needs one."""
    inputs: dict[str, str]
    outputs: dict[str, str]
    class_names: list[str] = []
    """The class of each logit of an image-level classifier."""
    backbone: str | None = None
    """The timm model of an image-level classifier, if it was trained with `--backbone`."""
    limits: str


class ModelCard(ModelDescription):
    """The contents of the JSON file next to an ONNX file."""

    name: str
    sha256: str
    trained_on: dict[str, int]
    terms: str
    training: dict[str, float]
    commands: list[str] = []
    """The `retina train` commands that produced the model, in order."""
    settings: dict[str, float] = {}
    figures: MetricIntervals = {}
    """Metrics on the patients held out of training."""

    @property
    def version(self) -> str:
        """A 12-digit digest of the weights and the settings, since both affect the results."""
        return hashlib.sha256(json.dumps([self.sha256, self.settings], sort_keys=True).encode()).hexdigest()[
            :12
        ]


def read_model(path: Path) -> tuple[ModelCard, bytes]:
    """Return the card and the contents of the ONNX file at `path`, after verifying the checksum."""
    try:
        card = ModelCard.model_validate_json(path.with_suffix(".json").read_bytes())
        content = path.read_bytes()
    except (OSError, ValueError) as error:
        raise ModelLoadError(f"Cannot load the model {path.name} and its card: {error}") from error
    if hashlib.sha256(content).hexdigest() != card.sha256:
        raise ModelLoadError(f"{path} does not match the sha256 on its model card. Copy or train it again.")
    if card.name == "retinopathy" and not card.class_names:
        raise ModelLoadError(f"The card of {path} has no class_names. Run `retina train retinopathy` again.")
    if card.name == "verdicts" and not card.settings.keys() >= OPERATING_POINT_SETTINGS:
        raise ModelLoadError(f"{path} has no operating point. Remove it, and run `retina train verdicts`.")
    return card, content


def find_model_path(name: str, models_directory: Path | None) -> Path:
    """Return the ONNX file of the model `name`; `models_directory` overrides the bundled models."""
    if models_directory and (custom_path := Path(models_directory, f"{name}.onnx")).exists():
        return custom_path
    bundled_path = BUNDLED_MODELS_DIRECTORY / f"{name}.onnx"
    if name in FALLBACK_MODELS and not bundled_path.exists():
        return find_model_path(FALLBACK_MODELS[name], models_directory)
    return bundled_path


def list_model_paths(models_directory: Path | None) -> list[Path]:
    """Return the ONNX files in `models_directory` that override a bundled model."""
    paths = [models_directory / f"{name}.onnx" for name in _list_model_names()] if models_directory else []
    return [path for path in paths if path.exists()]


@cache
def get_model_versions(models_directory: Path | None) -> dict[str, str]:
    """Return the version of every model by name; `models_directory` overrides the bundled models."""
    if models_directory and not list_model_paths(models_directory):
        raise ModelLoadError(f"The directory {models_directory} contains no model written by `retina train`.")
    return {
        name: read_model(find_model_path(name, models_directory))[0].version for name in _list_model_names()
    }


def _list_model_names() -> list[str]:
    return sorted({*(path.stem for path in BUNDLED_MODELS_DIRECTORY.glob("*.onnx")), *FALLBACK_MODELS})
