"""The models that `retina train` accepts. Importing this module does not load torch."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retina_core.training.tasks.base import Estimator

# Each value is `module:class` within the `tasks` package.
ESTIMATOR_PATHS = {
    "vessels": "vessels:VesselTask",
    "artery_vein": "artery_vein:ArteryVeinTask",
    "layout": "layout:LayoutTask",
    "disc": "disc:DiscTask",
    "lesions": "lesions:LesionTask",
    "retinopathy": "retinopathy:RetinopathyTask",
    "verdicts": "verdicts:FusionEstimator",
    "quality": "quality:QualityEstimator",
    "enhancement": "enhancement:EnhancementEstimator",
    "diabetes": "diabetes:DiabetesTask",
    "bimso": "bimso:BimsoTask",
    "bicros": "bicros:BicrosTask",
    "regression": "regression:RegressionEstimator",
    "cooccurrence": "cooccurrence:CooccurrenceEstimator",
}


def import_estimator_class(model_name: str) -> type[Estimator]:
    """Import and return the class that trains the model `model_name`."""
    estimator_class: type[Estimator] = pkgutil.resolve_name(
        f"{__package__}.tasks.{ESTIMATOR_PATHS[model_name]}"
    )
    return estimator_class
