"""A constructed analysis whose lesions are at known pixels of a large image."""

import cv2
import numpy as np

from retina_core.disease.assessment import DiseaseAssessment
from retina_core.disease.classifier import ClassifierOutput
from retina_core.disease.features import DiseaseFeatures
from retina_core.disease.lesions import LesionMap
from retina_core.imaging.grid import GRID_SIZE, Grid, GridImage
from retina_core.state import PipelineState
from tests.support.results import MODERATE_RESULT

INPUT_SHAPE = (1800, 2600)
BACKGROUND_RGB, LESION_RGB = (200, 100, 40), (250, 240, 60)
LESION_CENTRES = {"exudates": (1700, 600), "haemorrhages": (900, 1200)}
LESION_RADIUS_PX = 10


def make_lesion_state(aspect_ratio=1.0):
    """Return a state whose grid is offset from the input, and extends above and below it."""
    grid = Grid(250, -124, 2048, INPUT_SHAPE, aspect_ratio)
    pixels = np.full((*INPUT_SHAPE, 3), BACKGROUND_RGB, np.uint8)
    lesion_maps = {}
    for lesion_type, centre in LESION_CENTRES.items():
        cv2.circle(pixels, centre, LESION_RADIUS_PX, LESION_RGB, cv2.FILLED)
        mask = cv2.circle(np.zeros(INPUT_SHAPE, np.uint8), centre, LESION_RADIUS_PX, 255, cv2.FILLED)
        lesion_maps[lesion_type] = LesionMap(grid.image_from_input(mask))
    logits = np.full((16, 16), -3, np.float32)
    logits[:8, 8:] = 9
    features = DiseaseFeatures(lesion_maps, ClassifierOutput({}, {"grade_2": logits}), grid.side)
    disease = DiseaseAssessment(
        retinopathy=MODERATE_RESULT.retinopathy, lesion_maps=lesion_maps, features=features
    )
    retina = GridImage(grid.image_from_input(pixels), np.ones((GRID_SIZE, GRID_SIZE), bool), grid, True)
    return PipelineState(MODERATE_RESULT, retina, disease=disease, read_input_pixels=lambda: pixels)


def encode_input(state, suffix=".jpg"):
    return cv2.imencode(suffix, state.input_pixels[..., ::-1])[1].tobytes()
