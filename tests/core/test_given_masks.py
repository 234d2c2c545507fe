"""Tests of the masks in a result, and of measurement from given masks."""

import pickle

import cv2
import numpy as np
import pytest
from PIL import Image

import retina_core
from retina_core.anatomy.landmarks import Anatomy
from retina_core.given_masks import IGNORED_LABELS_WARNING, GivenMasks
from retina_core.imaging.grid import GridImage
from retina_core.state import PipelineState
from retina_core.visualization.masks import build_mask_arrays
from tests.support.images import encode_png
from tests.support.results import DARK_RESULT

SHAPE = (900, 900)


@pytest.fixture(scope="module")
def result(fundus_image):
    return retina_core.analyze(fundus_image, masks=True)


@pytest.fixture(scope="module")
def retina(fundus_image):
    return GridImage.from_pixels(fundus_image)


def draw_circle(centre, radius):
    return cv2.circle(np.zeros(SHAPE, np.uint8), centre, radius, 1, cv2.FILLED)


def test_result_masks_are_in_input_pixels_and_not_in_json(result):
    masks = result.masks
    assert {mask.shape for mask in masks.values()} == {SHAPE}
    assert (masks["vessels"].dtype, masks["trees"].dtype) == (bool, np.uint16)
    assert masks["disc"][round(result.disc.y), round(result.disc.x)]
    assert not ((masks["arteries"] | masks["veins"]) & ~masks["vessels"]).any()
    assert np.array_equal(pickle.loads(pickle.dumps(result)).masks["vessels"], masks["vessels"])
    stored_result = retina_core.Result.model_validate_json(result.model_dump_json())
    assert stored_result == result
    with pytest.raises(retina_core.InputError, match="masks=True"):
        stored_result.masks  # noqa: B018


def test_analyze_reproduces_biomarkers_from_own_masks(fundus_image, result):
    remeasured = retina_core.analyze(Image.fromarray(fundus_image), from_masks=result.masks)
    assert remeasured.versions.methods["given_masks"] == "arteries+cup+disc+veins+vessels"
    assert remeasured.warnings == []
    for name in (
        "crae",
        "crve",
        "width",
        "tortuosity",
        "vessel_density",
        "disc_diameter",
        "cup_to_disc_ratio",
    ):
        assert remeasured.biomarkers[name] == pytest.approx(result.biomarkers[name], rel=0.03), name


def test_analyze_measures_corrected_masks(fundus_image, result):
    is_superior = np.indices(SHAPE)[0] < 600
    disc_centre = (round(result.disc.x), round(result.disc.y))
    corrected_masks = {
        "vessels": result.masks["vessels"] & is_superior,
        "arteries": result.masks["veins"],
        "veins": result.masks["arteries"],
        "disc": draw_circle(disc_centre, 50),
        "cup": draw_circle(disc_centre, 15),
        "fovea": draw_circle((440, 460), 3),
    }
    corrected = retina_core.analyze(fundus_image, masks=True, from_masks=corrected_masks)
    assert corrected.disc.diameter_px == pytest.approx(100, rel=0.02)
    assert corrected.biomarkers["cup_to_disc_ratio"] == pytest.approx(0.3, abs=0.01)
    assert (corrected.fovea.x, corrected.fovea.y) == pytest.approx((440, 460))
    assert max(junction.y for junction in corrected.junctions) < 605
    assert corrected.biomarkers["vessel_density"] < 0.9 * result.biomarkers["vessel_density"]
    assert corrected.masks["arteries"][result.masks["veins"] & is_superior].mean() > 0.95
    assert corrected.warnings == [IGNORED_LABELS_WARNING]
    assert (corrected.coverage, corrected.vessel_signature) == (result.coverage, result.vessel_signature)


def test_remove_hidden_landmarks_removes_but_never_adds_fovea(retina):
    for detected_fovea, mask in ((None, draw_circle((440, 460), 3)), (np.zeros(2), np.zeros(SHAPE, bool))):
        given_masks = GivenMasks.from_sources({"fovea": mask}, retina)
        assert given_masks.remove_hidden_landmarks(Anatomy(None, detected_fovea)).fovea is None


def test_from_sources_decodes_every_encoding_of_vessel_types(retina, tmp_path):
    arteries, veins = np.zeros((2, *SHAPE), bool)
    arteries[400:410], veins[:, 400:410] = True, True
    colours = np.dstack([arteries, np.zeros(SHAPE, bool), veins]) * np.uint8(255)
    (tmp_path / "av.png").write_bytes(encode_png(colours))
    for sources in (
        {"av": tmp_path / "av.png"},
        {"av": Image.fromarray(colours).convert("P")},
        {"av": arteries + 2 * veins},
        {"av": arteries + 2.0 * veins},
        {"av": colours // 255},
        {"arteries": arteries.astype(float), "veins": Image.fromarray(veins)},
    ):
        masks = GivenMasks.from_sources(sources, retina).masks
        assert np.array_equal(
            [masks["arteries"], masks["veins"], masks["vessels"]], [arteries, veins, arteries | veins]
        )


@pytest.mark.parametrize(
    ("sources", "expected_text"),
    [
        ({"vessel": np.eye(900)}, "not 'vessel'"),
        ({"vessels": np.eye(512)}, "512 × 512 pixels, but the image has 900 × 900"),
        ({"vessels": 1 - np.eye(900)}, "background must be black"),
        ({"vessels": np.zeros(SHAPE)}, "no vessel"),
        ({"vessels": b"text"}, "not a readable image"),
        ({"av": np.eye(900)}, "red arteries and blue veins"),
        ({"av": np.eye(900, dtype=np.uint8)}, "red arteries and blue veins"),
        ("masks/", "must be a mapping"),
        (np.eye(900), "not ndarray"),
        ({0: np.eye(900), "vessel": np.eye(900)}, "not 0"),
        ({"arteries": np.eye(900)}, "together"),
        ({"av": np.eye(900), "veins": np.eye(900)}, "either"),
    ],
)
def test_from_sources_names_cause_of_invalid_mask(retina, sources, expected_text):
    with pytest.raises(retina_core.InputError, match=expected_text):
        GivenMasks.from_sources(sources, retina)


def test_given_fovea_is_certain(retina):
    given_masks = GivenMasks.from_sources({"fovea": draw_circle((440, 460), 3)}, retina)
    anatomy = given_masks.override_anatomy(Anatomy(None, None, fovea_probability=0.1), localization=None)
    assert anatomy.fovea_probability == 1


def test_given_disc_is_drawn_without_vasculature_and_may_be_partly_visible(retina):
    def override_anatomy(disc_mask):
        return GivenMasks.from_sources({"disc": disc_mask}, retina).override_anatomy(
            Anatomy(None, np.array([512.0, 512.0])), localization=None
        )

    disc_mask = draw_circle((200, 450), 60)
    anatomy = override_anatomy(disc_mask)
    masks = build_mask_arrays(PipelineState(DARK_RESULT, retina, anatomy))
    assert list(masks) == ["disc"]
    assert (masks["disc"] != disc_mask).sum() < 0.03 * disc_mask.sum()
    assert anatomy.disc.visible_fraction == 1
    assert override_anatomy(draw_circle((20, 450), 60)).disc.visible_fraction < 0.8
    assert override_anatomy(np.zeros(SHAPE)).disc is None
